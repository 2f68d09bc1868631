//! The owner's side: keys, computers, orders and manifests.
//!
//! Everything that gives authority is signed here, in the owner's own process. A keeper is handed
//! signed orders, and never the owner's key.

mod computer;
mod config;
mod exposed;
mod home;
mod manifest;
mod orders;
mod plan;
mod settings;
mod source;
mod surprises;
mod toml_file;
pub mod tool;
mod wish;
pub mod words;

pub use computer::Computer;
pub use config::RunDefaults;
pub use home::{Home, Owner};
pub use manifest::Manifest;
pub use orders::Signer;
pub use plan::{Plan, Step};
pub use settings::Settings;
pub use source::Source;
pub use toml_file::read_text;
pub use wish::Wish;

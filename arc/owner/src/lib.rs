//! The owner's side: keys, computers, orders and manifests.
//!
//! Everything that gives authority is signed here, in the owner's own process. A keeper is handed
//! signed orders, and never the owner's key.

mod answers;
mod attachment;
mod computer;
mod config;
mod custody;
mod doomed;
mod e2b;
mod exposed;
mod faults;
pub mod fleet;
mod home;
pub mod hosting;
pub mod images;
pub mod keys;
mod manifest;
pub mod moving;
mod operator;
mod orders;
mod plan;
pub mod pool;
mod preset;
pub mod remote;
pub mod reports;
pub mod review;
mod secrets;
mod services;
mod sessions;
mod settings;
mod snapshots;
mod source;
mod surprises;
mod toml_file;
pub mod tool;
pub mod triggers;
pub mod vaults;
mod volumes;
mod wish;
pub mod words;

pub use answers::Offer;
pub use attachment::Attachment;
pub use computer::Computer;
pub use config::RunDefaults;
pub use home::Home;
pub use manifest::{Manifest, Mounts};
pub use operator::{Operator, Unattended};
pub use orders::Signer;
pub use plan::{Plan, Step};
pub use preset::Preset;
pub use secrets::SecretName;
pub use settings::Settings;
pub use snapshots::{Snapshot, Snapshots};
pub use source::Source;
pub use toml_file::{read_long_text, read_text};
pub use volumes::VolumeUser;
pub use wish::Wish;

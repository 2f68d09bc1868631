//! The world: providers projected through a gate, and served over FUSE.
//!
//! A [`Provider`] holds files. A [`World`] arranges providers in one tree and asks its [`Gate`]
//! before every effect. [`fuse`] shows a world to a kernel. `docs/files.md` states the semantics.

mod error;
mod folder;
pub mod fuse;
mod gate;
pub mod layers;
mod path;
pub mod provider;
pub mod records;
mod shelf;
#[cfg(test)]
mod tests;
mod world;

pub use folder::Folder;
pub use gate::{Act, Change, Gate, Kind, Reach, Reading, Refusal, Settlement, Ticket};
pub use path::Path;
pub use provider::Provider;
pub use shelf::Shelf;
pub use world::{Child, Document, Shortcut, World};

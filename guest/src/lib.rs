//! The first process of every sandbox, and the protocol that it speaks

pub mod archive;
pub mod calls;
pub mod files;
pub mod net;
pub mod protocol;
pub mod relay;
pub mod setup;

//! OCI images: pulled or loaded, checked, and unpacked as layers.
//!
//! An image is known by the digest of its manifest. All that it holds is untrusted.

mod digest;
mod error;
mod oci;
mod origin;
mod reference;
mod store;
mod unpack;

pub use digest::Digest;
pub use error::{Error, Result};
pub use origin::{Answer, Web};
pub use reference::{Reference, Remote};
pub use store::{Adding, Image, Progress, Store};

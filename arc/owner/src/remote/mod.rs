//! A home whose computers are on a server.
//!
//! Its keys stay here. Each computer is a mirror of its log, which is verified as it arrives, and
//! orders are signed from that. So whatever only reads a log or signs orders needs no code of its
//! own for a server.

mod changes;
mod link;
mod mirror;
mod runs;
mod served;
mod socket;
pub mod wire;

use self::link::Reply;
pub use self::link::{Link, escape};
pub use self::runs::Outfitting;
pub use self::served::Served;

/// The route of the computer `name`, which has been checked to be a name.
pub(crate) fn route(name: &str) -> String {
    format!("/v1/computers/{name}")
}

//! A home whose computers are on a server.
//!
//! Its keys stay here. Each computer is a mirror of its log, which is verified as it arrives, and
//! orders are signed from that. So whatever only reads a log or signs orders needs no code of its
//! own for a server.

mod changes;
mod link;
mod mirror;
pub mod wire;

pub use self::link::{Link, Reply, escape};

/// The route of the computer `name`, which has been checked to be a name.
pub fn route(name: &str) -> String {
    format!("/v1/computers/{name}")
}

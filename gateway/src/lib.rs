//! The only way out of a sandbox.
//!
//! A [`Gateway`] ends a sandbox's connections, asks a [`Warden`] about each request, swaps
//! placeholders for secrets, and passes the request on. `docs/gateway.md` states the rules.

mod address;
mod authority;
mod client;
mod connection;
mod credential;
mod decode;
mod dial;
mod errand;
mod exchange;
mod forward;
mod gateway;
mod headers;
mod limits;
mod oauth;
mod path;
mod pipe;
mod pool;
mod progress;
mod proxy;
mod refusal;
mod reply;
mod request;
mod scrub;
mod share;
mod socket;
#[cfg(test)]
mod tests;
mod trust;
mod tunnel;
pub mod usage;
mod warden;
mod websocket;

pub use authority::Authority;
pub use client::{Client, Streamed};
pub use credential::Credential;
pub use dial::{Egress, Route};
pub use errand::{Errand, Fetched};
pub use gateway::Gateway;
pub use oauth::{OAuth, Renewer};
pub use request::{Request, RequestKind};
pub use usage::Usage;
pub use warden::{Direction, Fate, Pass, Refusal, Report, Service, Target, Warden};

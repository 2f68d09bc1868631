//! The gateway, with real clients and servers on loopback.

mod certificates;
mod endings;
mod limits;
mod proxies;
mod relays;
mod renewal;
mod requests;
mod rules;
mod scene;
mod secrets;
mod upstream;

//! The `arc` binary, used as a person would: real sandboxes, mounts and terminals, and a cleared
//! environment.

mod backends;
mod computers;
mod crashes;
mod files;
mod grants;
mod history;
mod identity;
mod images;
mod lab;
mod layers;
mod manifests;
mod moving;
mod network;
mod ports;
mod processes;
mod proofs;
mod readme;
mod roots;
mod sleep;
mod snapshots;
mod terminal;
mod toolchains;
mod vm;
mod witnesses;

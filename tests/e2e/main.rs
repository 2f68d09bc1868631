//! The `arc` binary, used as a person would: real sandboxes, mounts and terminals, and a cleared
//! environment.

mod computers;
mod crashes;
mod files;
mod grants;
mod history;
mod identity;
mod lab;
mod layers;
mod manifests;
mod moving;
mod network;
mod processes;
mod proofs;
mod readme;
mod snapshots;
mod terminal;
mod toolchains;
mod witnesses;

//! The `arc` binary, used as a person would: real sandboxes, mounts and terminals, and a cleared
//! environment.

mod computers;
mod crashes;
mod files;
mod grants;
mod history;
mod lab;
mod layers;
mod manifests;
mod moving;
mod network;
mod processes;
mod readme;
mod snapshots;
mod terminal;
mod toolchains;

//! The `arc` binary, used as a person would: real sandboxes, mounts and terminals, and a cleared
//! environment.

mod backups;
mod carried;
mod computers;
mod crashes;
mod files;
mod grants;
mod history;
mod identity;
mod interruptions;
mod lab;
mod layers;
mod manifests;
mod moving;
mod network;
mod processes;
mod proofs;
mod readme;
mod s3;
mod snapshots;
mod stock;
mod terminal;
mod toolchains;
mod tools;
mod witnesses;

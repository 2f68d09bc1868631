//! Each target hands any bytes to some parsers, and panics if one of their promises is broken.
//!
//! What would stop a fuzzer at the door, a target supplies: encryption, checksums, hash chains and
//! signatures, all with made-up keys.

mod bundles;
mod frames;
mod fuse;
mod grants;
mod input;
mod manifests;
mod proofs;
mod scratch;
mod usage;
mod vectors;

/// One thing to fuzz.
pub struct Target {
    /// What `run.sh` calls it.
    pub name: &'static str,
    /// Tries one input, and says whether the parsers took it.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that they take.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),+) => {
        &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),+]
    };
}

/// Every target.
pub const TARGETS: &[Target] = targets!(frames, fuse, grants, proofs, bundles, manifests, usage);

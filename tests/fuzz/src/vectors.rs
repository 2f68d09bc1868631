//! The specification's vectors, and the made-up keys that signed them.

use std::sync::LazyLock;

use arc_spec::{PublicKey, SecretKey, State};

/// A file of the repository, by its path from the top.
macro_rules! text {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $path))
    };
}
pub(crate) use text;

pub(crate) const HISTORIES: [&str; 4] = [
    text!("spec/vectors/history.jsonl"),
    text!("spec/vectors/network.jsonl"),
    text!("spec/vectors/leases.jsonl"),
    text!("spec/vectors/pairings.jsonl"),
];

/// Each key's seed is 32 times one byte.
static KEYS: LazyLock<Vec<SecretKey>> =
    LazyLock::new(|| (1..16).map(|byte| SecretKey::from_seed(&[byte; 32])).collect());

/// The entries of a proof of a whole history.
pub(crate) fn entries(proof: &str) -> Vec<&str> {
    proof.lines().filter(|line| line.starts_with("{\"seq\"")).collect()
}

pub(crate) fn owner_key(state: &State) -> &'static SecretKey {
    secret(&state.identity().owner_key).unwrap()
}

/// The key of the host that holds the lease, if it is one of the vectors'.
pub(crate) fn host_key(state: &State) -> Option<&'static SecretKey> {
    secret(&state.lease()?.host.key().ok()?)
}

fn secret(public: &PublicKey) -> Option<&'static SecretKey> {
    KEYS.iter().find(|key| key.public() == *public)
}

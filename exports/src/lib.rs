//! Keeps and moves trees of files, without knowing what they mean.
//!
//! A [`Store`] holds snapshots of trees by their hash (`spec/store.md`). A [`bundle`] is one
//! encrypted stream of named parts (`spec/bundle.md`), and a [`backup`] is a bundle's contents
//! sent in pieces (`spec/backup.md`). A [`replica`] keeps a folder that is in use in a bucket
//! (`spec/fleet.md`). All read and write trees with the same code, so they keep the same things.
//! Every call blocks.

pub mod backup;
pub mod bundle;
mod error;
pub mod replica;
mod s3;
mod store;
mod transfers;
mod tree;

pub use error::{Error, Result};
pub use store::{Root, Snapshot, Store, Take, tree_root};
pub use tree::{remove_tree, sync_tree};

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = getrandom::fill(&mut bytes).map(|()| bytes);
    filled.map_err(|error| Error::Invalid(format!("the system gives no random bytes: {error}")))
}

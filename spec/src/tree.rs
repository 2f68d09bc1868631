//! The RFC 6962 Merkle tree over a log's lines.

use serde::{Deserialize, Serialize};
use tlog_tiles::{
    EMPTY_HASH, Hash, HashReader, node_hash, prove_record, prove_tree, record_hash, stored_hashes,
};

use crate::{Invalid, ensure};

/// As much of a tree as it takes to add to it: the roots of its perfect subtrees, largest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    size: u64,
    subtrees: Vec<[u8; 32]>,
}

impl Tree {
    /// Adds a line, without its newline.
    pub fn push(&mut self, line: &[u8]) {
        let completed = self.subtrees.len().saturating_sub(self.size.trailing_ones() as usize);
        let hash = self
            .subtrees
            .drain(completed..)
            .rev()
            .fold(record_hash(line), |right, left| node_hash(Hash(left), right));
        self.subtrees.push(hash.0);
        self.size += 1;
    }

    /// How many lines there are.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root hash.
    pub fn root(&self) -> [u8; 32] {
        self.subtrees
            .iter()
            .rev()
            .map(|hash| Hash(*hash))
            .reduce(|right, left| node_hash(left, right))
            .unwrap_or(EMPTY_HASH)
            .0
    }
}

/// Every hash of a tree, from which its proofs are made. It holds 64 bytes for each line.
#[derive(Default)]
pub struct Hashes {
    size: u64,
    stored: Vec<Hash>,
}

impl Hashes {
    /// Adds a line, without its newline.
    pub fn push(&mut self, line: &[u8]) {
        // It fails only if an earlier hash is missing.
        let added = stored_hashes(self.size, line, self).unwrap_or_default();
        self.stored.extend(added);
        self.size += 1;
    }

    /// How many lines there are.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The audit path of the line `index`, from the leaf up.
    pub fn inclusion(&self, index: u64) -> Result<Vec<[u8; 32]>, Invalid> {
        ensure!(index < self.size, "there is no entry {index}");
        prove_record(self.size, index, self).map(bare).map_err(Invalid::new)
    }

    /// The proof that the tree extends that of its first `old` lines.
    pub fn consistency(&self, old: u64) -> Result<Vec<[u8; 32]>, Invalid> {
        ensure!(old <= self.size, "there are {} entries, and not {old}", self.size);
        if old == 0 {
            return Ok(Vec::new());
        }
        prove_tree(self.size, old, self).map(bare).map_err(Invalid::new)
    }
}

impl HashReader for Hashes {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let read = |index: &u64| self.stored.get(usize::try_from(*index).ok()?).copied();
        let missing = || tlog_tiles::Error::InvalidInput("a hash is missing".into());
        indexes.iter().map(|index| read(index).ok_or_else(missing)).collect()
    }
}

fn bare(path: Vec<Hash>) -> Vec<[u8; 32]> {
    path.into_iter().map(|hash| hash.0).collect()
}

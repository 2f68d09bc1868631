//! The RFC 6962 Merkle tree over a log's lines.

use serde::{Deserialize, Serialize};
use tlog_tiles::{EMPTY_HASH, Hash, node_hash, record_hash};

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

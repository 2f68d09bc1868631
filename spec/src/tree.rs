//! The RFC 6962 Merkle tree over a log's lines.

use serde::{Deserialize, Serialize};
use tlog_tiles::{
    EMPTY_HASH, Hash, HashReader, node_hash, prove_record, prove_tree, record_hash,
    split_stored_hash_index, tree_hash,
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

/// A tree that can give the root of any of its perfect subtrees, from which its proofs are made.
pub trait Subtrees: Sized {
    /// How many lines there are.
    fn size(&self) -> u64;

    /// The root over the lines from `index << level` up to the next such number.
    fn subtree(&self, level: u8, index: u64) -> Result<[u8; 32], Invalid>;

    /// The root hash.
    fn root(&self) -> Result<[u8; 32], Invalid> {
        tree_hash(self.size(), &Reader(self)).map(|hash| hash.0).map_err(Invalid::new)
    }

    /// The audit path of the line `index`, from the leaf up.
    fn inclusion(&self, index: u64) -> Result<Vec<[u8; 32]>, Invalid> {
        ensure!(index < self.size(), "there is no entry {index}");
        prove_record(self.size(), index, &Reader(self)).map(bare).map_err(Invalid::new)
    }

    /// The proof that the tree extends that of its first `old` lines.
    fn consistency(&self, old: u64) -> Result<Vec<[u8; 32]>, Invalid> {
        ensure!(old <= self.size(), "there are {} entries, and not {old}", self.size());
        if old == 0 {
            return Ok(Vec::new());
        }
        prove_tree(self.size(), old, &Reader(self)).map(bare).map_err(Invalid::new)
    }
}

/// Every hash of a tree, by its level. It holds 64 bytes for each line.
#[derive(Default)]
pub struct Hashes(Vec<Vec<[u8; 32]>>);

struct Reader<'a, T>(&'a T);

impl Hashes {
    /// Adds a line, without its newline.
    pub fn push(&mut self, line: &[u8]) {
        self.push_hash(record_hash(line).0);
    }

    /// Adds a leaf by its hash, which may be the root of a perfect tree.
    pub fn push_hash(&mut self, mut hash: [u8; 32]) {
        for level in &mut self.0 {
            level.push(hash);
            match level.last_chunk().filter(|_| level.len() % 2 == 0) {
                Some([left, right]) => hash = node_hash(Hash(*left), Hash(*right)).0,
                None => return,
            }
        }
        self.0.push(vec![hash]);
    }
}

impl Subtrees for Hashes {
    fn size(&self) -> u64 {
        self.0.first().map_or(0, |leaves| leaves.len() as u64)
    }

    fn subtree(&self, level: u8, index: u64) -> Result<[u8; 32], Invalid> {
        let find = || self.0.get(usize::from(level))?.get(usize::try_from(index).ok()?).copied();
        find().ok_or_else(|| Invalid::new("a hash is missing"))
    }
}

impl<T: Subtrees> HashReader for Reader<'_, T> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let read = |(level, index)| self.0.subtree(level, index).map(Hash);
        let all = indexes.iter().copied().map(split_stored_hash_index).map(read);
        all.map(|hash| hash.map_err(|it| tlog_tiles::Error::InvalidInput(it.to_string()))).collect()
    }
}

fn bare(path: Vec<Hash>) -> Vec<[u8; 32]> {
    path.into_iter().map(|hash| hash.0).collect()
}

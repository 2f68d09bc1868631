//! The tar's bytes as the decrypting thread delivers them, hashed as they are read.

use std::sync::mpsc::Receiver;

use crate::error::{Error, Result};
use crate::tree::at_most;

pub(super) struct Stream {
    blocks: Receiver<Result<Vec<u8>>>,
    block: Vec<u8>,
    read: usize,
    /// BLAKE3 is quick only on long inputs, so hashing lags behind reading.
    hashed: usize,
    hasher: blake3::Hasher,
    failed: bool,
}

impl Stream {
    pub(super) fn new(blocks: Receiver<Result<Vec<u8>>>) -> Self {
        let hasher = blake3::Hasher::new();
        Self { blocks, block: Vec::new(), read: 0, hashed: 0, hasher, failed: false }
    }

    /// Between 1 and `most` bytes.
    pub(super) fn some(&mut self, most: u64) -> Result<&[u8]> {
        if self.at_end()? {
            return Err(Error::CutShort);
        }
        let start = self.read;
        self.read += at_most(most, self.block.len() - start);
        Ok(&self.block[start..self.read])
    }

    pub(super) fn exactly(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            bytes.extend_from_slice(self.some((length - bytes.len()) as u64)?);
        }
        Ok(bytes)
    }

    pub(super) fn at_end(&mut self) -> Result<bool> {
        while self.read == self.block.len() {
            self.catch_up();
            let Ok(block) = self.blocks.recv() else { return Ok(true) };
            self.failed = block.is_err();
            (self.block, self.read, self.hashed) = (block?, 0, 0);
        }
        Ok(false)
    }

    /// Whether decrypting or decompressing has failed.
    pub(super) fn failed(&self) -> bool {
        self.failed
    }

    /// The state of the hash after all that has been read.
    pub(super) fn hasher(&mut self) -> blake3::Hasher {
        self.catch_up();
        self.hasher.clone()
    }

    fn catch_up(&mut self) {
        self.hasher.update(&self.block[self.hashed..self.read]);
        self.hashed = self.read;
    }
}

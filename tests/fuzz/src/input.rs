//! Takes a fuzzer's bytes apart. Past their end, all is zero or empty.

use std::io::{self, Read};

pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

/// Gives at most so many bytes in each read.
pub(crate) struct Trickle<'a>(pub(crate) &'a [u8], pub(crate) usize);

impl<'a> Input<'a> {
    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// A length in one byte, and then so many.
    pub(crate) fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    /// One of `all`, by two bytes. [`choice`] spells them.
    pub(crate) fn pick<'b, T>(&mut self, all: &'b [T]) -> &'b T {
        &all[usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % all.len()]
    }
}

pub(crate) fn choice(index: usize) -> [u8; 2] {
    u16::try_from(index).unwrap().to_le_bytes()
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

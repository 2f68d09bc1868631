//! Reads the whole lines of a log that may be growing.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use arc_spec::{Digest, MAX_LINE};

use crate::{Context, Error, ErrorKind, Result, Store};

const BUFFER: usize = 64 << 10;

/// The stored entries, in order. Each is checked to follow the one before, and no further.
pub struct Lines {
    path: PathBuf,
    reader: BufReader<File>,
    line: Vec<u8>,
    offset: u64,
    /// The hash of the line before, if it was read.
    previous: Option<Digest>,
}

impl Lines {
    /// Starts `offset` bytes into the log, where a line begins.
    pub fn open(store: &Store, offset: u64) -> Result<Self> {
        let path = store.log();
        let mut file = File::open(&path).cannot("open", path.display())?;
        file.seek(SeekFrom::Start(offset)).cannot("read", path.display())?;
        Ok(Self {
            path,
            reader: BufReader::with_capacity(BUFFER, file),
            line: Vec::new(),
            offset,
            previous: None,
        })
    }

    /// The next line, without its newline. After `None`, a later call gives what was added since.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>> {
        self.line.clear();
        let mut bounded = self.reader.by_ref().take(MAX_LINE as u64 + 1);
        let length =
            bounded.read_until(b'\n', &mut self.line).cannot("read", self.path.display())?;
        // After a power cut, some file systems show zeros where a write did not land.
        let torn = self.line.contains(&0);
        match self.line.strip_suffix(b"\n") {
            Some(line) if !torn => {
                if self
                    .previous
                    .replace(Digest::of(line))
                    .is_some_and(|previous| !follows(line, previous))
                {
                    let cause = format!(
                        "{} is damaged: the line before byte {} was changed",
                        self.path.display(),
                        self.offset
                    );
                    return Err(
                        Error::new(ErrorKind::Unverified, cause).fix("restore it from a backup")
                    );
                }
                self.offset += length as u64;
                Ok(Some(line))
            }
            None if length > MAX_LINE && !torn => {
                let cause = format!("{} has a line of over {MAX_LINE} bytes", self.path.display());
                Err(Error::new(ErrorKind::Unverified, cause))
            }
            _ => {
                self.reader
                    .seek(SeekFrom::Start(self.offset))
                    .cannot("read", self.path.display())?;
                Ok(None)
            }
        }
    }

    /// Where the next line begins.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

/// Whether `line` has this `prev`, which is always an entry's second field.
fn follows(line: &[u8], previous: Digest) -> bool {
    line.split(|byte| *byte == b'"').nth(5)
        == Some(blake3::Hash::from(previous.0).to_hex().as_bytes())
}

//! Holds an upload until all of it has come, so that one which is cut off changes nothing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use arc_aos::{Error, ambient};
use axum::http::StatusCode;
use tokio::sync::mpsc;

use super::dialect::refusal;
use crate::app::blocking;
use crate::failure::{Answer, Failure};

/// How many bytes go to the disk, or come from it, at once. A smaller upload stays in memory.
const BATCH: usize = 1 << 20;

pub(super) struct Spool {
    place: PathBuf,
    /// It has no name, so nothing is left of it however the server ends.
    file: Option<File>,
    /// What comes after the bytes of the file.
    tail: Vec<u8>,
}

impl Spool {
    pub(super) fn new(folder: &Path) -> Answer<Self> {
        let place = folder.join(format!("upload-{}", ambient::new_id()?));
        Ok(Self { place, file: None, tail: Vec::new() })
    }

    pub(super) async fn add(mut self, bytes: &[u8]) -> Answer<Self> {
        self.tail.extend_from_slice(bytes);
        if self.tail.len() < BATCH {
            return Ok(self);
        }
        blocking(move || self.flush().map(|()| self)).await.map_err(failure)
    }

    /// Sends all of it, or as much as `input` takes.
    pub(super) async fn pour(self, input: mpsc::Sender<Vec<u8>>) -> Answer<()> {
        if let Some(mut file) = self.file {
            file.rewind().map_err(failure)?;
            loop {
                let mut batch = Vec::with_capacity(BATCH);
                let read = move || {
                    (&file).take(BATCH as u64).read_to_end(&mut batch).map(|_| (file, batch))
                };
                (file, batch) = blocking(read).await.map_err(failure)?;
                if batch.is_empty() || input.send(batch).await.is_err() {
                    break;
                }
            }
        }
        let _ = input.send(self.tail).await;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| nameless(&self.place), Ok)?;
        self.file.insert(file).write_all(&self.tail).map(|()| self.tail.clear())
    }
}

fn nameless(place: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(place)?;
    fs::remove_file(place).map(|()| file)
}

fn failure(error: io::Error) -> Failure {
    let status = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    refusal(status, Error::io("hold", "the upload", error))
}

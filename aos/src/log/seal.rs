//! The two files beside a log: its last signed checkpoint, and a summary to start from.
//!
//! The checkpoint shows whether the log was cut or replaced. The summary only saves a replay, and
//! one that is missing, torn or of another version is ignored. Both are overwritten in place,
//! under a lock on the checkpoint's file: a rename would cost every run a flush.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::{Digest, MAX_LINE, SecretKey, State};
use serde::{Deserialize, Serialize};

use crate::{Context, Result, Store, files};

/// Starts a summary, before the hash of the rest.
const HEADER: &str = concat!("arc summary ", env!("CARGO_PKG_VERSION"), " ");

/// How far a log goes, in bytes.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub length: u64,
    /// Where its last line begins.
    last: u64,
}

/// What the two files hold.
#[derive(Default)]
pub(super) struct Stored {
    pub summary: Option<(State, Position)>,
    pub checkpoint: Option<Checkpoint>,
}

/// A head that is signed and not yet stored.
pub(crate) struct Seal {
    log: Arc<File>,
    checkpoint: String,
    summary: String,
}

impl Position {
    /// Moves past one more line, given without its newline.
    pub(super) fn pass(&mut self, line: &[u8]) {
        *self = Self { last: self.length, length: self.length + line.len() as u64 + 1 };
    }

    /// Whether the line that `state` ends with is here in `log`.
    pub(super) fn fits(&self, log: &File, state: &State) -> bool {
        let length = usize::try_from(self.length.saturating_sub(self.last)).unwrap_or(0);
        let mut line = vec![0; length.min(MAX_LINE + 1)];
        log.read_exact_at(&mut line, self.last).is_ok()
            && line.strip_suffix(b"\n").is_some_and(|line| Digest::of(line) == state.head())
    }
}

impl Stored {
    pub(super) fn read(store: &Store) -> Result<Self> {
        let path = store.checkpoint();
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            result => result.cannot("open", path.display())?,
        };
        let mut text = String::new();
        file.lock_shared()
            .and_then(|()| file.read_to_string(&mut text))
            .cannot("read", path.display())?;
        let summary = fs::read_to_string(store.summary()).ok();
        drop(file);
        let damaged = |reason| super::damaged(store, format!("in its checkpoint, {reason}"));
        let checkpoint = Checkpoint::parse(&text).map_err(damaged)?;
        Ok(Self {
            summary: summary.as_deref().and_then(parse_summary),
            checkpoint: Some(checkpoint),
        })
    }
}

impl Seal {
    pub(super) fn new(
        log: Arc<File>,
        state: &State,
        position: Position,
        key: &SecretKey,
    ) -> Result<Self> {
        Self::signed(log, state, position, checkpoint::sign(state, key).map_err(super::no_lease)?)
    }

    pub(super) fn signed(
        log: Arc<File>,
        state: &State,
        position: Position,
        checkpoint: String,
    ) -> Result<Self> {
        let body = serde_json::to_string(&(state, position)).cannot("write", "the summary")?;
        let summary = format!("{HEADER}{}\n{body}", Digest::of(body.as_bytes()));
        Ok(Self { log, checkpoint, summary })
    }

    /// Makes the entries durable.
    pub(crate) fn sync(&self, store: &Store) -> Result<()> {
        self.log.sync_data().cannot("sync", store.log().display())
    }

    /// Stores the checkpoint and the summary, of entries that are durable.
    pub(crate) fn store(&self, store: &Store) -> Result<()> {
        let overwrite = |file: &File, text: &str| {
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64)
        };
        let path = store.checkpoint();
        let Ok(file) = files::options().open(&path) else {
            return files::write(&path, self.checkpoint.as_bytes());
        };
        file.lock()
            .and_then(|()| overwrite(&file, &self.checkpoint))
            .cannot("write", path.display())?;
        let summary = files::options().create(true).open(store.summary());
        summary
            .and_then(|file| overwrite(&file, &self.summary))
            .cannot("write", store.summary().display())
    }
}

fn parse_summary(text: &str) -> Option<(State, Position)> {
    let (hash, body) = text.strip_prefix(HEADER)?.split_once('\n')?;
    (hash.parse() == Ok(Digest::of(body.as_bytes()))).then(|| serde_json::from_str(body).ok())?
}

//! What is in memory of one file: the copy that was fetched, and the draft that is being written.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::provider::Edit;
use crate::records::{About, MAX_RECORD};

/// The most bytes of copies and drafts in one shelf.
pub(super) const MAX_HELD: usize = 4 * MAX_RECORD;

/// How long a copy stands for a file that the source cannot describe, so that a `stat` and the
/// read that follows it agree.
const FRESH: Duration = Duration::from_secs(1);
/// Sources keep times in whole seconds, so two versions this close may look alike.
const BLUR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Sheet {
    /// Held across calls to the source, so that one file has one at a time.
    pub(super) turn: Mutex<()>,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) copy: Option<Copy>,
    pub(crate) draft: Option<Draft>,
    /// A reader has yet to reach the end of the copy, so the file is still said to be that.
    pub(crate) is_being_read: bool,
    /// How many readers that is.
    pub(crate) unfinished: u32,
    /// It has lost its name, so nothing is fetched or stored any more.
    pub(crate) is_removed: bool,
    /// When it was last seen to change.
    pub(super) changed: Option<SystemTime>,
}

pub(crate) struct Copy {
    pub(crate) bytes: Bytes,
    pub(crate) hash: [u8; 32],
    pub(super) about: About,
    pub(super) fetched: (Instant, SystemTime),
    pub(crate) was_read: bool,
}

pub(crate) struct Draft {
    pub(crate) bytes: Bytes,
    pub(crate) stage: Stage,
    pub(crate) home: Home,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Writing,
    /// It was closed while empty, as a shell does before it writes.
    Emptied,
    /// The source has taken or refused it. It is kept in case its writer goes on.
    Offered,
    /// A write failed, so it has a gap and is never stored. Later steps fail in the same way, since
    /// programs that buffer report only their last error.
    Spoiled(ErrorKind),
}

/// Where a draft's file is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Home {
    Source,
    /// Nowhere yet.
    New,
    /// Only here: the source cannot hold its name, and it waits to be renamed.
    Memory,
}

/// Bytes that count towards [`MAX_HELD`].
pub(crate) struct Bytes {
    bytes: Arc<Vec<u8>>,
    held: Arc<AtomicUsize>,
}

impl State {
    /// The draft, if it is what the file is now.
    pub(crate) fn shown_draft(&self) -> Option<&Draft> {
        self.draft.as_ref().filter(|draft| match draft.stage {
            Stage::Writing | Stage::Emptied => true,
            Stage::Offered => draft.home == Home::Memory || self.is_removed,
            Stage::Spoiled(_) => false,
        })
    }

    /// The draft, if the source knows nothing of the file.
    pub(super) fn unstored(&self) -> Option<&Draft> {
        self.shown_draft().filter(|draft| !draft.is_stored())
    }

    /// Has the next write start from what the source has.
    pub(crate) fn forget_offer(&mut self) {
        if self.shown_draft().is_none() {
            self.draft = None;
        }
    }

    pub(crate) fn spoil(&mut self, cause: ErrorKind) {
        let whole = self.draft.iter_mut().filter(|it| !matches!(it.stage, Stage::Spoiled(_)));
        whole.for_each(|draft| draft.stage = Stage::Spoiled(cause));
    }

    /// Lets go of a draft that no writer has open, unless it is all there is of the file.
    pub(crate) fn drop_draft(&mut self) {
        if self.shown_draft().is_none_or(|draft| draft.stage != Stage::Offered) {
            self.draft = None;
        }
    }
}

impl Copy {
    pub(crate) fn is_fresh(&self) -> bool {
        self.fetched.0.elapsed() < FRESH
    }

    /// Whether it need not be fetched again, now that the source says `about` of its file.
    pub(super) fn stands_for(&self, about: About) -> bool {
        let is_old = |time| self.fetched.1.duration_since(time).is_ok_and(|age| age > BLUR);
        match about {
            About::File { size: None, .. } => self.is_fresh(),
            About::File { modified, .. } => about == self.about && modified.is_some_and(is_old),
            About::Folder => false,
        }
    }
}

impl Draft {
    pub(crate) fn is_unsaved(&self) -> bool {
        matches!(self.stage, Stage::Writing | Stage::Emptied)
    }

    /// Whether the source has a file of its name.
    pub(crate) fn is_stored(&self) -> bool {
        self.home == Home::Source
    }

    /// Its length after `edit`.
    pub(crate) fn length_after(&self, edit: Edit<'_>) -> io::Result<usize> {
        let length = self.bytes.len() as u64;
        let end = match edit {
            Edit::Write(offset, bytes) => length.max(offset.saturating_add(bytes.len() as u64)),
            Edit::Append(bytes) => length + bytes.len() as u64,
            Edit::Resize(size) => size,
            Edit::Reserve(_) | Edit::Zero(_) | Edit::Punch(_) => Err(ErrorKind::Unsupported)?,
        };
        usize::try_from(end).ok().filter(|end| *end <= MAX_RECORD).ok_or_else(too_large)
    }

    pub(super) fn edit(&mut self, edit: Edit<'_>) -> io::Result<()> {
        let (before, after) = (self.bytes.len(), self.length_after(edit)?);
        recount(&self.bytes.held, before, after)?;
        let buffer = Arc::make_mut(&mut self.bytes.bytes);
        buffer.resize(after, 0);
        match edit {
            Edit::Write(offset, bytes) => {
                let start = usize::try_from(offset).unwrap_or(before);
                buffer[start..start + bytes.len()].copy_from_slice(bytes);
            }
            Edit::Append(bytes) => buffer[before..].copy_from_slice(bytes),
            _ => buffer.shrink_to_fit(),
        }
        self.stage = Stage::Writing;
        Ok(())
    }
}

impl Bytes {
    pub(super) fn new(bytes: Arc<Vec<u8>>, held: &Arc<AtomicUsize>) -> io::Result<Self> {
        if bytes.len() > MAX_RECORD {
            return Err(too_large());
        }
        recount(held, 0, bytes.len())?;
        Ok(Self { bytes, held: held.clone() })
    }

    pub(crate) fn share(&self) -> Arc<Vec<u8>> {
        self.bytes.clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        self.held.fetch_sub(self.len(), Ordering::Relaxed);
    }
}

pub(super) fn too_large() -> io::Error {
    let reason = format!("a file here has at most {} MiB", MAX_RECORD >> 20);
    io::Error::new(ErrorKind::FileTooLarge, reason)
}

fn recount(held: &AtomicUsize, before: usize, after: usize) -> io::Result<()> {
    let change = |all: usize| Some(all - before + after).filter(|all| *all <= MAX_HELD);
    held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change).map(drop).map_err(|_| {
        let reason = format!("the open files here take over {} MiB: close some", MAX_HELD >> 20);
        io::Error::new(ErrorKind::StorageFull, reason)
    })
}

//! A provider of files that are fetched and stored whole. `docs/sources.md` states the semantics.
//!
//! As a [`Provider`] it serves names. Bytes go through a [`Sheet`], in steps between which the
//! world asks its gate.

mod crew;
mod files;
mod line;
mod listing;
mod names;
mod sheet;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use self::crew::Crew;
use self::line::Line;
pub(crate) use self::line::{GRACE, Interruption, MAX_FAILURES};
use self::listing::Listings;
pub(crate) use self::sheet::{Copy, Draft, Home, Sheet, Stage};
use crate::Path;
use crate::provider::{Form, Identity, Stat};
use crate::records::{About, Records};

/// How long the source's word on a path holds. With a kernel's own caching, that makes a second.
const KNOWN_FOR: Duration = Duration::from_millis(250);
const MAX_KNOWN: usize = 4096;

/// Shows [`Records`] as files.
///
/// It must be attached to a world as it is, and only once: inside another provider, its files
/// cannot be read or written.
#[derive(Clone)]
pub struct Shelf(Arc<Shared>);

struct Shared {
    line: Line,
    is_live: bool,
    born: SystemTime,
    /// Serves the requests that may have to wait for the source.
    attendants: Arc<Crew>,
    /// Locked before any sheet's state.
    sheets: Mutex<BTreeMap<Path, Arc<Sheet>>>,
    held: Arc<AtomicUsize>,
    known: Mutex<Known>,
}

/// What the source has said lately.
#[derive(Default)]
struct Known {
    /// Counts changes. An answer to a question from before the last one is not kept.
    era: u64,
    abouts: HashMap<Path, (About, Instant)>,
    listings: Listings,
}

impl Shelf {
    /// Asks the source nothing until a file is used.
    pub fn new(records: Arc<dyn Records>) -> Self {
        Self(Arc::new(Shared {
            is_live: records.is_live(),
            line: Line::new(records),
            born: SystemTime::now(),
            attendants: Arc::default(),
            sheets: Mutex::default(),
            held: Arc::default(),
            known: Mutex::default(),
        }))
    }

    /// Has `guard` pass every call to the source. A gate is asked about a read only once its
    /// length is known, and by then a remote source has been sent the name.
    pub fn guard(&self, guard: impl Fn(&Path) -> io::Result<()> + Send + Sync + 'static) {
        self.line().guard.get_or_init(|| Arc::new(guard));
    }

    /// Forgets what the source has said, after something else may have changed it.
    pub fn outdate(&self) {
        let mut known = self.0.known.lock();
        known.era += 1;
        known.abouts.clear();
        known.listings.pages.clear();
    }

    pub(crate) fn line(&self) -> &Line {
        &self.0.line
    }

    pub(crate) fn is_live(&self) -> bool {
        self.0.is_live
    }

    pub(crate) fn stand_in(&self, folder: &[u8]) -> Option<Vec<u8>> {
        self.line().records().ok()?.stand_in(folder)
    }

    /// Runs `job` on a thread that serves only this shelf. If too many wait, it is dropped.
    pub(crate) fn attend(&self, job: impl FnOnce() + Send + 'static) {
        self.0.attendants.run(job);
    }

    /// Lets go of the source, and of all that is in memory.
    pub(crate) fn close(&self) {
        self.line().close();
        self.0.sheets.lock().clear();
        *self.0.known.lock() = Known::default();
    }

    /// What is at `path`, be that only in memory.
    pub(crate) fn look(&self, path: &Path) -> io::Result<About> {
        let sheet = self.0.sheets.lock().get(path).cloned();
        if sheet.is_some_and(|sheet| sheet.state.lock().shown_draft().is_some()) {
            return Ok(About::file(0));
        }
        self.about(path)
    }

    /// The attributes of what the source calls `about`. A file of unknown size is said to be empty.
    pub(crate) fn describe(&self, path: &Path, about: About) -> Stat {
        let sheet = self.0.sheets.lock().get(path).cloned();
        self.describe_sheet(path, about, sheet.as_deref())
    }

    pub(crate) fn describe_sheet(&self, path: &Path, about: About, sheet: Option<&Sheet>) -> Stat {
        let state = sheet.map(|sheet| sheet.state.lock());
        let (about, length) = match state.as_deref() {
            _ if about == About::Folder => (about, None),
            Some(state) if state.shown_draft().is_some() => {
                (About::file(0), state.shown_draft().map(|draft| draft.bytes.len()))
            }
            Some(sheet::State { copy: Some(copy), is_being_read: true, .. }) => {
                (copy.about, Some(copy.bytes.len()))
            }
            _ => (about, None),
        };
        let (form, mode, size, modified) = match about {
            About::Folder => (Form::Folder, 0o755, None, None),
            About::File { size, modified, executable } => {
                // `tar` does not even open a file that seems empty, if all may read it.
                let plain = if self.is_live() { 0o600 } else { 0o644 };
                (Form::File, if executable { 0o755 } else { plain }, size, modified)
            }
        };
        let size = length.map(|length| length as u64).or(size).unwrap_or(0).min(1 << 62);
        let time = modified.or(state.and_then(|state| state.changed)).unwrap_or(self.0.born);
        Stat {
            identity: identity(path),
            form,
            mode,
            links: 1,
            size,
            // With fewer, `tar` and `cp` would take the file for a hole.
            blocks: size.div_ceil(512),
            accessed: time,
            modified: time,
            changed: time,
        }
    }

    fn about(&self, path: &Path) -> io::Result<About> {
        // So a source that is down keeps nobody from listing the folder that has its mount.
        if path.is_root() {
            return Ok(About::Folder);
        }
        let known = self.0.known.lock().abouts.get(path).copied();
        match known {
            Some((about, since)) if since.elapsed() < KNOWN_FOR => Ok(about),
            _ => self.ask_about(path),
        }
    }

    fn ask_about(&self, path: &Path) -> io::Result<About> {
        let era = self.0.known.lock().era;
        let answer = self.line().ask(path, |records, path| records.about(path));
        let mut known = self.0.known.lock();
        if known.abouts.len() >= MAX_KNOWN {
            known.abouts.clear();
        }
        match answer {
            Ok(about) if known.era == era => {
                known.abouts.insert(path.clone(), (about, Instant::now()))
            }
            _ => known.abouts.remove(path),
        };
        answer
    }

    fn change(
        &self,
        path: &Path,
        call: impl FnOnce(&dyn Records, &Path) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let outcome = self.line().tell(path, call);
        self.outdate();
        outcome
    }
}

/// A record is whatever has its name.
pub(crate) fn identity(path: &Path) -> Identity {
    let mut words = [[0; 8]; 3];
    blake3::Hasher::new().update(path.as_bytes()).finalize_xof().fill(words.as_flattened_mut());
    Identity(words.map(u64::from_le_bytes))
}

//! Fetching a shelf's files, and drafting and storing them. Callers hold the file's turn.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Instant, SystemTime};

use parking_lot::MutexGuard;

use super::Shelf;
use super::line::Errand;
use super::sheet::{Bytes, Copy, Draft, Home, MAX_HELD, Sheet, Stage, too_large};
use crate::Path;
use crate::provider::Edit;
use crate::records::{About, MAX_RECORD};

/// How many files may be open or unstored, with those that are kept in case they are read again.
const MAX_SHEETS: usize = 4096;
/// The longest draft that a source is shown at each write.
const MAX_VETTED: usize = 256 << 10;

impl Shelf {
    /// What is in memory of the file at `path`. It stays there for as long as it is held.
    pub(crate) fn sheet(&self, path: &Path) -> io::Result<Arc<Sheet>> {
        let mut sheets = self.0.sheets.lock();
        if let Some(sheet) = sheets.get(path) {
            return Ok(sheet.clone());
        }
        if sheets.len() >= MAX_SHEETS || self.0.held.load(Ordering::Relaxed) > MAX_HELD / 4 {
            sheets
                .retain(|_, it| Arc::strong_count(it) > 1 || it.state.lock().unstored().is_some());
        }
        if sheets.len() >= MAX_SHEETS {
            let reason = format!("{MAX_SHEETS} files here are open or temporary: close some");
            return Err(self.line().note(path, io::Error::new(ErrorKind::StorageFull, reason)));
        }
        Ok(sheets.entry(path.clone()).or_default().clone())
    }

    /// Waits for whoever else is fetching or storing the file.
    pub(crate) fn turn<'a>(&self, sheet: &'a Sheet) -> io::Result<MutexGuard<'a, ()>> {
        self.line().wait(Errand::Look, |patience| sheet.turn.try_lock_for(patience))
    }

    /// As [`turn`](Self::turn), for a draft that its last close will store if this gives up.
    pub(crate) fn turn_to_store<'a>(&self, sheet: &'a Sheet) -> io::Result<MutexGuard<'a, ()>> {
        self.line().wait(Errand::Change, |patience| sheet.turn.try_lock_for(patience))
    }

    /// As [`turn`](Self::turn), for what must not be given up.
    pub(crate) fn last_turn<'a>(&self, sheet: &'a Sheet) -> MutexGuard<'a, ()> {
        sheet.turn.lock()
    }

    /// The file as it is now, unless the sheet has that already. Nobody is shown it until it is
    /// [kept](Self::keep).
    pub(crate) fn fetch(&self, path: &Path, sheet: &Sheet) -> io::Result<Option<Copy>> {
        let has_copy = sheet.state.lock().copy.is_some();
        let about = if has_copy { self.ask_about(path) } else { self.about(path) }?;
        let is_shared = sheet.state.lock().unfinished > 0;
        let stands = |copy: &Copy| if self.is_live() { is_shared } else { copy.stands_for(about) };
        if sheet.state.lock().copy.as_ref().is_some_and(stands) {
            return Ok(None);
        }
        match about {
            About::Folder => return Err(ErrorKind::NotFound.into()),
            About::File { size: Some(size), .. } if size > MAX_RECORD as u64 => {
                return Err(self.line().note(path, too_large()));
            }
            About::File { .. } => {}
        }
        let asked = SystemTime::now();
        let bytes = self.line().ask(path, |records, path| records.get(path));
        let bytes = bytes.map_err(|error| match error.kind() {
            ErrorKind::NotFound if self.is_live() => self.line().note(path, error),
            _ => error,
        })?;
        let hash = blake3::hash(&bytes).into();
        let bytes = self.hold(path, Arc::new(bytes))?;
        Ok(Some(Copy { bytes, hash, about, fetched: (Instant::now(), asked), was_read: false }))
    }

    pub(crate) fn keep(&self, path: &Path, sheet: &Sheet, copy: Copy) {
        let mut state = sheet.state.lock();
        if state.copy.as_ref().is_some_and(|old| old.hash != copy.hash) {
            state.changed = Some(SystemTime::now());
        }
        let length = copy.bytes.len() as u64;
        if matches!(copy.about, About::File { size: Some(size), .. } if size != length) {
            self.0.known.lock().abouts.remove(path);
        }
        state.copy = Some(copy);
    }

    /// Starts a file where there is none.
    pub(crate) fn begin_new(&self, path: &Path, sheet: &Sheet) -> io::Result<()> {
        let home = self.home_of_new(path)?;
        self.begin(path, sheet, Arc::default(), home)
    }

    /// Starts a draft from `base`.
    pub(crate) fn begin(
        &self,
        path: &Path,
        sheet: &Sheet,
        base: Arc<Vec<u8>>,
        home: Home,
    ) -> io::Result<()> {
        let bytes = self.hold(path, base)?;
        sheet.state.lock().draft = Some(Draft { bytes, stage: Stage::Writing, home });
        Ok(())
    }

    /// Changes the draft, and asks the source whether anything can still come of it.
    pub(crate) fn edit(&self, path: &Path, sheet: &Sheet, edit: Edit<'_>) -> io::Result<()> {
        let mut state = sheet.state.lock();
        let is_bound = !state.is_removed;
        let draft = state.draft.as_mut().ok_or(ErrorKind::StaleNetworkFileHandle)?;
        let adds = match edit {
            Edit::Write(offset, _) => offset == draft.bytes.len() as u64,
            _ => matches!(edit, Edit::Append(_)),
        };
        draft.edit(edit)?;
        if !(adds && is_bound) || draft.home == Home::Memory || draft.bytes.len() > MAX_VETTED {
            return Ok(());
        }
        let start = draft.bytes.share();
        drop(state);
        self.line().ask(path, move |records, path| records.vet(path, &start))
    }

    /// Gives the source the draft, whole.
    pub(crate) fn store(&self, path: &Path, sheet: &Sheet) -> io::Result<()> {
        let Some(bytes) = sheet.state.lock().draft.as_ref().map(|draft| draft.bytes.share()) else {
            return Ok(());
        };
        self.change(path, move |records, path| records.put(path, &bytes))?;
        let mut state = sheet.state.lock();
        (state.copy, state.changed) = (None, Some(SystemTime::now()));
        state.draft.iter_mut().for_each(|draft| draft.home = Home::Source);
        Ok(())
    }

    pub(super) fn home_of_new(&self, path: &Path) -> io::Result<Home> {
        match self.line().records()?.can_hold(path) {
            Ok(()) => Ok(Home::New),
            Err(_) if path.split().is_some_and(|(_, name)| is_temporary(name)) => Ok(Home::Memory),
            Err(error) => Err(error),
        }
    }

    fn hold(&self, path: &Path, bytes: Arc<Vec<u8>>) -> io::Result<Bytes> {
        Bytes::new(bytes, &self.0.held).map_err(|error| self.line().note(path, error))
    }
}

/// Whether `name` is of the kind that `sed -i`, editors and `mkstemp` write before they rename.
fn is_temporary(name: &[u8]) -> bool {
    let ends = [b"~".as_slice(), b".new", b".part", b".temp"];
    name.starts_with(b".")
        || name.starts_with(b"sed") && name.len() == 9
        || name.windows(3).any(|part| part == b"tmp")
        || ends.iter().any(|end| name.ends_with(end))
}

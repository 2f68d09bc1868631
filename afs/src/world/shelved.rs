//! Reading a shelf's files, and waiting for shelves no longer than is fair.
//!
//! A source may never answer, so nothing here waits for it inside a barrier that a revocation
//! needs. The gate is asked again once the answer is in.

use std::io::ErrorKind;
use std::sync::Arc;

use super::item::Item;
use super::mount::{Mount, Version};
use super::{Attributes, Caching, NodeId, Opening, World};
use crate::error::{Error, Result};
use crate::provider::{Edit, Form};
use crate::records::About;
use crate::shelf::{Copy, MAX_FAILURES, Sheet};
use crate::{Kind, Path, Reach, Reading, Refusal, Shelf};

/// A shelf's file, as one operation found it.
pub(super) struct Record<'a> {
    pub(super) id: NodeId,
    pub(super) item: &'a Arc<Item>,
    pub(super) shelf: &'a Shelf,
    pub(super) sheet: Arc<Sheet>,
    pub(super) path: Path,
    /// As the shelf names it.
    pub(super) inner: Path,
    pub(super) reach: Reach,
}

/// Two names in one folder: a folder's, and that of the file that is read in its place.
#[derive(PartialEq, Eq)]
pub(crate) struct StandIn {
    pub(crate) parent: NodeId,
    pub(crate) folder: Vec<u8>,
    pub(crate) file: Vec<u8>,
}

impl World {
    /// Why sources lately refused or failed, the newest last.
    pub fn failures(&self) -> Vec<(Path, String)> {
        let mut all = Vec::new();
        for (mount, shelf) in self.shelves() {
            all.extend(shelf.line().failures().into_iter().filter_map(|failure| {
                let path = failure.path.rebase(&Path::root(), &mount.path)?;
                self.shown(&path, true).map(|_| (failure.time, path, failure.reason))
            }));
        }
        all.sort();
        let latest = all.drain(all.len().saturating_sub(MAX_FAILURES)..);
        latest.map(|(_, path, reason)| (path, reason)).collect()
    }

    /// Prepares for programs to be killed: what they have half written is not stored, and no
    /// source keeps them waiting. It does not block.
    pub fn wind_down(&self) {
        self.shelves().iter().for_each(|(_, shelf)| shelf.line().wind_down());
    }

    /// The shelf that a node is in, whose operations may take long.
    pub(crate) fn shelf_of(&self, id: NodeId) -> Option<Shelf> {
        self.table.lock().item(id)?.mount.shelf.clone()
    }

    /// The file to give whoever opens this folder as one, if its source has such a file.
    pub(crate) fn stand_in(&self, id: NodeId) -> Option<StandIn> {
        let (shelf, names) = (self.shelf_of(id)?, self.table.lock().names(id).ok()?);
        let (above, folder) = names.latest().split()?;
        // A mount's top has no neighbours in the mount.
        let parent = self.table.lock().named(&above)?;
        self.shelf_of(parent)?;
        Some(StandIn { parent, file: shelf.stand_in(folder)?, folder: folder.into() })
    }

    pub(super) fn shelves(&self) -> Vec<(Arc<Mount>, Shelf)> {
        let layout = self.layout.read();
        layout.mounts.values().filter_map(|it| Some((it.clone(), it.shelf.clone()?))).collect()
    }

    /// Finds a shelf's file by its name, which the gate must still show.
    pub(super) fn record<'a>(&self, id: NodeId, item: &'a Arc<Item>) -> Result<Record<'a>> {
        let shelf = item.mount.shelf.as_ref().filter(|_| item.form == Form::File);
        let shelf = shelf.ok_or(Error::Invalid)?;
        let names = self.table.lock().names(id)?;
        let (path, held) = (names.latest().clone(), item.usage.lock().sheet.clone());
        let reach = self.reach_of_record(item, &path)?;
        let inner = item.mount.inner(&path)?;
        let sheet = match held {
            Some(sheet) => sheet,
            None if names.current.is_empty() => return Err(Error::Stale),
            None => shelf.sheet(&inner)?,
        };
        Ok(Record { id, item, shelf, sheet, path, inner, reach })
    }

    /// If only a fetch can tell the size, that is a read like any other.
    pub(super) fn stat_record(&self, record: &Record<'_>) -> Result<Attributes> {
        let Record { shelf, sheet, inner, .. } = record;
        let state = sheet.state.lock();
        let has_draft = state.draft.is_some();
        let is_local = state.is_removed
            || state.is_being_read && state.copy.is_some()
            || state.draft.as_ref().is_some_and(|draft| !draft.is_stored());
        drop(state);
        let about = if is_local { About::file(0) } else { shelf.look(inner).map_err(stale)? };
        let is_unsized = match about {
            About::File { size, .. } => size.is_none(),
            About::Folder => return Err(Error::Stale),
        };
        let is_fresh = || sheet.state.lock().copy.as_ref().is_some_and(Copy::is_fresh);
        if is_unsized && !shelf.is_live() && !is_fresh() {
            let _turn = shelf.turn(sheet)?;
            self.fetch(record)?;
        }
        self.reach_of_record(record.item, &record.path)?;
        let mut stat = shelf.describe_sheet(inner, about, Some(sheet));
        let state = sheet.state.lock();
        if let (Some(copy), None) = (&state.copy, state.shown_draft())
            && (is_unsized || state.is_removed)
        {
            stat.size = copy.bytes.len() as u64;
            stat.blocks = stat.size.div_ceil(512);
        }
        Ok(Attributes { node: record.id, stat, lasting: !(is_local || is_unsized || has_draft) })
    }

    pub(super) fn open_record(&self, record: &Record<'_>, opening: Opening) -> Result<Caching> {
        let Record { item, shelf, sheet, .. } = record;
        let _turn = shelf.turn(sheet)?;
        if sheet.state.lock().is_removed {
            return Err(Error::Stale);
        }
        if opening == Opening::Read {
            self.fetch(record)?;
            let mut state = sheet.state.lock();
            state.is_being_read = true;
            state.unfinished = state.unfinished.saturating_add(1);
            state.copy.iter_mut().for_each(|copy| copy.was_read = false);
        } else {
            self.refuse_unless_writable(record, super::writing::writing(&record.path, 0))?;
            shelf.look(&record.inner).map_err(stale)?;
            let mut state = sheet.state.lock();
            state.forget_offer();
            state.copy.iter_mut().for_each(|copy| copy.was_read = true);
        }
        if opening == Opening::Overwrite {
            self.draft(record, Edit::Resize(0))?;
        }
        item.usage.lock().hold_sheet(sheet, opening.access());
        Ok(Caching::Whole)
    }

    pub(super) fn read_record<T>(
        &self,
        record: &Record<'_>,
        offset: u64,
        length: usize,
        deliver: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let Record { item, shelf, sheet, .. } = record;
        let _turn = shelf.turn(sheet)?;
        // Whoever starts again from the top gets the file as it is now.
        let is_due = |copy: &Copy| offset == 0 && copy.was_read && !copy.is_fresh();
        if sheet.state.lock().copy.as_ref().is_none_or(is_due) {
            self.fetch(record)?;
        }
        let _crossing = item.mount.cross();
        self.reach_of_record(item, &record.path)?;
        let mut state = sheet.state.lock();
        let (bytes, hash) = match (state.shown_draft(), &state.copy) {
            (Some(draft), _) => (draft.bytes.share(), None),
            (None, Some(copy)) => (copy.bytes.share(), Some(copy.hash)),
            (None, None) => return Err(Error::Stale),
        };
        let part = part(&bytes, offset, length);
        state.is_being_read = offset.saturating_add(part.len() as u64) < bytes.len() as u64;
        let has_finished = !state.is_being_read && (bytes.is_empty() || !part.is_empty());
        state.unfinished = state.unfinished.saturating_sub(has_finished.into());
        state.copy.iter_mut().for_each(|copy| copy.was_read = true);
        drop(state);
        hash.map(|hash| self.record_copy(record, &bytes, hash)).transpose()?;
        Ok(deliver(part))
    }

    /// Brings the sheet's copy up to date, and has it recorded. The caller has the file's turn.
    pub(super) fn fetch(&self, record: &Record<'_>) -> Result<()> {
        let Record { item, shelf, sheet, inner, .. } = record;
        let state = sheet.state.lock();
        if state.is_removed || state.shown_draft().is_some() {
            return Ok(());
        }
        drop(state);
        // The price is known only after the fetch, so refusals must not be had without end.
        if item.mount.is_overdrawn() {
            return Err(Refusal::Budget.into());
        }
        // Looking a live file up again would only fetch it again.
        let failed = |error| if shelf.is_live() { Error::Provider(error) } else { stale(error) };
        let fetched = shelf.fetch(inner, sheet).map_err(failed)?;
        let whole = |copy: &Copy| (copy.bytes.share(), copy.hash);
        let kept = || sheet.state.lock().copy.as_ref().map(whole);
        let (bytes, hash) = fetched.as_ref().map(whole).or_else(kept).ok_or(Error::Stale)?;
        let recorded = self.record_copy(record, &bytes, hash);
        if matches!(recorded, Err(Error::Refused(Refusal::Budget))) {
            item.mount.overdraw();
        }
        recorded?;
        fetched.into_iter().for_each(|copy| shelf.keep(inner, sheet, copy));
        Ok(())
    }

    fn record_copy(&self, record: &Record<'_>, bytes: &[u8], hash: [u8; 32]) -> Result<()> {
        let (Record { item, path, .. }, version) = (record, Version::of_record(&record.path, hash));
        if !item.mount.has_seen_version(item.identity, version) {
            self.conclude();
            self.gate.read(&Reading {
                path,
                kind: Kind::File,
                bytes: bytes.len() as u64,
                content: Some(hash),
                read_at: &|offset, length| Some(part(bytes, offset, length).to_vec()),
            })?;
            item.mount.see_version(item.identity, version);
        }
        Ok(())
    }

    fn reach_of_record(&self, item: &Item, path: &Path) -> Result<Reach> {
        if item.mount.is_retired() {
            return Err(Error::ABSENT);
        }
        self.shown(path, false).ok_or_else(|| {
            self.gate.missed(path, false);
            Error::ABSENT
        })
    }
}

/// Told that a node is stale, a kernel looks its name up again.
fn stale(error: std::io::Error) -> Error {
    if error.kind() == ErrorKind::NotFound { Error::Stale } else { error.into() }
}

fn part(bytes: &[u8], offset: u64, length: usize) -> &[u8] {
    let rest = usize::try_from(offset).ok().and_then(|start| bytes.get(start..)).unwrap_or(&[]);
    rest.get(..length).unwrap_or(rest)
}

//! Writing a shelf's files: into a draft, which is stored whole when it is closed.
//!
//! A draft's ticket stays open until then. One that is settled sooner is settled as failed, and the
//! draft needs a new one to be stored.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::item::Item;
use super::mount::{Mount, Version};
use super::shelved::Record;
use super::writing::{setting, writing};
use super::{Attributes, Node, NodeId, Settings, World};
use crate::error::{Error, Result};
use crate::provider::{Access, Edit};
use crate::records::About;
use crate::shelf::{Draft, GRACE, Home, Interruption, Stage};
use crate::{Change, Kind, Path, Reach, Refusal, Settlement, Shelf, Ticket};

impl World {
    /// Stores what was written to a shelf's file, as one of its descriptors is closed. A program
    /// that only inherited it closes it too, so this waits for the one that wrote last.
    pub(crate) fn flush(&self, id: NodeId, closer: u64) -> Result<()> {
        let Ok(Node::Item(item)) = self.node(id) else { return Ok(()) };
        let usage = item.usage.lock();
        if usage.has_lost_draft {
            return Err(Error::Stale);
        }
        let is_writer = usage.last_writer.is_none_or(|writer| writer == closer);
        let Some(sheet) = usage.sheet.clone() else { return Ok(()) };
        drop(usage);
        let mut state = sheet.state.lock();
        match &mut state.draft {
            // A shell closes a duplicate before it writes, so this waits for the last close.
            Some(draft) if draft.is_unsaved() && draft.bytes.len() == 0 => {
                draft.stage = Stage::Emptied;
                Ok(())
            }
            Some(draft) if is_writer && draft.stage != Stage::Offered => {
                drop(state);
                self.save(id, &item)
            }
            _ => Ok(()),
        }
    }

    /// Notes which program is writing, by the number that it will [`flush`](Self::flush) with.
    pub(crate) fn note_writer(&self, id: NodeId, writer: Option<u64>) {
        if let Ok(Node::Item(item)) = self.node(id) {
            item.usage.lock().last_writer = writer;
        }
    }

    /// Stores a file's draft, if it has one.
    pub(super) fn save(&self, id: NodeId, item: &Arc<Item>) -> Result<()> {
        let record = self.record(id, item)?;
        let _turn = record.shelf.turn_to_store(&record.sheet)?;
        // It may have been renamed meanwhile.
        self.commit(&self.record(id, item)?)
    }

    pub(super) fn create_record(&self, mount: &Arc<Mount>, path: Path) -> Result<Attributes> {
        let (shelf, inner) = (mount.shelf.as_ref().ok_or(Error::Invalid)?, mount.inner(&path)?);
        let ticket = self.begin(&writing(&path, 0))?;
        let made = || {
            let sheet = shelf.sheet(&inner)?;
            let _turn = shelf.turn(&sheet)?;
            if sheet.state.lock().shown_draft().is_some() {
                return Err(io::Error::from(ErrorKind::AlreadyExists).into());
            }
            let stat = shelf.describe(&inner, About::file(0));
            let (attributes, node) = self.remember(mount, path.clone(), stat)?;
            let Node::Item(item) = node else { return Err(Error::Stale) };
            if let Err(error) = shelf.begin_new(&inner, &sheet) {
                self.forget(attributes.node, 1);
                return Err(shelf.line().note(&inner, error).into());
            }
            item.usage.lock().hold_sheet(&sheet, Access::Write);
            Ok((attributes, item))
        };
        match made() {
            Ok((attributes, item)) => {
                self.keep_open(&item, &mut item.change.lock(), ticket, path, None);
                Ok(attributes)
            }
            Err(error) => {
                self.fail(ticket, &error);
                Err(error)
            }
        }
    }

    pub(super) fn edit_record(&self, id: NodeId, item: &Arc<Item>, edit: Edit<'_>) -> Result<()> {
        // `cp` and others try these, and go on without them.
        if matches!(edit, Edit::Reserve(_) | Edit::Zero(_) | Edit::Punch(_)) {
            return Err(io::Error::from(ErrorKind::Unsupported).into());
        }
        if item.usage.lock().has_lost_draft {
            return Err(Error::Stale);
        }
        let edited = self.record(id, item).and_then(|record| {
            let _turn = record.shelf.turn(&record.sheet)?;
            self.draft(&record, edit)
        });
        if let (Err(error), Some(sheet)) = (&edited, item.usage.lock().sheet.clone()) {
            sheet.state.lock().spoil(cause(error));
        }
        edited
    }

    /// A record has no mode and no times to set, but those who copy files expect no error.
    pub(super) fn set_record(&self, record: &Record<'_>, settings: Settings) -> Result<Attributes> {
        if let Some(size) = settings.size {
            let _turn = record.shelf.turn(&record.sheet)?;
            let is_open = record.item.usage.lock().writers > 0;
            if !is_open {
                record.sheet.state.lock().forget_offer();
            }
            let drafted = self.draft(record, Edit::Resize(size));
            let done = drafted.and_then(|()| if is_open { Ok(()) } else { self.commit(record) });
            if !is_open {
                record.sheet.state.lock().drop_draft();
            }
            done?;
        }
        self.refuse_unless_writable(record, setting(&record.path, Kind::File))?;
        if settings.other_owner {
            return Err(Error::Privileged);
        }
        self.stat_record(record)
    }

    pub(super) fn release_record(&self, id: NodeId, item: &Arc<Item>, access: Access) {
        let Some(sheet) = item.usage.lock().sheet.clone() else { return };
        let shelf = item.mount.shelf.as_ref().filter(|_| access == Access::Write);
        let _turn = shelf.map(|shelf| shelf.last_turn(&sheet));
        if access == Access::Write && item.usage.lock().writers <= 1 {
            let saved = self.record(id, item).and_then(|record| self.commit(&record));
            self.finish(item, &mut item.change.lock(), saved.as_ref().err());
            sheet.state.lock().drop_draft();
        }
        let mut usage = item.usage.lock();
        usage.let_go(access);
        if usage.handles == 0 {
            usage.sheet = None;
            let mut state = sheet.state.lock();
            (state.is_being_read, state.unfinished) = (false, 0);
        }
    }

    /// Stores the files that were closed empty, whose last close a kernel reports late or never,
    /// and gives all that is being sent a moment to arrive.
    pub(super) fn finish_sending(&self) {
        let haste = Arc::new(Interruption::default());
        haste.raise();
        haste.covers(|| {
            for (path, item) in self.drafted() {
                let sheet = item.usage.lock().sheet.clone();
                let stage = sheet.and_then(|it| Some(it.state.lock().draft.as_ref()?.stage));
                let id = self.table.lock().named(&path);
                if let (Some(Stage::Emptied), Some(id)) = (stage, id) {
                    // The log has the reason, and nobody else is left to tell.
                    _ = self.save(id, &item);
                }
            }
        });
        self.shelves().iter().for_each(|(mount, _)| _ = mount.has_sent(GRACE, |_| true));
    }

    pub(super) fn refuse_unless_writable(&self, record: &Record<'_>, it: Change<'_>) -> Result<()> {
        if record.reach < Reach::Write { self.once(&it, None, || Ok(())) } else { Ok(()) }
    }

    /// Makes one step of a draft, which it begins if need be. The caller has the file's turn.
    pub(super) fn draft(&self, record: &Record<'_>, edit: Edit<'_>) -> Result<()> {
        let Record { item, shelf, sheet, inner, .. } = record;
        let stage = sheet.state.lock().draft.as_ref().map(|draft| draft.stage);
        if let Some(Stage::Spoiled(cause)) = stage {
            return Err(spoiled(cause));
        }
        let step = || {
            if stage.is_none() {
                let mut base = Arc::default();
                if !matches!(edit, Edit::Resize(0)) {
                    self.fetch(record)?;
                    base = sheet.state.lock().copy.as_ref().ok_or(Error::Stale)?.bytes.share();
                }
                shelf.begin(inner, sheet, base, Home::Source)?;
            }
            let length = sheet.state.lock().draft.as_ref().map(|draft| draft.length_after(edit));
            self.cover(record, length.ok_or(Error::Stale)?? as u64)?;
            Ok(shelf.edit(inner, sheet, edit)?)
        };
        step().map_err(|error| {
            let error = explain(shelf, inner, error);
            sheet.state.lock().spoil(cause(&error));
            self.finish(item, &mut item.change.lock(), Some(&error));
            error
        })
    }

    /// Sees to it that the file has an open ticket, good for a record of `length` bytes.
    fn cover(&self, Record { item, path, .. }: &Record<'_>, length: u64) -> Result<()> {
        let mut turn = item.change.lock();
        if !turn.as_ref().is_some_and(|it| it.path == *path && self.gate.extend(&it.ticket, length))
        {
            self.finish(item, &mut turn, None);
            let ticket = self.begin(&writing(path, length))?;
            self.keep_open(item, &mut turn, ticket, path.clone(), None);
        }
        turn.iter_mut().for_each(|open| open.bytes = length);
        Ok(())
    }

    /// Gives the source the draft. The caller has the file's turn.
    fn commit(&self, record: &Record<'_>) -> Result<()> {
        let Record { item, shelf, sheet, path, inner, .. } = record;
        let state = sheet.state.lock();
        let (bytes, stays) = match &state.draft {
            Some(Draft { stage: Stage::Spoiled(cause), .. }) => return Err(spoiled(*cause)),
            Some(draft) if draft.stage == Stage::Writing && shelf.line().is_ending() => {
                return Err(io::Error::other("its writer was stopped").into());
            }
            Some(draft) if draft.is_unsaved() => {
                (draft.bytes.share(), draft.home == Home::Memory || state.is_removed)
            }
            _ => return Ok(()),
        };
        drop(state);
        let (length, hash) = (bytes.len() as u64, blake3::hash(&bytes).into());
        let _sending = item.mount.send(path);
        let stored = self.cover(record, length).and_then(|()| {
            let ticket = self.take_ticket(item).ok_or(Refusal::ReadOnly)?;
            let store = || Ok(shelf.store(inner, sheet)?);
            let stored =
                if stays { Ok(()) } else { self.dispatch(&item.mount, &ticket, path, store) };
            // What was not answered may have arrived.
            let is_sent = stored.as_ref().err().is_none_or(Error::is_unanswered);
            let settlement = Settlement {
                bytes: if is_sent { length } else { 0 },
                content: Some(hash),
                failure: stored.as_ref().err().map(Error::to_string),
            };
            self.gate.settle(ticket, settlement);
            stored
        });
        let mut state = sheet.state.lock();
        state.draft.iter_mut().for_each(|draft| draft.stage = Stage::Offered);
        match &stored {
            Ok(()) => item.mount.see_version(item.identity, Version::of_record(path, hash)),
            Err(error) if stays => state.spoil(cause(error)),
            Err(_) => {}
        }
        stored
    }

    /// As [`once`](Self::once), for a change that in a shelf leaves the machine.
    pub(super) fn send<T>(
        &self,
        mount: &Mount,
        change: &Change<'_>,
        content: Option<[u8; 32]>,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if mount.shelf.is_none() {
            return self.once(change, content, act);
        }
        let _sending = [Some(change.path), change.to].map(|path| path.map(|path| mount.send(path)));
        let ticket = self.begin(change)?;
        let outcome = self.dispatch(mount, &ticket, change.to.unwrap_or(change.path), act);
        let failure = outcome.as_ref().err().map(Error::to_string);
        self.gate.settle(ticket, Settlement { failure, ..Settlement::default() });
        outcome
    }

    /// Acts once the ticket's entry is durable, and keeps the reason if that fails.
    fn dispatch<T>(
        &self,
        mount: &Mount,
        ticket: &Ticket,
        path: &Path,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (shelf, inner) = (mount.shelf.as_ref().ok_or(Error::Invalid)?, mount.inner(path)?);
        self.gate.secure(ticket)?;
        act().map_err(|error| explain(shelf, &inner, error))
    }
}

fn explain(shelf: &Shelf, inner: &Path, error: Error) -> Error {
    match error {
        Error::Provider(error) => shelf.line().note(inner, error).into(),
        other => other,
    }
}

/// What of `error` holds for a later step too. A wait that was given up does not.
fn cause(error: &Error) -> ErrorKind {
    use ErrorKind::{FileTooLarge, InvalidInput, PermissionDenied, StorageFull};
    match error {
        Error::Refused(Refusal::Budget) => ErrorKind::QuotaExceeded,
        Error::Provider(error) => match error.kind() {
            kind @ (FileTooLarge | InvalidInput | PermissionDenied | StorageFull) => kind,
            _ => ErrorKind::Other,
        },
        _ => ErrorKind::Other,
    }
}

fn spoiled(cause: ErrorKind) -> Error {
    io::Error::new(cause, "an earlier write failed, so nothing is stored").into()
}

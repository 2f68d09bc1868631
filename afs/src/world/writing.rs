//! Opening files, and changing their bytes and attributes.

use std::sync::Arc;
use std::time::Instant;

use super::item::{Item, PINS_FOR_SPEED, Spot, Standing};
use super::mount::Version;
use super::{Attributes, Node, NodeId, World};
use crate::error::{Error, Result};
use crate::provider::{Access, Edit, Form, Moment, Object, Stat};
use crate::{Act, Change, Kind, Path, Reach};

pub(super) const SET_ID: u32 = 0o6000;

/// The longest file. It keeps costs far from where their sums would overflow.
const MAX_SIZE: u64 = 1 << 44;

/// Each open change holds an object. Past this many, a file that is not pinned anyway gets one
/// change for each write.
const MAX_OPEN_CHANGES: usize = PINS_FOR_SPEED + 64;

/// What a file is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    Read,
    Write,
    /// To be emptied and written.
    Overwrite,
}

/// What a kernel may do with its cache of a file that was just opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    Keep,
    DropPages,
    /// Its attributes are out of date too.
    DropAll,
    Never,
    /// As `Never`, with its attributes out of date. What is written is stored when it is flushed.
    Whole,
}

/// Attributes to set.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) size: Option<u64>,
    pub(crate) mode: Option<u32>,
    pub(crate) accessed: Option<Moment>,
    pub(crate) modified: Option<Moment>,
    /// An owner other than the one that everything has was asked for.
    pub(crate) other_owner: bool,
    /// The request came through an open file, not by name.
    pub(crate) by_handle: bool,
}

impl Opening {
    pub(crate) fn access(self) -> Access {
        if self == Self::Read { Access::Read } else { Access::Write }
    }
}

impl World {
    /// Hints that a file will be used, and fails as early as that use would.
    pub(crate) fn open(&self, id: NodeId, opening: Opening) -> Result<Caching> {
        let item = match self.node(id)? {
            Node::Document(_) if opening == Opening::Read => return Ok(Caching::Never),
            node => file(node)?,
        };
        if item.is_record() {
            return self.open_record(&self.record(id, &item)?, opening);
        }
        let provider = item.mount.enter()?;
        let spot = self.locate(&*provider, id, &item)?;
        if spot.standing == Standing::Replaced {
            return Err(Error::Stale);
        }
        // Opening changes nothing, so only a refusal is worth an entry.
        if opening == Opening::Write && spot.reach < Reach::Write {
            self.once(&writing(&spot.path, 0), None, || Ok(()))?;
        }
        if opening == Opening::Overwrite {
            self.apply(&item, &spot, Edit::Resize(0))?;
        }
        self.hold(&item, &spot.object, opening.access(), PINS_FOR_SPEED)?;
        if opening == Opening::Read
            && let Err(error) = self.record_read(&item, &spot)
        {
            self.release(id, Access::Read);
            return Err(error);
        }
        let version = Version::of(&spot.stat);
        let mut usage = item.usage.lock();
        let unchanged = usage.cached.replace(version) == Some(version);
        usage.orphaned &= spot.standing == Standing::Removed;
        drop(usage);
        Ok(if self.table.lock().tell(id, &spot.stat) {
            Caching::DropAll
        } else if unchanged && self.has_one_watcher() {
            Caching::Keep
        } else {
            Caching::DropPages
        })
    }

    /// Hints that a use of a file is over.
    pub(crate) fn release(&self, id: NodeId, access: Access) {
        let Ok(Node::Item(item)) = self.node(id) else { return };
        if item.is_record() {
            return self.release_record(id, &item, access);
        }
        self.close_item(&item, access);
    }

    pub(super) fn close_item(&self, item: &Arc<Item>, access: Access) {
        if access == Access::Write {
            self.finish(item, &mut item.change.lock(), None);
        }
        let mut usage = item.usage.lock();
        usage.let_go(access);
        if usage.handles == 0 && !usage.orphaned {
            usage.pin = None;
        } else if let (Some(pin), Access::Write, 0) = (&usage.pin, access, usage.writers) {
            // If this fails, the readers go on with the access that is held.
            _ = pin.object.hold(Access::Read);
        }
    }

    pub(crate) fn edit(&self, id: NodeId, edit: Edit<'_>) -> Result<()> {
        let item = file(self.node(id)?)?;
        if item.is_record() {
            return self.edit_record(id, &item, edit);
        }
        let provider = item.mount.enter()?;
        let outcome =
            self.locate(&*provider, id, &item).and_then(|spot| self.apply(&item, &spot, edit));
        if outcome.is_err() {
            // A mapping's pages keep the bytes that were refused.
            item.usage.lock().cached = None;
            self.spoil(id);
        }
        outcome
    }

    pub(crate) fn set(&self, id: NodeId, settings: Settings) -> Result<Attributes> {
        let Settings { size, by_handle, .. } = settings;
        let sets_more = settings != Settings { size, by_handle, ..Settings::default() };
        let item = match self.node(id)? {
            Node::Item(item) if item.is_record() => {
                return self.set_record(&self.record(id, &item)?, settings);
            }
            Node::Item(item) => item,
            Node::Frame(path) => return self.refuse(&setting(&path, Kind::Folder), Error::Fixed),
            Node::Document(_) => return Err(Error::Fixed),
        };
        let provider = item.mount.enter()?;
        let spot = self.locate(&*provider, id, &item)?;
        if spot.standing == Standing::Replaced && !by_handle {
            return Err(Error::Stale);
        }
        if let Some(size) = size {
            // This is how a shortcut learns that the file was opened to be written anew.
            if size == 0 {
                self.let_go_for(&item, Access::Write);
            }
            self.apply(&file(Node::Item(item.clone()))?, &spot, Edit::Resize(size))?;
            if !(by_handle || size == 0 && self.is_shortcut()) {
                self.finish(&item, &mut item.change.lock(), None);
            }
        }
        let mut after = None;
        if sets_more {
            let _turn = item.change.lock();
            after = Some(self.once(&setting(&spot.path, item.form.kind()), None, || {
                let before = spot.object.stat()?;
                set_attributes(&*spot.object, item.form, settings)?;
                let after = spot.object.stat()?;
                item.mount.carry(&before, &after);
                self.follow(&item, &before, &after);
                item.usage.lock().note_times(&before, &after);
                Ok(after)
            })?);
        }
        let stat = after.map_or_else(|| spot.object.stat(), Ok)?;
        self.table.lock().tell(id, &stat);
        Ok(Attributes { node: id, stat, lasting: true })
    }

    /// Makes a file or a folder durable, and settles its change.
    pub(crate) fn sync(&self, id: NodeId, data_only: bool) -> Result<()> {
        let Node::Item(item) = self.node(id)? else { return Ok(()) };
        if item.is_record() {
            return self.save(id, &item);
        }
        // The disk may take long and no byte crosses, so the barrier is left before the wait.
        let spot = self.locate(&*item.mount.enter()?, id, &item)?;
        let outcome = spot.object.sync(data_only).map_err(Error::from);
        self.finish(&item, &mut item.change.lock(), outcome.as_ref().err());
        outcome
    }

    /// Counts one more handle, and pins the file if fewer than `limit` are pinned.
    pub(super) fn hold(
        &self,
        item: &Item,
        object: &Arc<dyn Object>,
        access: Access,
        limit: usize,
    ) -> Result<()> {
        let mut usage = item.usage.lock();
        let most = if usage.writers > 0 { Access::Write } else { access };
        if !item.is_folder() {
            usage.pin.as_ref().map_or(object, |pin| &pin.object).hold(most)?;
        }
        if usage.pin.is_none() {
            usage.pin = self.pins.take(object, limit);
        }
        usage.take(access);
        Ok(())
    }

    /// Makes one step of a file's change, which it begins if need be.
    fn apply(&self, item: &Arc<Item>, spot: &Spot, edit: Edit<'_>) -> Result<()> {
        // It may have been opened just now by its old name, and the bytes would be lost unnoticed.
        if spot.standing == Standing::Replaced && self.is_shortcut() {
            return Err(Error::Stale);
        }
        let mut turn = item.change.lock();
        let before = spot.object.stat()?;
        let cost = cost(edit, before.size)?;
        let goes_on = turn.as_ref().is_some_and(|open| {
            open.path == spot.path
                && self.gate.extend(&open.ticket, open.bytes.saturating_add(cost))
        });
        if !goes_on {
            self.finish(item, &mut turn, None);
            let ticket = self.begin(&writing(&spot.path, cost))?;
            self.keep_open(item, &mut turn, ticket, spot.path.clone(), Some(spot.object.clone()));
        }
        let outcome = disarm(&*spot.object, &before).and_then(|()| Ok(spot.object.edit(edit)?));
        let after = spot.object.stat().ok();
        // A write that failed half-way is charged in full.
        let untouched = after.is_some_and(|after| Version::of(&after) == Version::of(&before));
        if let Some(open) = turn.as_mut().filter(|_| outcome.is_ok() || !untouched) {
            open.bytes = open.bytes.saturating_add(cost);
            open.written = Instant::now();
        }
        if let Some(after) = &after {
            self.follow(item, &before, after);
            item.usage.lock().note_edit(&before, after);
        }
        if outcome.is_ok() {
            self.linger(item, &spot.object, Access::Write);
        }
        match after {
            Some(after) if after.size == 0 => item.mount.see(&after),
            Some(after) => item.mount.carry(&before, &after),
            None => {}
        }
        if outcome.is_err() || self.is_crowded(item) {
            self.finish(item, &mut turn, outcome.as_ref().err());
        }
        outcome
    }

    pub(super) fn is_crowded(&self, item: &Item) -> bool {
        let is_pinned = item.usage.lock().pin.is_some();
        !is_pinned && self.open_changes() > MAX_OPEN_CHANGES
    }
}

/// The bits that may be set. A folder's set-group-ID bit only picks the group of new files.
pub(super) fn tame(mode: u32, form: Form) -> u32 {
    mode & if form == Form::Folder { 0o3777 } else { 0o1777 }
}

pub(super) fn writing(path: &Path, bytes: u64) -> Change<'_> {
    Change { act: Act::Write, path, to: None, kind: Kind::File, bytes }
}

pub(super) fn setting(path: &Path, kind: Kind) -> Change<'_> {
    Change { act: Act::Attr, path, to: None, kind, bytes: 0 }
}

fn file(node: Node) -> Result<Arc<Item>> {
    match node {
        Node::Item(item) if item.form == Form::File => Ok(item),
        Node::Document(_) => Err(Error::Fixed),
        Node::Frame(_) | Node::Item(_) => Err(Error::Invalid),
    }
}

/// The bytes written or the growth, whichever is more.
fn cost(edit: Edit<'_>, size: u64) -> Result<u64> {
    let (written, end) = match edit {
        Edit::Write(offset, bytes) => (bytes.len(), offset.saturating_add(bytes.len() as u64)),
        Edit::Append(bytes) => (bytes.len(), size.saturating_add(bytes.len() as u64)),
        Edit::Resize(size) => (0, size),
        Edit::Reserve(range) | Edit::Zero(range) => (0, range.offset.saturating_add(range.length)),
        Edit::Punch(_) => (0, 0),
    };
    if end > MAX_SIZE {
        return Err(Error::TooLarge);
    }
    Ok(end.saturating_sub(size).max(written as u64))
}

/// The host's kernel would clear these bits on a write, but not on one by root.
fn disarm(object: &dyn Object, stat: &Stat) -> Result<()> {
    if stat.mode & SET_ID != 0 {
        object.set_mode(tame(stat.mode, stat.form))?;
    }
    Ok(())
}

fn set_attributes(object: &dyn Object, form: Form, settings: Settings) -> Result<()> {
    if settings.other_owner || form.is_device() {
        return Err(Error::Privileged);
    }
    if let Some(mode) = settings.mode {
        object.set_mode(tame(mode, form))?;
    }
    if settings.accessed.is_some() || settings.modified.is_some() {
        object.set_times(settings.accessed, settings.modified)?;
    }
    Ok(())
}

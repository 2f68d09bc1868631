//! Operations that change nothing.

use std::io::ErrorKind;
use std::ops::ControlFlow;

use super::item::{Item, Spot, Standing};
use super::mount::Version;
use super::table::Key;
use super::{Attributes, Node, NodeId, World};
use crate::error::{Error, Result};
use crate::provider::{Access, Entry, Form, Object, Space, Stat};
use crate::{Path, Reach, Reading};

/// The most bytes in one read or write.
pub(crate) const MAX_TRANSFER: u32 = 1 << 20;

/// The largest file whose hash is recorded. Each `fsync` of a changed file hashes all of it.
pub(crate) const MAX_HASHED: u64 = 16 << 20;

/// Past this many nodes, a listing of a shelf adds none for its files.
const MAX_LISTED: usize = 20_000;

/// The cursors of `.` and `..` come before a provider's.
const DOTS: u64 = 2;

/// One entry of a listing.
pub(crate) struct Listed<'a> {
    pub(crate) name: &'a [u8],
    /// Where the listing goes on after it.
    pub(crate) cursor: u64,
    pub(crate) attributes: Attributes,
    /// Whether the node can be used without looking its name up.
    pub(crate) is_remembered: bool,
}

/// What a symbolic link says, and from where.
pub(crate) struct Link {
    pub(crate) target: Vec<u8>,
    /// How many folders are sure to lie between the link and the world's root.
    pub(crate) depth: usize,
}

type Take<'a> = dyn FnMut(Listed<'_>) -> ControlFlow<()> + 'a;

impl World {
    /// Finds a name in a folder, and hands out a reference to its node.
    pub(crate) fn lookup(&self, parent: NodeId, name: &[u8]) -> Result<Attributes> {
        match self.node(parent)? {
            Node::Frame(frame) => {
                let path = frame.join(name)?;
                self.look_in_frame(path.clone(), |is_folder| self.gate.missed(&path, is_folder))
            }
            Node::Document(_) => Err(Error::NotFolder),
            Node::Item(folder) => {
                let provider = folder.mount.enter()?;
                let path = self.path_in(&*provider, parent, &folder, name)?;
                let found = match self.find(&*provider, &folder.mount, &path) {
                    Err(Error::Provider(error))
                        if error.kind() == ErrorKind::NotFound
                            && self.vouches_for_names()
                            && self.table.lock().note_absent(parent, name, &path) =>
                    {
                        return Err(Error::Missing);
                    }
                    found => found?,
                };
                // No revocation has waited for a shelf's answer.
                if folder.mount.shelf.is_some() {
                    self.shown(&path, found.stat.form == Form::Folder).ok_or(Error::ABSENT)?;
                }
                Ok(self.remember(&folder.mount, path, found.stat)?.0)
            }
        }
    }

    pub(crate) fn stat(&self, id: NodeId) -> Result<Attributes> {
        match self.node(id)? {
            Node::Frame(frame) => self.stat_frame(id, &frame),
            Node::Document(path) => self.stat_document(id, &path),
            Node::Item(item) if item.is_record() => self.stat_record(&self.record(id, &item)?),
            Node::Item(item) => {
                let provider = item.mount.enter()?;
                let stat = match self.locate(&*provider, id, &item) {
                    // The host has taken its name. It may be open, and its pages may all be cached.
                    Err(Error::Stale) if self.is_shortcut() && item.form == Form::File => {
                        Stat { links: 0, ..self.table.lock().told(id).ok_or(Error::Stale)? }
                    }
                    // Each change in it makes a kernel ask again.
                    Ok(spot) if item.is_folder() => {
                        self.linger(&item, &spot.object, Access::Read);
                        spot.stat
                    }
                    spot => spot?.stat,
                };
                self.table.lock().tell(id, &stat);
                self.note_told(id, &item, &stat);
                Ok(Attributes { node: id, stat, lasting: true })
            }
        }
    }

    /// Reads from a file. `deliver` runs while a revocation would still wait for it.
    pub(crate) fn read<T>(
        &self,
        id: NodeId,
        offset: u64,
        length: u32,
        deliver: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let length = length.min(MAX_TRANSFER) as usize;
        match self.node(id)? {
            Node::Document(path) => {
                let bytes = self.page(&path)?.document.read_at(offset, length)?;
                Ok(deliver(bytes.get(..length).unwrap_or(&bytes)))
            }
            Node::Item(item) if item.is_record() => {
                self.read_record(&self.record(id, &item)?, offset, length, deliver)
            }
            Node::Item(item) if item.form == Form::File => {
                let provider = item.mount.enter()?;
                let spot = self.locate(&*provider, id, &item)?;
                // A kernel asks for whole pages, and it would take a second call to find the end.
                let left = spot.stat.size.saturating_sub(offset).try_into().unwrap_or(length);
                let bytes = spot.object.read(offset, length.min(left))?;
                // In this order, no byte is newer than the version that is recorded.
                self.record_version(&item, &spot, (offset == 0).then_some(&bytes))?;
                let delivered = deliver(&bytes);
                self.linger(&item, &spot.object, Access::Read);
                Ok(delivered)
            }
            Node::Frame(_) | Node::Item(_) => Err(Error::Invalid),
        }
    }

    pub(crate) fn read_link(&self, id: NodeId) -> Result<Link> {
        let item = match self.node(id)? {
            Node::Item(item) if item.form == Form::Symlink => item,
            _ => return Err(Error::Invalid),
        };
        let provider = item.mount.enter()?;
        let spot = self.locate(&*provider, id, &item)?;
        self.record_read(&item, &spot)?;
        // The asker may have come by any name that it still has cached, or by any hard link.
        let names = self.table.lock().names(id)?;
        let nearest = names.current.iter().map(Path::depth).min().filter(|_| spot.stat.links == 1);
        Ok(Link { target: spot.object.target()?, depth: nearest.unwrap_or(0).saturating_sub(1) })
    }

    /// Offers `take` the entries beyond the cursor `after`, until it breaks, which declines that
    /// entry. Each one that it takes, but for `.` and `..`, hands out a reference if it is remembered.
    pub(crate) fn list(&self, id: NodeId, after: u64, take: &mut Take<'_>) -> Result<()> {
        let start = after.saturating_sub(DOTS);
        match self.node(id)? {
            Node::Frame(frame) => {
                if self.offer_dots(self.stat_frame(id, &frame)?, &frame, after, take).is_break() {
                    return Ok(());
                }
                for (cursor, name) in self.frame_names(&frame).iter().filter(|(at, _)| *at > start)
                {
                    // One mount that fails must not take the others out of sight.
                    if let Ok(attributes) = self.look_in_frame(frame.join(name)?, |_| {})
                        && self.offer(name, *cursor, attributes, take).is_break()
                    {
                        break;
                    }
                }
                Ok(())
            }
            Node::Item(folder) if folder.form == Form::Folder => {
                let provider = folder.mount.enter()?;
                let spot = self.locate(&*provider, id, &folder)?;
                if spot.standing != Standing::Named {
                    return Err(Error::ABSENT);
                }
                self.look_out(id, &folder, &spot);
                if spot.reach > Reach::Passage {
                    self.record_read(&folder, &spot)?;
                }
                let own = Attributes { node: id, stat: spot.stat, lasting: true };
                if self.offer_dots(own, &spot.path, after, take).is_break() {
                    return Ok(());
                }
                self.offer_entries(&folder, &spot, start, take)
            }
            Node::Document(_) | Node::Item(_) => Err(Error::NotFolder),
        }
    }

    pub(crate) fn space(&self, id: NodeId) -> Result<Space> {
        let Node::Item(item) = self.node(id)? else { return Ok(Space::default()) };
        let provider = item.mount.enter()?;
        self.locate(&*provider, id, &item)?;
        Ok(provider.space()?)
    }

    /// Has the gate record the present version, unless it has done so before.
    pub(super) fn record_read(&self, item: &Item, spot: &Spot) -> Result<()> {
        self.record_version(item, spot, None)
    }

    /// The same, where the file's `start` has been read since it was found.
    fn record_version(&self, item: &Item, spot: &Spot, start: Option<&[u8]>) -> Result<()> {
        let _turn = item.change.lock();
        let stat = spot.object.stat()?;
        if item.mount.has_seen(&stat) {
            return Ok(());
        }
        if !item.is_folder() {
            self.conclude();
        }
        let is_same = Version::of(&stat) == Version::of(&spot.stat);
        let whole = start.filter(|start| is_same && start.len() as u64 == stat.size);
        self.gate.read(&Reading {
            path: &spot.path,
            kind: stat.form.kind(),
            bytes: if stat.form == Form::File { stat.size } else { 0 },
            content: whole
                .map(|whole| blake3::hash(whole).into())
                .or_else(|| content(&*spot.object, &stat)),
            read_at: &|offset, length| spot.object.read(offset, length).ok(),
        })?;
        item.mount.see(&stat);
        Ok(())
    }

    fn offer_dots(
        &self,
        own: Attributes,
        path: &Path,
        after: u64,
        take: &mut Take<'_>,
    ) -> ControlFlow<()> {
        if after < 1 {
            take(Listed { name: b".", cursor: 1, attributes: own, is_remembered: true })?;
        }
        if after < DOTS {
            let above = path.split().and_then(|(parent, _)| self.table.lock().named(&parent));
            let attributes = Attributes { node: above.unwrap_or(NodeId::ROOT), ..own };
            take(Listed { name: b"..", cursor: DOTS, attributes, is_remembered: true })?;
        }
        ControlFlow::Continue(())
    }

    fn offer_entries(
        &self,
        folder: &Item,
        spot: &Spot,
        start: u64,
        take: &mut Take<'_>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        spot.object.list(start, &mut |entry| {
            let is_shown =
                |path: &Path| self.shown(path, entry.stat.form == Form::Folder).is_some();
            let Some(path) = spot.path.join(entry.name).ok().filter(is_shown) else {
                return ControlFlow::Continue(());
            };
            let Entry { name, cursor, stat } = entry;
            if folder.mount.shelf.is_some()
                && stat.form == Form::File
                && let Some(node) = self.number_of_surplus(&folder.mount.path, &stat)
            {
                let attributes = Attributes { node, stat, lasting: false };
                let cursor = cursor.saturating_add(DOTS);
                return take(Listed { name, cursor, attributes, is_remembered: false });
            }
            match self.remember(&folder.mount, path, stat) {
                Ok((attributes, _)) => self.offer(name, cursor, attributes, take),
                Err(error) => {
                    outcome = Err(error);
                    ControlFlow::Break(())
                }
            }
        })?;
        outcome
    }

    fn number_of_surplus(&self, mount: &Path, stat: &Stat) -> Option<NodeId> {
        self.table.lock().overflow(Key::new(mount, stat), MAX_LISTED)
    }

    fn offer(
        &self,
        name: &[u8],
        cursor: u64,
        attributes: Attributes,
        take: &mut Take<'_>,
    ) -> ControlFlow<()> {
        let cursor = cursor.saturating_add(DOTS);
        let flow = take(Listed { name, cursor, attributes, is_remembered: true });
        if flow.is_break() {
            self.forget(attributes.node, 1);
        }
        flow
    }
}

/// The hash of the version that `stat` describes, if it can be had.
pub(super) fn content(object: &dyn Object, stat: &Stat) -> Option<[u8; 32]> {
    const STEP: u64 = 128 << 10;
    let mut hasher = blake3::Hasher::new();
    match stat.form {
        Form::Symlink => _ = hasher.update(&object.target().ok()?),
        Form::File if stat.size <= MAX_HASHED => {
            for offset in (0..stat.size.div_ceil(STEP)).map(|step| step * STEP) {
                let length = (stat.size - offset).min(STEP).try_into().ok()?;
                hasher.update(&object.read(offset, length).ok()?);
            }
            // A hash of bytes from two versions would describe a file that never was.
            if Version::of(&object.stat().ok()?) != Version::of(stat) {
                return None;
            }
        }
        _ => return None,
    }
    Some(hasher.finalize().into())
}

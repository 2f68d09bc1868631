//! Making, linking, moving and removing names.

use std::sync::Arc;

use super::item::{PINS_FOR_SPEED, PINS_IN_ALL, Search, Standing};
use super::mount::Mount;
use super::table::Key;
use super::writing::{SET_ID, tame, writing};
use super::{Attributes, Node, NodeId, World};
use crate::error::{Error, Result};
use crate::path::MAX_PATH;
use crate::provider::{Access, Form, Found, New, Rename};
use crate::{Act, Change, Kind, Path, Provider, Reach, Refusal, shelf};

/// A name in a folder.
pub(crate) type Place<'a> = (NodeId, &'a [u8]);

impl World {
    /// Makes a file and opens it for writing. Its first writes are part of the same change.
    pub(crate) fn create(&self, (parent, name): Place<'_>, mode: u32) -> Result<Attributes> {
        let Node::Item(folder) = self.node(parent)? else {
            return self.refuse(&writing(&self.path_of((parent, name))?, 0), Error::Fixed);
        };
        let (mount, provider) = (&folder.mount, folder.mount.enter()?);
        let (era, path) = (self.era(), self.path_in(&*provider, parent, &folder, name)?);
        if mount.shelf.is_some() {
            return self.create_record(mount, path);
        }
        let ticket = self.begin(&writing(&path, 0))?;
        let made = || {
            let found = provider.make(&mount.inner(&path)?, New::File(tame(mode, Form::File)))?;
            mount.see(&found.stat);
            let (attributes, node) = self.remember(mount, path.clone(), found.stat)?;
            let Node::Item(item) = node else { return Err(Error::Stale) };
            // A file that its own mode keeps from being opened again lives on its pin.
            let limit = if mode & 0o600 == 0o600 { PINS_FOR_SPEED } else { PINS_IN_ALL };
            match self.is_shortcut() {
                true => self.linger(&item, &found.object, Access::Write),
                false => self.hold(&item, &found.object, Access::Write, limit)?,
            }
            self.note_sighting(&item, era, &path, Reach::Write);
            self.table.lock().note_present(parent, name);
            Ok((attributes, item, found.object))
        };
        match made() {
            Ok((attributes, item, object)) => {
                let mut turn = item.change.lock();
                self.keep_open(&item, &mut turn, ticket, path, Some(object));
                if self.is_crowded(&item) {
                    self.finish(&item, &mut turn, None);
                }
                Ok(attributes)
            }
            Err(error) => {
                self.fail(ticket, &error);
                Err(error)
            }
        }
    }

    pub(crate) fn make(&self, (parent, name): Place<'_>, new: New<'_>) -> Result<Attributes> {
        let form = new.form();
        let (new, act, content) = match new {
            New::File(mode) => (New::File(tame(mode, form)), Act::Write, Some([].as_slice())),
            New::Folder(mode) => (New::Folder(tame(mode, form)), Act::Create, None),
            New::Symlink(target) if target.len() > MAX_PATH => return Err(Error::TooLong),
            New::Symlink(target) => (new, Act::Create, Some(target)),
            New::Pipe(mode) => (New::Pipe(tame(mode, form)), Act::Create, None),
            New::Socket(mode) => (New::Socket(tame(mode, form)), Act::Create, None),
        };
        let Node::Item(folder) = self.node(parent)? else {
            let path = self.path_of((parent, name))?;
            return self.refuse(&change(act, &path, None, form.kind()), Error::Fixed);
        };
        let (mount, provider) = (&folder.mount, folder.mount.enter()?);
        let path = self.path_in(&*provider, parent, &folder, name)?;
        let hash = content.map(|bytes| blake3::hash(bytes).into());
        let found = self.send(mount, &change(act, &path, None, form.kind()), hash, || {
            Ok(provider.make(&mount.inner(&path)?, new)?)
        })?;
        mount.see(&found.stat);
        self.table.lock().note_present(parent, name);
        Ok(self.remember(mount, path, found.stat)?.0)
    }

    /// Records the attempt to make a device, which always fails.
    pub(crate) fn make_device(&self, place: Place<'_>) -> Result<Attributes> {
        let path = self.path_of(place)?;
        self.refuse(&change(Act::Create, &path, None, Kind::Special), Error::Privileged)
    }

    pub(crate) fn link(&self, id: NodeId, place: Place<'_>) -> Result<Attributes> {
        let Node::Item(item) = self.node(id)? else { return Err(Error::Fixed) };
        let (mount, provider) = (&item.mount, item.mount.enter()?);
        let spot = self.locate(&*provider, id, &item)?;
        match spot.standing {
            Standing::Named => {}
            Standing::Removed => return Err(Error::ABSENT),
            Standing::Replaced => return Err(Error::Stale),
        }
        let (to, same_mount) = self.destination(&*provider, mount, place)?;
        let _turn = item.change.lock();
        let stat =
            self.once(&change(Act::Link, &spot.path, Some(&to), item.form.kind()), None, || {
                let before = spot.object.stat()?;
                if !same_mount {
                    return Err(Refusal::Across.into());
                }
                // The new name would keep a privileged file alive after the host has replaced it.
                if item.form.is_device() || before.mode & SET_ID != 0 {
                    return Err(Error::Privileged);
                }
                provider.link(&mount.inner(&spot.path)?, item.identity, &mount.inner(&to)?)?;
                let after = spot.object.stat()?;
                mount.carry_unedited(&before, &after);
                self.follow(&item, &before, &after);
                Ok(after)
            })?;
        self.table.lock().note_present(place.0, place.1);
        Ok(self.remember(mount, to, stat)?.0)
    }

    pub(crate) fn remove(&self, (parent, name): Place<'_>, is_folder: bool) -> Result<()> {
        let Node::Item(folder) = self.node(parent)? else {
            let path = self.path_of((parent, name))?;
            let kind = if is_folder { Kind::Folder } else { Kind::File };
            return self.refuse(&change(Act::Delete, &path, None, kind), Error::Fixed);
        };
        let (mount, provider) = (&folder.mount, folder.mount.enter_alone()?);
        let path = self.path_in(&**provider, parent, &folder, name)?;
        let found = self.find(&**provider, mount, &path)?;
        self.settle_within(mount, &[&path]);
        self.send(mount, &change(Act::Delete, &path, None, found.stat.form.kind()), None, || {
            Ok(provider.remove(&mount.inner(&path)?, is_folder)?)
        })?;
        self.note_removal(mount, &path, &found);
        Ok(())
    }

    pub(crate) fn rename(
        &self,
        (parent, name): Place<'_>,
        place: Place<'_>,
        how: Rename,
    ) -> Result<()> {
        let exchange = how == Rename::Exchange;
        let act = if exchange { Act::Exchange } else { Act::Rename };
        let Node::Item(folder) = self.node(parent)? else {
            let (from, to) = (self.path_of((parent, name))?, self.path_of(place)?);
            return self.refuse(&change(act, &from, Some(&to), Kind::Folder), Error::Fixed);
        };
        let (mount, provider) = (&folder.mount, folder.mount.enter_alone()?);
        let from = self.path_in(&**provider, parent, &folder, name)?;
        let moved = self.find(&**provider, mount, &from)?;
        let (to, same_mount) = self.destination(&**provider, mount, place)?;
        if !same_mount {
            let change = change(act, &from, Some(&to), moved.stat.form.kind());
            return self.refuse(&change, Refusal::Across.into());
        }
        let other = match self.search(&**provider, mount, &to) {
            Search::Found(found) => Some(found),
            Search::Failed(error) if exchange => return Err(error),
            Search::OutOfReach { .. } if exchange => return Err(Error::ABSENT),
            Search::Failed(_) | Search::OutOfReach { .. } => None,
        };
        let kind = match &other {
            Some(other) if exchange && other.stat.form == Form::Folder => Kind::Folder,
            _ => moved.stat.form.kind(),
        };
        let named = mount.shelf.as_ref().and_then(|_| self.table.lock().named(&from));
        if let Some(id) = named.filter(|_| kind == Kind::File) {
            self.sync(id, false)?;
        }
        self.settle_within(mount, &[&from, &to]);
        self.send(mount, &change(act, &from, Some(&to), kind), None, || {
            Ok(provider.rename(&mount.inner(&from)?, &mount.inner(&to)?, how)?)
        })?;
        match &other {
            // Between two names of one file, a rename does nothing.
            Some(other) if other.stat.identity == moved.stat.identity => return Ok(()),
            Some(other) if exchange => self.note_move(mount, &to, other),
            Some(other) => self.note_removal(mount, &to, other),
            None => {}
        }
        self.note_move(mount, &from, &moved);
        self.note_arrival(place.0, place.1);
        let mut table = self.table.lock();
        table.note_present(place.0, place.1);
        table.rename(&from, &to, exchange);
        if mount.shelf.is_some() {
            table.rekey(&to, |path, form| {
                Some(Key::of(&mount.path, shelf::identity(&mount.inner(path).ok()?), form))
            });
        }
        Ok(())
    }

    /// The path of a second name, and whether it is in `mount`.
    fn destination(
        &self,
        provider: &dyn Provider,
        mount: &Arc<Mount>,
        (parent, name): Place<'_>,
    ) -> Result<(Path, bool)> {
        match self.node(parent)? {
            Node::Item(folder) if Arc::ptr_eq(&folder.mount, mount) => {
                Ok((self.path_in(provider, parent, &folder, name)?, true))
            }
            _ => Ok((self.path_of((parent, name))?, false)),
        }
    }

    /// An unchecked path, good only for recording a refusal.
    fn path_of(&self, (parent, name): Place<'_>) -> Result<Path> {
        self.node(parent)?;
        self.table.lock().names(parent)?.latest().join(name)
    }

    fn settle_within(&self, mount: &Arc<Mount>, tops: &[&Path]) {
        self.settle_where(Some(mount), |open| tops.iter().any(|top| open.path.is_within(top)));
    }

    /// Gaining or losing a name makes a new version, which has the same content.
    fn note_move(&self, mount: &Mount, path: &Path, found: &Found) {
        let Ok(after) = found.object.stat() else { return };
        mount.carry_unedited(&found.stat, &after);
        let named = self.table.lock().named(path);
        if let Some(item) = named.and_then(|id| self.item(id)) {
            self.follow(&item, &found.stat, &after);
        }
    }

    /// Keeps what lost its last name usable for as long as a kernel refers to it.
    fn note_removal(&self, mount: &Mount, path: &Path, found: &Found) {
        let was_last = found.stat.form == Form::Folder || found.stat.links <= 1;
        self.note_move(mount, path, found);
        let orphan = self.table.lock().remove(Key::new(&mount.path, &found.stat), path, was_last);
        if let Some(Node::Item(item)) = orphan {
            let mut usage = item.usage.lock();
            usage.orphaned = true;
            if usage.pin.is_none() && mount.shelf.is_none() {
                usage.pin = self.pins.take(&found.object, PINS_IN_ALL);
            }
        }
    }
}

fn change<'a>(act: Act, path: &'a Path, to: Option<&'a Path>, kind: Kind) -> Change<'a> {
    Change { act, path, to, kind, bytes: 0 }
}

//! Names that are kept in another folder than the rest.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::Filter;
use super::merge::{self, Pair};
use super::trees::{MAX_PATHS, above, children, clear, copy, is_folder, look, rebase, walk};
use crate::provider::{
    Access, Edit, Form, Found, Identity, Moment, New, Object, Rename, Space, Stat, Visitor,
};
use crate::{Folder, Path, Provider};

/// The most bytes that a rename copies between the two. A revocation waits for it.
const MAX_COPIED: u64 = 1 << 30;

/// Shows one provider, but for the names that match, which are another folder's.
pub struct Scratch(Arc<Both>);

struct Both {
    main: Arc<dyn Provider>,
    /// It has the folders above a matching name too, which never show.
    aside: Folder,
    matches: Filter,
    shows: Filter,
    /// A folder that is moved by copying swaps identities with its copy, so that a kernel that
    /// knows it can go on, and no two ever share one.
    swapped: Mutex<HashMap<Identity, Identity>>,
}

/// A folder. One of the main provider's may hold matching names too.
struct Merged {
    both: Arc<Both>,
    path: Path,
    object: Arc<dyn Object>,
    is_aside: bool,
}

impl Scratch {
    /// `matches` holds for all beneath a folder that it holds for. No rename between the two
    /// carries what `shows` refuses.
    pub fn new(main: Arc<dyn Provider>, aside: Folder, matches: Filter, shows: Filter) -> Self {
        Self(Arc::new(Both { main, aside, matches, shows, swapped: Mutex::default() }))
    }
}

impl Both {
    fn is_aside(&self, path: &Path, form: Form) -> bool {
        (self.matches)(path, form == Form::Folder)
    }

    fn side(&self, is_aside: bool) -> &dyn Provider {
        if is_aside { &self.aside } else { &*self.main }
    }

    /// What shows at `path`, and whether it is aside. A pattern may be for folders alone.
    fn look(&self, path: &Path) -> io::Result<Option<(Found, bool)>> {
        let sides = [self.is_aside(path, Form::Folder), self.is_aside(path, Form::File)];
        for side in [true, false].into_iter().filter(|side| sides.contains(side)) {
            let belongs = |found: &Found| sides[usize::from(!is_folder(found))] == side;
            if let Some(found) = look(self.side(side), path)?.filter(belongs) {
                return Ok(Some((found, side)));
            }
        }
        Ok(None)
    }

    fn find(&self, path: &Path) -> io::Result<(Found, bool)> {
        self.look(path)?.ok_or_else(|| Errno::NOENT.into())
    }

    /// The side for a new name, with the folders above it made there.
    fn side_for(&self, path: &Path, form: Form) -> io::Result<bool> {
        let is_aside = self.is_aside(path, form);
        if is_aside {
            if !is_folder(&self.find(&above(path).next().ok_or(Errno::BUSY)?)?.0) {
                return Err(Errno::NOTDIR.into());
            }
            self.make_way(path)?;
        }
        Ok(is_aside)
    }

    fn make_way(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<Path> =
            above(path).take_while(|up| self.aside.find(up).is_err()).collect();
        missing.iter().rev().try_for_each(|up| match self.aside.make(up, New::Folder(0o700)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        })
    }

    /// Refuses a folder of the main provider that holds a matching name.
    fn check_bare(&self, path: &Path) -> io::Result<()> {
        let Some(way) = look(&self.aside, path)?.filter(is_folder) else { return Ok(()) };
        let shows = |(path, stat): &(Path, Stat)| self.is_aside(path, stat.form);
        if children(&*way.object, path)?.iter().any(shows) {
            Err(Errno::NOTEMPTY.into())
        } else {
            Ok(())
        }
    }

    fn remove(&self, path: &Path, as_folder: bool) -> io::Result<()> {
        let (found, is_aside) = self.find(path)?;
        if is_aside || !is_folder(&found) {
            return self.side(is_aside).remove(path, as_folder);
        }
        self.check_bare(path)?;
        self.main.remove(path, as_folder)?;
        clear(&self.aside, path)
    }

    fn dress(self: &Arc<Self>, path: &Path, found: Found, is_aside: bool) -> Found {
        if !is_folder(&found) {
            return found;
        }
        let merged =
            Merged { both: self.clone(), path: path.clone(), object: found.object, is_aside };
        Found { object: Arc::new(merged), stat: self.shown(found.stat) }
    }

    /// Attributes as they show. A merged folder's links cannot be counted, which one link says.
    fn shown(&self, stat: Stat) -> Stat {
        if stat.form != Form::Folder {
            return stat;
        }
        let identity = self.swapped.lock().get(&stat.identity).copied().unwrap_or(stat.identity);
        Stat { identity, links: stat.links.min(1), ..stat }
    }

    /// Makes the folders at these paths swap the identities that they show with.
    fn swap(&self, one: &Path, other: &Path) -> io::Result<()> {
        let (one, other) = (self.find(one)?.0.stat, self.find(other)?.0.stat);
        let (first, second) = (self.shown(one).identity, self.shown(other).identity);
        let mut swapped = self.swapped.lock();
        if swapped.len() < MAX_PATHS {
            swapped.extend([(one.identity, second), (other.identity, first)]);
        }
        Ok(())
    }
}

impl Scratch {
    /// Moves by copying. `EXDEV` would not do: cargo makes `target` under another name first.
    fn carry(&self, from: &Path, to: &Path, replaces: Option<&Found>) -> io::Result<()> {
        let all = walk(self, from)?;
        if all.iter().map(|(_, stat)| stat.size).fold(0, u64::saturating_add) > MAX_COPIED {
            return Err(Errno::XDEV.into());
        } else if !all.iter().all(|(path, stat)| (self.0.shows)(path, stat.form == Form::Folder)) {
            return Err(Errno::ACCESS.into());
        }
        if replaces.is_some() {
            self.remove(to, all.first().is_some_and(|(_, stat)| stat.form == Form::Folder))?;
        }
        for (path, _) in &all {
            copy(&self.find(path)?, self, &rebase(path, from, to)?)?;
        }
        all.iter().rev().try_for_each(|(path, stat)| {
            if stat.form == Form::Folder {
                self.0.swap(path, &rebase(path, from, to)?)?;
            }
            self.remove(path, stat.form == Form::Folder)
        })
    }
}

impl Provider for Scratch {
    fn find(&self, path: &Path) -> io::Result<Found> {
        self.0.find(path).map(|(found, is_aside)| self.0.dress(path, found, is_aside))
    }

    fn make(&self, path: &Path, new: New<'_>) -> io::Result<Found> {
        if self.0.look(path)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        let is_aside = self.0.side_for(path, new.form())?;
        self.0.side(is_aside).make(path, new).map(|made| self.0.dress(path, made, is_aside))
    }

    fn link(&self, from: &Path, identity: Identity, to: &Path) -> io::Result<()> {
        let (found, is_aside) = self.0.find(from)?;
        if self.0.look(to)?.is_some() {
            return Err(Errno::EXIST.into());
        } else if self.0.side_for(to, found.stat.form)? != is_aside {
            return Err(Errno::XDEV.into());
        }
        self.0.side(is_aside).link(from, identity, to)
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let both = &self.0;
        let ((moved, is_aside), other) = (both.find(from)?, both.look(to)?);
        let crosses = both.side_for(to, moved.stat.form)? != is_aside
            || other.as_ref().is_some_and(|(_, side)| *side != is_aside);
        match (other.as_ref().map(|(found, _)| found), how) {
            (Some(_), Rename::Keep) => return Err(Errno::EXIST.into()),
            _ if from != to && (to.is_within(from) || from.is_within(to)) => {
                return Err(Errno::INVAL.into());
            }
            (_, Rename::Exchange) if crosses => return Err(Errno::XDEV.into()),
            (other, _) if crosses => return self.carry(from, to, other),
            (Some(_), Rename::Replace) if !is_aside && from != to => both.check_bare(to)?,
            _ => {}
        }
        both.side(is_aside).rename(from, to, how)?;
        if is_aside || from == to {
            return Ok(());
        }
        // What is aside beneath a folder goes with it.
        let has_way = |path| look(&both.aside, path).map(|way| way.is_some());
        let (from, to) = match (has_way(from)?, has_way(to)?, how) {
            (true, true, Rename::Exchange) => return both.aside.rename(from, to, how),
            (false, true, Rename::Exchange) => (to, from),
            (true, ..) => (from, to),
            (false, ..) => return clear(&both.aside, to),
        };
        clear(&both.aside, to)?;
        both.make_way(to)?;
        both.aside.rename(from, to, Rename::Replace)
    }

    fn remove(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        self.0.remove(path, is_folder)
    }

    fn space(&self) -> io::Result<Space> {
        self.0.main.space()
    }
}

impl Object for Merged {
    fn stat(&self) -> io::Result<Stat> {
        self.object.stat().map(|stat| self.both.shown(stat))
    }

    fn hold(&self, _: Access) -> io::Result<()> {
        Err(Errno::ISDIR.into())
    }

    fn read(&self, _: u64, _: usize) -> io::Result<Vec<u8>> {
        Err(Errno::ISDIR.into())
    }

    fn edit(&self, _: Edit<'_>) -> io::Result<()> {
        Err(Errno::ISDIR.into())
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.object.set_mode(mode)
    }

    fn set_times(&self, accessed: Option<Moment>, modified: Option<Moment>) -> io::Result<()> {
        self.object.set_times(accessed, modified)
    }

    fn sync(&self, data_only: bool) -> io::Result<()> {
        self.object.sync(data_only)
    }

    fn target(&self) -> io::Result<Vec<u8>> {
        Err(Errno::INVAL.into())
    }

    fn list(&self, after: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        let way = look(&self.both.aside, &self.path)?.filter(is_folder);
        let pick = |Pair { name, stats: [main, aside] }: &Pair| {
            let path = self.path.join(name).ok()?;
            let is_aside = |stat: &Stat| self.both.is_aside(&path, stat.form);
            let stat = aside.filter(is_aside).or(main.filter(|stat| !is_aside(stat)))?;
            Some(self.both.shown(stat))
        };
        let folders = [(!self.is_aside).then(|| self.object.clone()), way.map(|way| way.object)];
        merge::list(&folders, after, |pairs| Ok(pairs.iter().map(pick).collect()), visit)
    }
}

//! Staged changes on disk: a tree of files, and a journal of the paths that are *marked*.
//!
//! A marked path shows what the tree has there, which may be nothing, and its mark says what the
//! host had. Any other path shows the host's. The folders above a marked path are marked. A copy
//! is made before its mark and removed after it, so a crash leaves at worst a file that never shows.
//!
//! Each world and each command has the stage open by itself. They take turns by a lock on its
//! folder, and each turn starts by reading what the others have added to the journal.

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, TryLockError};
use std::io;
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::node::Node;
use crate::layers::journal::{Journal, own_folder};
use crate::layers::trees::{
    MAX_PATHS, above, children, clear, copy, insist, is_folder, look, weight,
};
use crate::layers::{Place, State};
use crate::provider::{Form, Found, Identity, Moment, Object, Stat};
use crate::{Folder, Path};

const HEADING: &str = "arc stage 1\n";
/// How long a turn is waited for. A command that was suspended must not hold up a revocation.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most paths that are marked, by weight.
const MAX_MARKS: usize = 2 * MAX_PATHS;
/// The largest file that is hashed only to be removed.
const MAX_HASHED: u64 = 16 << 20;

/// The changes to one host folder that wait for its owner.
pub struct Stage {
    pub(super) host: Folder,
    pub(super) upper: Folder,
    /// Has `upper`, and room for files that have no name.
    pub(super) own: Folder,
    pub(super) nodes: Mutex<HashMap<Identity, Weak<Node>>>,
    books: Mutex<Books>,
    turns: File,
    /// Locked for sharing while it is open.
    presence: File,
}

pub(super) struct Books {
    pub(super) journal: Journal<Line>,
    pub(super) marks: BTreeMap<Path, Mark>,
    /// That of the marked paths.
    weight: usize,
    /// The identities that copies have taken over from the host's files.
    aliases: HashMap<Identity, Identity>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    /// What the host had.
    pub(super) base: Option<State>,
    /// The copy that was made of that, wherever it is by now.
    pub(super) copy: Option<Identity>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Line {
    Place(Place),
    Mark(Path, Mark),
    Unmark(Path),
    /// This copy is gone, and another file may get its identity.
    Forget(Identity),
}

/// The stage, up to date and held against all others.
pub(super) struct Turn<'a> {
    pub(super) stage: &'a Stage,
    pub(super) books: MutexGuard<'a, Books>,
}

/// What shows at a path.
pub(super) struct Seen {
    pub(super) found: Found,
    pub(super) is_staged: bool,
    /// The identity that it shows with.
    pub(super) identity: Identity,
}

impl Stage {
    /// Opens or makes the stage in `folder`, for the folder `host` at `place`.
    pub fn open(folder: &std::path::Path, host: Folder, place: &Place) -> io::Result<Self> {
        let upper = own_folder(&folder.join("tree"))?;
        let journal = Journal::open(folder, HEADING)?;
        let stage = Self {
            host,
            upper,
            own: own_folder(folder)?,
            nodes: Mutex::default(),
            books: Mutex::new(Books {
                journal,
                marks: BTreeMap::new(),
                weight: 0,
                aliases: HashMap::new(),
            }),
            turns: File::open(folder)?,
            presence: File::open(folder.join("journal"))?,
        };
        let mut turn = stage.turn()?;
        let is_alone = stage.presence.try_lock().is_ok();
        stage.presence.lock_shared()?;
        if is_alone {
            turn.tidy()?;
        }
        turn.add(Line::Place(place.clone()))?;
        drop(turn);
        Ok(stage)
    }

    /// Which folder the stage in `folder` is for, unless it has never held anything.
    pub fn place(folder: &std::path::Path) -> io::Result<Option<Place>> {
        let (mut journal, mut latest) = (Journal::open(folder, HEADING)?, None);
        let place = |line| if let Line::Place(place) = line { Some(place) } else { None };
        while let Some(lines) = journal.news()? {
            latest = lines.into_iter().rev().find_map(place).or(latest);
        }
        Ok(latest)
    }

    pub(super) fn turn(&self) -> io::Result<Turn<'_>> {
        let (start, books) = (Instant::now(), self.books.lock());
        loop {
            match self.turns.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if start.elapsed() > PATIENCE => return Err(Errno::BUSY.into()),
                Err(_) => std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(2))),
            }
        }
        let mut turn = Turn { stage: self, books };
        while let Some(lines) = turn.books.journal.news()? {
            lines.into_iter().for_each(|line| turn.books.follow(line));
        }
        Ok(turn)
    }
}

impl Books {
    fn follow(&mut self, line: Line) {
        match line {
            Line::Place(_) => {}
            Line::Mark(path, mark) => {
                let alias = mark.base.map(|base| veil(base.identity, &path));
                self.aliases.extend(mark.copy.zip(alias));
                let added = weight(&path);
                self.weight += self.marks.insert(path, mark).map_or(added, |_| 0);
            }
            Line::Unmark(path) => {
                let Some(mark) = self.marks.remove(&path) else { return };
                self.weight -= weight(&path);
                if let Mark { base: Some(base), copy: Some(copy) } = mark
                    && self.aliases.get(&copy) == Some(&veil(base.identity, &path))
                {
                    self.aliases.remove(&copy);
                }
            }
            Line::Forget(copy) => _ = self.aliases.remove(&copy),
        }
    }
}

impl Turn<'_> {
    pub(super) fn add(&mut self, line: Line) -> io::Result<()> {
        self.books.journal.add(&line).map(|()| self.books.follow(line))
    }

    pub(super) fn is_marked(&self, path: &Path) -> bool {
        self.books.marks.contains_key(path)
    }

    pub(super) fn has_marks_beneath(&self, path: &Path) -> bool {
        let start = [path.as_bytes().strip_suffix(b"/").unwrap_or(path.as_bytes()), b"/"].concat();
        let later = (Bound::Excluded(start.as_slice()), Bound::Unbounded);
        self.books
            .marks
            .range::<[u8], _>(later)
            .next()
            .is_some_and(|(next, _)| next.is_within(path))
    }

    pub(super) fn look(&self, path: &Path) -> io::Result<Option<Seen>> {
        if self.is_marked(path) {
            return Ok(look(&self.stage.upper, path)?.map(|found| self.staged(found)));
        }
        if let Some(folder) = above(path).find(|folder| self.is_marked(folder))
            && !look(&self.stage.upper, &folder)?.is_some_and(|found| is_folder(&found))
        {
            return Ok(None);
        }
        let seen = |found: Found| Seen {
            identity: veil(found.stat.identity, path),
            found,
            is_staged: false,
        };
        Ok(look(&self.stage.host, path)?.map(seen))
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<Seen> {
        self.look(path)?.ok_or_else(|| Errno::NOENT.into())
    }

    pub(super) fn staged(&self, found: Found) -> Seen {
        Seen { identity: self.alias(found.stat.identity), found, is_staged: true }
    }

    /// The host's folder at `path`, and the tree's.
    pub(super) fn folders(&self, path: &Path) -> io::Result<[Option<Arc<dyn Object>>; 2]> {
        let folder = |found: Option<Found>| found.filter(is_folder).map(|found| found.object);
        Ok([folder(look(&self.stage.host, path)?), folder(look(&self.stage.upper, path)?)])
    }

    /// What shows at `path` in a listing, where the host's folder and the tree's had these.
    pub(super) fn pick(&self, path: &Path, stats: [Option<Stat>; 2]) -> io::Result<Option<Stat>> {
        Ok(match stats {
            [lower, _] if !self.is_marked(path) => {
                lower.map(|stat| dress(stat, veil(stat.identity, path), false))
            }
            // It may have been staged since the listing began.
            [_, None] => self.look(path)?.map(|seen| dress(seen.found.stat, seen.identity, true)),
            [_, Some(stat)] => Some(dress(stat, self.alias(stat.identity), true)),
        })
    }

    pub(super) fn children(&self, path: &Path) -> io::Result<Vec<(Path, Form)>> {
        let mut all = Vec::new();
        for (folder, is_staged) in self.folders(path)?.into_iter().zip([false, true]) {
            let inside = folder.map(|folder| children(&*folder, path)).transpose()?;
            let shown =
                inside.into_iter().flatten().filter(|(at, _)| self.is_marked(at) == is_staged);
            all.extend(shown.map(|(path, stat)| (path, stat.form)));
        }
        Ok(all)
    }

    /// Stages what is `seen` at `path`, with or without its bytes, and returns the copy.
    pub(super) fn take(&mut self, path: &Path, seen: Seen, bytes: bool) -> io::Result<Found> {
        if seen.is_staged {
            return Ok(seen.found);
        }
        self.prepare(path)?;
        // In this order, a change on the host meanwhile makes a conflict.
        let base = State::hashed(&seen.found, if bytes { u64::MAX } else { MAX_HASHED });
        let (mut source, upper) = (seen.found, &self.stage.upper);
        source.stat.size *= u64::from(bytes);
        let made = match look(upper, path)? {
            Some(top) => {
                top.object.set_mode(base.mode)?;
                top.object.set_times(None, Some(Moment::At(source.stat.modified))).map(|()| top)?
            }
            None => insist(upper, path, || copy(&source, upper, path))?,
        };
        let mark = Mark { base: Some(base), copy: Some(made.stat.identity) };
        self.add(Line::Mark(path.clone(), mark))?;
        super::node::redirect(self.stage, seen.identity, &made).map(|()| made)
    }

    /// Collects `paths`, unless there is no room to mark them all.
    pub(super) fn fit(
        &self,
        paths: impl Iterator<Item = io::Result<Path>>,
    ) -> io::Result<Vec<Path>> {
        let mut total = self.books.weight;
        let mut admit = |path: Path| {
            total += if self.is_marked(&path) { 0 } else { weight(&path) };
            if total > MAX_MARKS { Err(Errno::NOSPC.into()) } else { Ok(path) }
        };
        paths.map(|path| path.and_then(&mut admit)).collect()
    }

    /// Marks a path at which nothing shows.
    pub(super) fn mark_new(&mut self, path: &Path) -> io::Result<()> {
        if self.is_marked(path) {
            return Ok(());
        }
        self.prepare(path)?;
        self.add(Line::Mark(path.clone(), Mark { base: None, copy: None }))
    }

    /// Removes from sight what the host has at `path`.
    pub(super) fn mark_gone(&mut self, path: &Path, found: &Found) -> io::Result<()> {
        self.prepare(path)?;
        let base = Some(State::hashed(found, MAX_HASHED));
        self.add(Line::Mark(path.clone(), Mark { base, copy: None }))
    }

    pub(super) fn note_removal(&mut self, seen: &Seen) -> io::Result<()> {
        let Stat { identity, links, .. } = seen.found.stat;
        if seen.is_staged && links > 1 && !is_folder(&seen.found) {
            return Ok(());
        }
        super::node::orphan(self.stage, seen.identity);
        if self.books.aliases.contains_key(&identity) {
            self.add(Line::Forget(identity))
        } else {
            Ok(())
        }
    }

    /// Unmarks a path at which there neither was nor is anything.
    pub(super) fn drop_vain(&mut self, path: &Path) -> io::Result<()> {
        let is_vain = self.books.marks.get(path).is_some_and(|mark| mark.base.is_none())
            && !self.has_marks_beneath(path)
            && look(&self.stage.upper, path)?.is_none();
        if is_vain { self.add(Line::Unmark(path.clone())) } else { Ok(()) }
    }

    /// Stages the folders above a path that is about to be marked, and clears what a crash left.
    fn prepare(&mut self, path: &Path) -> io::Result<()> {
        if self.books.weight >= MAX_MARKS {
            return Err(Errno::NOSPC.into());
        }
        let folders: Vec<Path> = above(path).take_while(|up| !self.is_marked(up)).collect();
        for folder in folders.iter().rev() {
            let seen = self.find(folder)?;
            self.take(folder, seen, true)?;
        }
        clear(&self.stage.upper, path)
    }

    fn alias(&self, identity: Identity) -> Identity {
        self.books.aliases.get(&identity).copied().unwrap_or(identity)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.stage.turns.unlock();
    }
}

/// Attributes as they show. A merged folder's links cannot be counted, which one link says.
pub(super) fn dress(stat: Stat, identity: Identity, is_staged: bool) -> Stat {
    let is_counted = is_staged && stat.form != Form::Folder;
    Stat { identity, links: if is_counted { stat.links } else { stat.links.min(1) }, ..stat }
}

/// Each name of a host's file is staged by itself, so each is a file of its own.
fn veil(Identity([device, inode, birth]): Identity, path: &Path) -> Identity {
    let mut name = [0; 8];
    blake3::Hasher::new().update(path.as_bytes()).finalize_xof().fill(&mut name);
    Identity([device, inode, birth ^ u64::from_le_bytes(name)])
}

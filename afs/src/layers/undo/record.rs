//! What one run did to one folder: for each path what it had and what it has, and the old bytes.
//!
//! Bytes are kept by their file's identity, and only once it is written or loses a name. So a
//! rename keeps none: they are still in the file, at its new path.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::layers::journal::{Journal, own_folder};
use crate::layers::trees::{MAX_PATHS, children, clear, copy, join, weight};
use crate::layers::{Place, State, index};
use crate::provider::{Form, Found, Identity, Rename, Stat};
use crate::{Folder, Path, Provider};

/// The most bytes that are kept of one folder for one run.
pub const SPACE: u64 = 1 << 30;
/// The last quarter of that is for files up to this size, so that build output leaves room for
/// sources. They are also the files that are hashed as they were left.
const SMALL: u64 = 1 << 20;

/// The most files that are known, with those that the run made and somebody else removed.
const MAX_FILES: usize = 2 * MAX_PATHS;

const HEADING: &str = "arc undo 1\n";
/// A file beside the journal, so that a run's end need not read that.
pub(super) const INCOMPLETE: &str = "incomplete";

/// One run's changes to one host folder or file.
pub struct Record {
    folder: PathBuf,
    journal: Journal<Line>,
    pub(super) kept: Folder,
    pub(super) place: Option<Place>,
    pub(super) paths: BTreeMap<Path, Trace>,
    /// That of those paths.
    weight: usize,
    /// How the run found each object that it did not make.
    found: HashMap<Identity, State>,
    /// How it last left each object.
    pub(super) left: HashMap<Identity, State>,
    /// Those that somebody else wrote between two of its changes.
    pub(super) shared: HashSet<Identity>,
    pub(super) lost: HashSet<Identity>,
    /// Those whose bytes are in `kept`, and whether it is by a hard link.
    pub(super) saved: HashMap<Identity, bool>,
    used: u64,
    has_gap: bool,
    was_undone: bool,
}

#[derive(Default)]
pub(super) struct Trace {
    pub(super) was: Option<State>,
    pub(super) is: Option<Identity>,
    /// Whether somebody else changed the path between two of the run's changes.
    pub(super) is_shared: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Line {
    Place(Place),
    /// Before a path's first change, if it had something.
    Was(Path, State),
    /// After a name has changed.
    Is(Path, Option<State>),
    /// After an object has.
    Left(State),
    SharedPath(Path),
    SharedFile(Identity),
    Lost(Identity),
    /// Something changed that is not on record.
    Gap,
    Undone(Path),
    /// An object that the run made has lost its last name.
    Gone(Identity),
}

impl Record {
    /// Opens or makes the record in `folder`.
    pub fn open(folder: &std::path::Path) -> io::Result<Self> {
        let kept = own_folder(&folder.join("kept"))?;
        let (journal, top) = (Journal::open(folder, HEADING)?, Path::root());
        let blobs: HashMap<Path, Stat> =
            children(&*kept.find(&top)?.object, &top)?.into_iter().collect();
        let mut record = Self {
            folder: folder.into(),
            journal,
            kept,
            place: None,
            paths: BTreeMap::new(),
            weight: 0,
            found: HashMap::new(),
            left: HashMap::new(),
            shared: HashSet::new(),
            lost: HashSet::new(),
            saved: HashMap::new(),
            used: blobs.values().map(|stat| stat.size).sum(),
            has_gap: false,
            was_undone: false,
        };
        while let Some(lines) = record.journal.news()? {
            lines.into_iter().for_each(|line| record.follow(line));
        }
        for file in record.found.keys() {
            let blob = blobs.get(&blob(*file)?);
            record.saved.extend(blob.map(|stat| (*file, stat.identity == *file)));
        }
        Ok(record)
    }

    /// Which folder it is about, unless nothing was recorded.
    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// Whether the run made changes that are not on record.
    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// Whether any of them have been put back.
    pub fn was_undone(&self) -> bool {
        self.was_undone
    }

    pub(super) fn add(&mut self, line: Line) -> io::Result<()> {
        if matches!(line, Line::Lost(_) | Line::Gap) {
            File::create(self.folder.join(INCOMPLETE))?;
        }
        self.journal.add(&line).map(|()| self.follow(line))
    }

    pub(super) fn knows(&self, stat: &Stat) -> bool {
        self.left.contains_key(&stat.identity)
    }

    /// Whether all that is left of a file is its link in `kept`.
    pub(super) fn has_last_name(&self, file: Identity) -> bool {
        self.saved.get(&file) == Some(&true)
    }

    pub(super) fn has_room_for<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> bool {
        self.weight + paths.into_iter().map(weight).sum::<usize>() <= MAX_PATHS
            && self.left.len() < MAX_FILES
    }

    pub(super) fn note_gap(&mut self) -> io::Result<()> {
        if self.has_gap { Ok(()) } else { self.add(Line::Gap) }
    }

    /// Notes what `path` has before a change, which may yet fail.
    pub(super) fn note_before(&mut self, path: &Path, stat: &Stat) -> io::Result<()> {
        self.check_untouched(stat)?;
        match self.paths.get(path) {
            Some(trace) if trace.is != Some(stat.identity) && !trace.is_shared => {
                self.add(Line::SharedPath(path.clone()))
            }
            Some(_) => Ok(()),
            None if self.has_room_for([path]) => self.add(Line::Was(path.clone(), State::of(stat))),
            None => self.note_gap(),
        }
    }

    /// Takes for the run's own a git index that somebody else has only refreshed, as editors do.
    pub(super) fn excuse_refresh(&mut self, path: &Path, found: &Found) -> io::Result<()> {
        let own = self.paths.get(path).and_then(|trace| trace.is);
        let own = own.filter(|own| *own != found.stat.identity && index::is_index(path));
        match own.and_then(|own| self.left.get(&own)?.staged) {
            staged @ Some(_) if staged == index::staged(found) => {
                self.add(Line::Is(path.clone(), Some(State { staged, ..State::of(&found.stat) })))
            }
            _ => Ok(()),
        }
    }

    /// Notes what it has afterwards. If nothing was noted before, the name was free.
    pub(super) fn note_after(&mut self, path: &Path, stat: Option<&Stat>) -> io::Result<()> {
        match self.paths.get(path) {
            None if !self.has_room_for([path]) => return self.note_gap(),
            _ if self.left.len() >= MAX_FILES && stat.is_some_and(|stat| !self.knows(stat)) => {
                return self.note_gap();
            }
            // What somebody else wrote is not to be replaced, whatever file has taken its place.
            Some(Trace { is: Some(old), is_shared: false, .. }) if self.shared.contains(old) => {
                self.add(Line::SharedPath(path.clone()))?;
            }
            _ => {}
        }
        self.add(Line::Is(path.clone(), stat.map(State::of)))
    }

    /// Forgets an object that has lost a name, if that was its last and the run had made it.
    pub(super) fn note_removal(&mut self, before: &Stat) -> io::Result<()> {
        let was_last = before.links == 1 || before.form == Form::Folder;
        if was_last && self.knows(before) && !self.found.contains_key(&before.identity) {
            self.add(Line::Gone(before.identity))?;
        }
        Ok(())
    }

    pub(super) fn check_untouched(&mut self, stat: &Stat) -> io::Result<()> {
        let (file, now) = (stat.identity, State::of(stat));
        let differs = self.left.get(&file).is_some_and(|left| !left.is_version(&now));
        if differs && !self.shared.contains(&file) {
            self.add(Line::SharedFile(file))
        } else {
            Ok(())
        }
    }

    /// A line for each write would be too many, so this is stored by [`Self::note_left`].
    pub(super) fn note_edit(&mut self, state: State) {
        self.left.entry(state.identity).and_modify(|left| *left = state);
    }

    pub(super) fn note_left(&mut self, found: &Found) -> io::Result<()> {
        let Some(left) = self.left.get(&found.stat.identity).copied() else { return Ok(()) };
        let now = State::hashed(found, SMALL);
        let is_own = left.is_version(&State::of(&found.object.stat()?));
        self.add(Line::Left(left.with_hashes(&now, is_own)))
    }

    /// Keeps a file's bytes before they are written over.
    pub(super) fn keep_copy(&mut self, found: &Found) -> io::Result<()> {
        let file = found.stat.identity;
        // A removed file that is still open must not write into what was kept of it.
        let is_due = self.has_last_name(file) || self.admits(&found.stat)?;
        if is_due && self.copy_in(found).is_err() {
            self.saved.remove(&file);
            self.add(Line::Lost(file))?;
        }
        Ok(())
    }

    /// Keeps what is `found` at `path`, and has `act` take that name from it.
    pub(super) fn losing(
        &mut self,
        host: &Folder,
        path: &Path,
        found: Option<&Found>,
        act: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(found) = found else { return act() };
        let file = found.stat.identity;
        // By another name, somebody could go on writing to a file that is only linked.
        if self.admits(&found.stat)? && self.keep(host, path, found, found.stat.links == 1).is_err()
        {
            self.add(Line::Lost(file))?;
        }
        let outcome = act();
        if outcome.is_err() && self.has_last_name(file) {
            self.saved.remove(&file);
            self.used = self.used.saturating_sub(found.stat.size);
            clear(&self.kept, &blob(file)?)?;
        }
        outcome
    }

    pub(super) fn keep(
        &mut self,
        host: &Folder,
        path: &Path,
        found: &Found,
        link: bool,
    ) -> io::Result<()> {
        let file = found.stat.identity;
        if link && self.kept.adopt(host, path, file, &blob(file)?).is_ok() {
            self.saved.insert(file, true);
            return Ok(());
        }
        self.copy_in(found)
    }

    /// Whether the bytes of `stat` are yet to be kept, and fit. If so, their room is taken.
    fn admits(&mut self, stat: &Stat) -> io::Result<bool> {
        let file = stat.identity;
        let is_wanted = self.found.get(&file).is_some_and(State::has_bytes);
        if !is_wanted || self.saved.contains_key(&file) || self.lost.contains(&file) {
            return Ok(false);
        }
        let room = if stat.size <= SMALL { SPACE } else { SPACE / 4 * 3 };
        if self.used.saturating_add(stat.size) > room {
            return self.add(Line::Lost(file)).map(|()| false);
        }
        self.used += stat.size;
        Ok(true)
    }

    fn copy_in(&mut self, found: &Found) -> io::Result<()> {
        let draft = join(&Path::root(), b"draft")?;
        clear(&self.kept, &draft)?;
        copy(found, &self.kept, &draft)?;
        self.kept.rename(&draft, &blob(found.stat.identity)?, Rename::Replace)?;
        self.saved.insert(found.stat.identity, false);
        Ok(())
    }

    fn follow(&mut self, line: Line) {
        match line {
            Line::Place(place) => self.place = Some(place),
            Line::Was(path, state) => {
                // It may have been changed already, by another of its names.
                let was = Some(*self.found.entry(state.identity).or_insert(state));
                self.left.entry(state.identity).or_insert(state);
                *self.trace(path) = Trace { was, is: Some(state.identity), is_shared: false };
            }
            Line::Is(path, state) => {
                if let Some(state) = state {
                    let known = self.left.entry(state.identity).or_insert(state);
                    *known = state.with_hashes(known, known.is_version(&state));
                }
                let trace = self.trace(path.clone());
                trace.is = state.map(|state| state.identity);
                if trace.was.is_none() && trace.is.is_none() {
                    self.drop_trace(&path);
                }
            }
            Line::Left(state) => _ = self.left.insert(state.identity, state),
            Line::SharedPath(path) => self.trace(path).is_shared = true,
            Line::SharedFile(file) => _ = self.shared.insert(file),
            Line::Lost(file) => _ = self.lost.insert(file),
            Line::Gone(file) => _ = self.left.remove(&file),
            Line::Gap => self.has_gap = true,
            Line::Undone(path) => self.was_undone |= self.drop_trace(&path),
        }
    }

    fn trace(&mut self, path: Path) -> &mut Trace {
        self.paths.entry(path).or_insert_with_key(|path| {
            self.weight += weight(path);
            Trace::default()
        })
    }

    /// Returns whether there was one.
    fn drop_trace(&mut self, path: &Path) -> bool {
        self.paths.remove(path).inspect(|_| self.weight -= weight(path)).is_some()
    }
}

/// The name in `kept` of a file's old bytes.
pub(super) fn blob(Identity([device, inode, birth]): Identity) -> io::Result<Path> {
    join(&Path::root(), format!("{device:x}-{inode:x}-{birth:x}").as_bytes())
}

//! Putting changes into a host folder, for `accept` and for `undo`.
//!
//! Every path is judged before any is changed, and again just before its own change. A file
//! arrives whole, by a rename, and is durable before its caller lets go of the only other copy. A
//! path that is already as wanted counts as done, so what was interrupted can be run again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};

use super::state::{holds, same_bytes};
use super::trees::{above, blank, children, copy, insist, is_folder, join, look, pour};
use super::{Effect, State};
use crate::provider::{Edit, Form, Found, Identity, Moment, Rename};
use crate::{Folder, Path, Provider};

/// What became of one path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// Where it is in its folder.
    pub path: Path,
    /// What was to happen to it.
    pub effect: Effect,
    /// Whether that did.
    pub fate: Fate,
}

/// Whether a change was made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    /// It was.
    Done,
    /// The host has something else there than was expected.
    Conflict,
    /// It goes only together with one that cannot be made.
    Tied,
    /// Its bytes were not kept.
    Lost,
    /// The host refused it, for this reason.
    Failed(String),
}

/// One path's change.
pub(super) struct Step {
    pub(super) expected: Option<State>,
    pub(super) wanted: Option<State>,
    /// Where the store has the wanted bytes. Without it, they are at the path already.
    pub(super) source: Option<Path>,
    /// The files that it moves, which are at another step's path too.
    pub(super) files: Vec<Identity>,
    /// Set while it is not to be made.
    pub(super) fate: Option<Fate>,
}

pub(super) struct Plan<'a> {
    host: &'a Folder,
    store: &'a Folder,
    steps: BTreeMap<Path, Step>,
    /// What the host had at each path that is to be changed.
    seen: HashMap<Path, Option<State>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Tie {
    Repository(Path),
    File(Identity),
}

/// The outermost `.git` that `path` is, or is in.
pub fn repository(path: &Path) -> Option<Path> {
    let is_git = |path: &Path| path.as_bytes().ends_with(b"/.git");
    std::iter::once(path.clone()).chain(above(path)).filter(is_git).last()
}

impl<'a> Plan<'a> {
    /// Judges each step, and changes nothing.
    pub(super) fn new(host: &'a Folder, store: &'a Folder, steps: BTreeMap<Path, Step>) -> Self {
        let mut plan = Self { host, store, steps, seen: HashMap::new() };
        for path in plan.steps.keys().cloned().collect::<Vec<_>>() {
            if plan.steps[&path].fate.is_none() {
                let fate = plan.judge(&path).unwrap_or_else(|error| Some(failed(&error)));
                plan.settle(&path, fate);
            }
        }
        plan.tie();
        plan
    }

    /// Each step, which has no fate yet if it is to be made.
    pub(super) fn steps(&self) -> &BTreeMap<Path, Step> {
        &self.steps
    }

    /// Makes the steps. With `restoring`, the store's files are the host's own former ones.
    pub(super) fn carry_out(mut self, restoring: bool) -> io::Result<Vec<Outcome>> {
        let due = self.steps.iter().filter(|(_, step)| step.fate.is_none());
        let due: Vec<Path> = due.map(|(path, _)| path.clone()).collect();
        let (mut puts, removals): (Vec<&Path>, Vec<&Path>) =
            due.iter().partition(|path| self.steps[*path].wanted.is_some());
        let is_in_the_way = |path: &&Path| {
            let gives_way = |up: Path| self.steps.get(&up).is_some_and(Step::changes_kind);
            self.steps[*path].changes_kind() || above(path).any(gives_way)
        };
        let first: Vec<&Path> = due.iter().filter(is_in_the_way).collect();
        // No reference names an object that has yet to arrive.
        puts.sort_by_key(|path| {
            let is_object = path.as_bytes().windows(9).any(|part| part == b"/objects/");
            (!is(&self.steps[*path].wanted, Form::Folder)).then_some(!is_object)
        });
        let removals = removals.into_iter().rev().map(|path| (path, false));
        let order = first.into_iter().rev().map(|path| (path, false));
        let mut broken = BTreeSet::new();
        for (path, puts) in order.chain(puts.into_iter().map(|path| (path, true))).chain(removals) {
            let step = &self.steps[path];
            let ties = || step.files.iter().map(|file| (None, Some(file.0)));
            let unit = repository(path).map(|unit| (Some(unit), None));
            let ties: Vec<_> = ties().chain(unit).collect();
            let fate = match step.fate {
                Some(_) => continue,
                None if ties.iter().any(|tie| broken.contains(tie)) => Fate::Tied,
                None => self.make(path, puts, restoring).unwrap_or_else(|error| failed(&error)),
            };
            if fate != Fate::Done {
                broken.extend(ties);
            } else if !puts {
                self.seen.insert(path.clone(), None);
            }
            if fate != Fate::Done || puts || self.steps[path].wanted.is_none() {
                self.settle(path, Some(fate));
            }
        }
        let folders: BTreeSet<Path> = due.iter().filter_map(|path| above(path).next()).collect();
        for folder in folders {
            // One that cannot be opened cannot be synced either.
            match self.host.find(&folder).and_then(|found| found.object.sync(false)) {
                Err(error) if error.raw_os_error() == Some(libc::EIO) => return Err(error),
                _ => {}
            }
        }
        let outcome = |(path, step): (Path, Step)| Outcome {
            path,
            effect: Effect::between(step.expected.as_ref(), step.wanted.as_ref()),
            fate: step.fate.unwrap_or(Fate::Tied),
        };
        Ok(self.steps.into_iter().map(outcome).collect())
    }

    /// The folders above `path` have been judged.
    fn judge(&mut self, path: &Path) -> io::Result<Option<Fate>> {
        let (step, found) = (&self.steps[path], look(self.host, path)?);
        let now = found.as_ref().map(|found| State::of(&found.stat));
        let is_there = match (&step.wanted, &found) {
            (Some(wanted), Some(found)) if wanted.is_folder() && is_folder(found) => {
                found.stat.mode == wanted.mode || !is(&step.expected, Form::Folder)
            }
            (Some(wanted), Some(found)) => {
                now.is_some_and(|now| now.mode == wanted.mode) && self.has_bytes(step, found)?
            }
            (wanted, found) => wanted.is_none() && found.is_none(),
        };
        if is_there {
            return Ok(Some(Fate::Done));
        }
        let is_expected = match &found {
            None => (step.expected.is_none() || step.changes_kind()) && self.has_parent(path)?,
            Some(found) if is_folder(found) && !is(&step.wanted, Form::Folder) => {
                // A folder that stays for what else is in it does no harm, unless it is in the way.
                let goes = |(path, _): &(Path, _)| self.steps.contains_key(path);
                let may_stay = step.wanted.is_none() && repository(path).is_none();
                is(&step.expected, Form::Folder)
                    && (may_stay || children(&*found.object, path)?.iter().all(goes))
            }
            found => holds(step.expected.as_ref(), found.as_ref())?,
        };
        self.seen.insert(path.clone(), now);
        Ok((!is_expected).then_some(Fate::Conflict))
    }

    fn has_bytes(&self, step: &Step, found: &Found) -> io::Result<bool> {
        let now = State::of(&found.stat);
        match (&step.source, step.wanted) {
            (Some(source), Some(wanted)) if wanted.has_bytes() => {
                same_bytes(found, &self.store.find(source)?)
            }
            (_, Some(wanted)) if wanted.has_bytes() => Ok(wanted.identity == now.identity),
            (_, wanted) => Ok(is(&wanted, now.form)),
        }
    }

    fn has_parent(&self, path: &Path) -> io::Result<bool> {
        let Some(parent) = above(path).next() else { return Ok(false) };
        let comes = |step: &Step| step.fate.is_none() && is(&step.wanted, Form::Folder);
        Ok(self.steps.get(&parent).is_some_and(comes)
            || look(self.host, &parent)?.is_some_and(|found| is_folder(&found)))
    }

    /// Holds back what goes together with a step that cannot be made.
    fn tie(&mut self) {
        let mut groups: HashMap<Tie, Vec<Path>> = HashMap::new();
        let mut blocked = Vec::new();
        for (path, step) in &self.steps {
            step.ties(path).for_each(|tie| groups.entry(tie).or_default().push(path.clone()));
            match step.fate {
                None | Some(Fate::Done) => {}
                // What is left of a repository is better than nothing.
                Some(Fate::Lost) => blocked.extend(step.files.iter().copied().map(Tie::File)),
                Some(_) => blocked.extend(step.ties(path)),
            }
        }
        while let Some(tie) = blocked.pop() {
            for path in groups.remove(&tie).unwrap_or_default() {
                if let Some(step) = self.steps.get_mut(&path).filter(|step| step.fate.is_none()) {
                    step.fate = Some(Fate::Tied);
                    blocked.extend(step.files.iter().copied().map(Tie::File));
                }
            }
        }
    }

    fn settle(&mut self, path: &Path, fate: Option<Fate>) {
        self.steps.get_mut(path).into_iter().for_each(|step| step.fate.clone_from(&fate));
    }

    fn make(&self, path: &Path, puts: bool, restoring: bool) -> io::Result<Fate> {
        let (host, step, found) = (self.host, &self.steps[path], look(self.host, path)?);
        match (step.wanted.filter(|_| puts), &found) {
            (None, None) => {}
            // Another of its names was put back in place.
            (Some(wanted), Some(found)) if restoring && self.has_bytes(step, found)? => {
                set_mode(found, &wanted)?;
            }
            _ if !self.is_as_seen(path, found.as_ref()) => return Ok(Fate::Conflict),
            (None, Some(found)) => match insist(host, path, || host.remove(path, is_folder(found)))
            {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    return Ok(if step.wanted.is_some() { Fate::Conflict } else { Fate::Done });
                }
                removed => removed?,
            },
            (Some(wanted), Some(found)) if self.has_bytes(step, found)? => {
                set_mode(found, &wanted)?
            }
            (Some(wanted), None) if !wanted.has_bytes() => {
                insist(host, path, || host.make(path, blank(&wanted, None)?))?;
            }
            (Some(wanted), found) => {
                let source = step.source.as_ref().map(|at| self.store.find(at)).transpose()?;
                // A rename would part it from its other names, and a mounted file has no folder.
                let stays = |found: &&Found| {
                    restoring
                        && found.stat.form == Form::File
                        && (path.is_root()
                            || (found.stat.links > 1 && found.stat.identity == wanted.identity))
                };
                return match (source, found.as_ref().filter(stays)) {
                    (Some(source), Some(found)) => rewrite(found, &source, &wanted),
                    (source, _) => insist(host, path, || {
                        self.replace(path, &wanted, source.as_ref(), restoring)
                    }),
                };
            }
        }
        Ok(Fate::Done)
    }

    fn replace(
        &self,
        path: &Path,
        wanted: &State,
        source: Option<&Found>,
        restoring: bool,
    ) -> io::Result<Fate> {
        // The name is the same each time, so that a second try removes what the first left.
        let name = format!(".arc-{}.partial", &blake3::hash(path.as_bytes()).to_hex()[..16]);
        let draft = join(&above(path).next().ok_or(ErrorKind::InvalidInput)?, name.as_bytes())?;
        let _ = self.host.remove(&draft, false);
        let place = || {
            let made = match source.zip(self.steps[path].source.as_ref()) {
                None => self.host.make(&draft, blank(wanted, None)?)?,
                Some((source, at))
                    if restoring
                        && source.stat.identity == wanted.identity
                        && self.host.adopt(self.store, at, wanted.identity, &draft).is_ok() =>
                {
                    self.host.find(&draft)?
                }
                Some((source, _)) => {
                    let made = copy(source, self.host, &draft)?;
                    // The host's build tools must see an accepted file as new.
                    made.object.set_times(None, (!restoring).then_some(Moment::Now))?;
                    if wanted.form == Form::File {
                        made.object.sync(false)?;
                    }
                    made
                }
            };
            set_mode(&made, wanted)?;
            let found = look(self.host, path)?;
            if !self.is_as_seen(path, found.as_ref()) {
                return Ok(Fate::Conflict);
            }
            let how = if found.is_some() { Rename::Replace } else { Rename::Keep };
            match self.host.rename(&draft, path, how) {
                // Not every file system can refuse to replace.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    self.host.link(&draft, made.stat.identity, path)
                }
                moved => moved,
            }
            .map(|()| Fate::Done)
        };
        let fate = place();
        let _ = self.host.remove(&draft, false);
        fate
    }

    fn is_as_seen(&self, path: &Path, found: Option<&Found>) -> bool {
        match (self.seen.get(path).copied().flatten(), found) {
            (Some(seen), Some(found)) => seen.is_version(&State::of(&found.stat)),
            (seen, found) => seen.is_none() && found.is_none(),
        }
    }
}

impl Step {
    /// Whether a folder takes the place of something else, or the reverse.
    fn changes_kind(&self) -> bool {
        self.expected.zip(self.wanted).is_some_and(|(old, new)| old.is_folder() != new.is_folder())
    }

    fn ties(&self, path: &Path) -> impl Iterator<Item = Tie> {
        self.files.iter().copied().map(Tie::File).chain(repository(path).map(Tie::Repository))
    }
}

fn is(state: &Option<State>, form: Form) -> bool {
    state.is_some_and(|state| state.form == form)
}

fn set_mode(found: &Found, wanted: &State) -> io::Result<()> {
    let differs = State::of(&found.stat).mode != wanted.mode && wanted.form != Form::Symlink;
    if differs { found.object.set_mode(wanted.mode) } else { Ok(()) }
}

fn rewrite(found: &Found, source: &Found, wanted: &State) -> io::Result<Fate> {
    found.object.set_mode(wanted.mode | 0o600)?;
    found.object.edit(Edit::Resize(0))?;
    pour(source, &*found.object)?;
    found.object.set_times(None, Some(Moment::At(source.stat.modified)))?;
    found.object.set_mode(wanted.mode)?;
    found.object.sync(false).map(|()| Fate::Done)
}

fn failed(error: &io::Error) -> Fate {
    Fate::Failed(error.to_string())
}

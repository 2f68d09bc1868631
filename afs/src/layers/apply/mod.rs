//! Putting changes into a host folder, for `accept` and for `undo`.
//!
//! Every path is judged before any is changed, and again just before its own change. A file
//! arrives whole, by a rename, and is durable before its caller lets go of the only other copy. A
//! path that is already as wanted counts as done, so what was interrupted can be run again.

mod carry;

use std::collections::{BTreeMap, HashMap};
use std::io;

use super::state::{holds, same_bytes};
use super::trees::{above, children, is_folder, look};
use super::{Effect, State, index};
use crate::provider::{Form, Found, Identity};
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
            Some(found) => {
                let staged = step.expected.and_then(|state| state.staged);
                let staged = staged.filter(|_| index::is_index(path));
                holds(step.expected.as_ref(), Some(found))?
                    || (staged.is_some() && staged == index::staged(found))
            }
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

fn failed(error: &io::Error) -> Fate {
    Fate::Failed(error.to_string())
}

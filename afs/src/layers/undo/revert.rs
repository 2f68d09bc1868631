//! Putting back what a [`Record`] has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::record::{Line, Record, Trace, blob};
use crate::layers::apply::{Plan, Step};
use crate::layers::trees::{all_above, clear, join, look, walk};
use crate::layers::{Fate, Outcome, State, repository};
use crate::provider::{Form, Identity};
use crate::{Folder, Path};

impl Record {
    /// How many paths the run changed that have not been put back.
    pub fn changes(&self) -> usize {
        self.paths.values().filter(|trace| self.is_changed(trace)).count()
    }

    /// Puts back all that it can in `host`. The rest stays on record.
    pub fn undo(&mut self, host: &Folder) -> io::Result<Vec<Outcome>> {
        let mut steps = self.steps();
        let borrowed = self.gather(host, &mut steps)?;
        spare_objects(host, &mut steps, self)?;
        let outcomes = Plan::new(host, &self.kept, steps).carry_out(true)?;
        let open = outcomes.iter().filter(|outcome| outcome.fate != Fate::Done);
        let open: HashSet<&Path> = open.map(|outcome| &outcome.path).collect();
        // A folder that stays for what is still in it goes once that has.
        let holding = all_above(open.iter().copied());
        let is_over = |(path, trace): &(&Path, &Trace)| {
            !open.contains(path) && (trace.was.is_some() || !holding.contains(*path))
        };
        let over: Vec<Path> =
            self.paths.iter().filter(is_over).map(|(path, _)| path.clone()).collect();
        over.into_iter().try_for_each(|path| self.add(Line::Undone(path)))?;
        let mut needed: HashSet<Identity> =
            self.paths.values().filter_map(|trace| Some(trace.was?.identity)).collect();
        for (file, actual, path) in borrowed {
            if look(host, &path)?.is_some_and(|found| found.stat.identity == actual) {
                needed.remove(&file);
            }
        }
        for (file, _) in self.saved.extract_if(|file, _| !needed.contains(file)) {
            clear(&self.kept, &blob(file)?)?;
        }
        Ok(outcomes)
    }

    fn is_changed(&self, trace: &Trace) -> bool {
        match (trace.was, self.now(trace)) {
            (Some(was), Some(now)) if was.is_folder() && now.is_folder() => was.mode != now.mode,
            (Some(was), Some(now)) => {
                let file = was.identity;
                (file, was.mode) != (now.identity, now.mode)
                    || self.saved.contains_key(&file)
                    || self.lost.contains(&file)
            }
            (was, now) => was.is_some() || now.is_some(),
        }
    }

    fn now(&self, trace: &Trace) -> Option<State> {
        self.left.get(&trace.is?).copied()
    }

    fn steps(&self) -> BTreeMap<Path, Step> {
        let step = |(path, trace): (&Path, &Trace)| {
            let (expected, wanted) = (self.now(trace), trace.was);
            let files = [expected, wanted].into_iter().flatten().filter(|state| !state.is_folder());
            let is_shared = expected.is_some_and(|now| {
                !now.is_folder() && (trace.is_shared || self.shared.contains(&now.identity))
            });
            let fate = if wanted
                .is_some_and(|was| was.form.is_device() || self.lost.contains(&was.identity))
            {
                Some(Fate::Lost)
            } else {
                is_shared.then_some(Fate::Conflict)
            };
            let files = files.map(|state| state.identity).collect();
            (path.clone(), Step { expected, wanted, source: None, files, fate })
        };
        self.paths.iter().filter(|(_, trace)| self.is_changed(trace)).map(step).collect()
    }

    /// Finds each step's bytes. Those of a file that was only moved are borrowed, and it
    /// returns for which file, from which, and where that is.
    fn gather(
        &mut self,
        host: &Folder,
        steps: &mut BTreeMap<Path, Step>,
    ) -> io::Result<Vec<(Identity, Identity, Path)>> {
        let named = self.paths.iter().filter_map(|(path, trace)| Some((trace.is?, path.clone())));
        let (places, mut borrowed): (HashMap<Identity, Path>, _) = (named.collect(), Vec::new());
        for step in steps.values_mut().filter(|step| step.fate.is_none()) {
            let Some(State { identity: file, .. }) = step.wanted.filter(State::has_bytes) else {
                continue;
            };
            if !self.saved.contains_key(&file) {
                if step.expected.is_some_and(|now| now.identity == file) {
                    continue;
                }
                // Undoing a later run may have put a copy in its place, which the plan will judge.
                let place = places.get(&file);
                let found = place.map(|path| look(host, path)).transpose()?.flatten();
                let (Some(path), Some(mut found)) =
                    (place, found.filter(|found| State::of(&found.stat).has_bytes()))
                else {
                    step.fate = Some(Fate::Conflict);
                    continue;
                };
                let actual = std::mem::replace(&mut found.stat.identity, file);
                self.keep(host, path, &found, actual == file)?;
                borrowed.push((file, actual, path.clone()));
            }
            step.source = Some(blob(file)?);
        }
        Ok(borrowed)
    }
}

/// Leaves in place the objects that the run added to a repository, if a reference that it did not
/// write is newer than they are: that may lead to them.
fn spare_objects(
    host: &Folder,
    steps: &mut BTreeMap<Path, Step>,
    record: &Record,
) -> io::Result<()> {
    let units: HashSet<Path> = steps.keys().filter_map(repository).collect();
    for unit in units {
        let objects = join(&unit, b"objects")?;
        let is_added = |path: &Path, step: &Step| path.is_within(&objects) && step.wanted.is_none();
        let added = steps.iter().filter(|(path, step)| is_added(path, step));
        let times = added.filter_map(|(path, _)| Some(look(host, path).ok()??.stat.modified));
        let Some(oldest) = times.min().filter(|_| !steps.contains_key(&objects)) else { continue };
        let mut is_used = false;
        for name in ["refs", "packed-refs", "HEAD", "index", "worktrees"] {
            is_used |= walk(host, &join(&unit, name.as_bytes())?)?.iter().any(|(path, stat)| {
                stat.form == Form::File
                    && stat.modified > oldest
                    && !record.paths.contains_key(path)
            });
        }
        steps.retain(|path, step| !(is_used && is_added(path, step)));
    }
    Ok(())
}

//! What the owner does with a stage: look at its changes, accept them, or discard them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::stage::{Line, Mark, Stage, Turn};
use crate::layers::apply::{Plan, Step};
use crate::layers::state::holds;
use crate::layers::trees::{all_above, blank, clear, insist, is_folder, look};
use crate::layers::{Effect, Fate, Outcome, State, repository};
use crate::provider::{Form, Found};
use crate::{Path, Provider};

/// One path that accepting would change.
#[derive(Debug, Clone)]
pub struct Difference {
    /// Where it is in its folder.
    pub path: Path,
    /// What was done to it.
    pub effect: Effect,
    /// What the host has now.
    pub old: Option<State>,
    /// What is staged.
    pub new: Option<State>,
    /// Whether the host's has changed too.
    pub conflict: bool,
}

/// One of the two versions of a path.
#[derive(Debug, Clone, Copy)]
pub enum Side {
    /// The host's.
    Old,
    /// The staged one.
    New,
}

impl Stage {
    /// The changes at and beneath `tops`, in the order of their paths.
    pub fn differences(&self, tops: &[Path]) -> io::Result<Vec<Difference>> {
        let turn = self.turn()?;
        let plan = Plan::new(&self.host, &self.upper, turn.steps(&turn.beneath(tops))?);
        let open = plan.steps().iter().filter(|(_, step)| step.fate != Some(Fate::Done));
        let difference = |(path, step): (&Path, &Step)| Difference {
            path: path.clone(),
            effect: Effect::between(step.expected.as_ref(), step.wanted.as_ref()),
            old: self.host.find(path).ok().map(|found| State::of(&found.stat)),
            new: step.wanted,
            conflict: step.fate == Some(Fate::Conflict),
        };
        Ok(open.map(difference).collect())
    }

    /// Up to `limit` bytes of a file, or a link's target.
    pub fn bytes(&self, side: Side, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let found = match side {
            Side::Old => self.host.find(path)?,
            Side::New => self.upper.find(path)?,
        };
        match found.stat.form {
            Form::Symlink => found.object.target(),
            _ => found.object.read(0, limit.min(found.stat.size.try_into().unwrap_or(limit))),
        }
    }

    /// Makes the changes at and beneath `tops` on the host. Those that it cannot make stay staged.
    pub fn accept(&self, tops: &[Path]) -> io::Result<Vec<Outcome>> {
        let mut turn = self.turn()?;
        let mut chosen = turn.beneath(&whole(tops));
        let mut steps = turn.steps(&chosen)?;
        // What arrives needs the new folders above it.
        let arriving = steps.iter().filter(|(_, step)| step.wanted.is_some());
        let folders = all_above(arriving.map(|(path, _)| path));
        let mut needed = turn.steps(&folders)?;
        needed.retain(|_, step| !step.expected.is_some_and(|base| base.is_folder()));
        chosen.extend(needed.keys().cloned());
        steps.append(&mut needed);
        let outcomes = Plan::new(&self.host, &self.upper, steps).carry_out(false)?;
        for Outcome { path, .. } in outcomes.iter().filter(|one| one.fate != Fate::Done) {
            chosen.remove(path);
        }
        for path in chosen.iter().rev() {
            if !turn.has_marks_beneath(path) {
                turn.release(path)?;
            } else if let Some(made) = look(&self.host, path)?.filter(is_folder)
                && let Some(staged) = look(&self.upper, path)?.filter(is_folder)
                && !turn.books.marks[path]
                    .base
                    .is_some_and(|base| base.is_folder() && base.mode == staged.stat.mode)
            {
                let base = Some(State::of(&made.stat));
                let mark = Mark { base, copy: Some(staged.stat.identity) };
                turn.add(Line::Mark(path.clone(), mark))?;
            }
        }
        turn.finish(&chosen).map(|()| outcomes)
    }

    /// Drops the changes at and beneath `tops`, so that the host's files show there again.
    pub fn discard(&self, tops: &[Path]) -> io::Result<Vec<Outcome>> {
        let mut turn = self.turn()?;
        let chosen = turn.beneath(&whole(tops));
        let mut steps = turn.steps(&chosen)?;
        // The host's file shows only if the folders above it do.
        let returning = steps.iter().filter(|(_, step)| step.expected.is_some());
        let folders = all_above(returning.map(|(path, _)| path));
        for (path, step) in turn.steps(&(&folders - &chosen))? {
            let is_gone = !step.wanted.is_some_and(|staged| staged.is_folder());
            if let Some(base) = step.expected.filter(|base| base.is_folder() && is_gone) {
                clear(&self.upper, &path)?;
                insist(&self.upper, &path, || self.upper.make(&path, blank(&base, None)?))?;
                steps.insert(path, step);
            }
        }
        chosen.iter().rev().try_for_each(|path| turn.release(path))?;
        turn.finish(&chosen)?;
        let outcome = |(path, step): (Path, Step)| Outcome {
            path,
            effect: Effect::between(step.expected.as_ref(), step.wanted.as_ref()),
            fate: Fate::Done,
        };
        Ok(steps.into_iter().map(outcome).collect())
    }
}

impl Turn<'_> {
    /// Drops the copies that differ in nothing, which would hide the host's later edits. Nobody
    /// else has the stage open.
    pub(super) fn tidy(&mut self) -> io::Result<()> {
        let all = self.books.marks.keys().cloned().collect();
        self.release_idle(&all)?;
        self.sweep(&all)?;
        if self.books.marks.is_empty() { self.books.journal.empty() } else { Ok(()) }
    }

    fn beneath(&self, tops: &[Path]) -> BTreeSet<Path> {
        let is_chosen = |path: &&Path| tops.iter().any(|top| path.is_within(top));
        self.books.marks.keys().filter(is_chosen).cloned().collect()
    }

    /// The changes among `paths`.
    fn steps(&self, paths: &BTreeSet<Path>) -> io::Result<BTreeMap<Path, Step>> {
        let steps = paths.iter().filter(|path| !self.is_idle(path)).map(|path| {
            let step = Step {
                expected: self.books.marks.get(path).and_then(|mark| mark.base),
                wanted: look(&self.stage.upper, path)?.map(|found| State::of(&found.stat)),
                source: Some(path.clone()),
                files: Vec::new(),
                fate: None,
            };
            Ok((path.clone(), step))
        });
        steps.collect()
    }

    /// Whether a path is sure to show what the host had. A time does not say so: the agent sets it.
    fn is_idle(&self, path: &Path) -> bool {
        let Some(Mark { base, .. }) = self.books.marks.get(path) else { return true };
        base.is_none_or(|base| base.content.is_some() || !base.has_bytes())
            && look(&self.stage.upper, path)
                .and_then(|staged| holds(base.as_ref(), staged.as_ref()))
                .unwrap_or(false)
    }

    fn release(&mut self, path: &Path) -> io::Result<()> {
        let staged = look(&self.stage.upper, path).ok().flatten();
        self.add(Line::Unmark(path.clone()))?;
        if let Some(staged) = staged.filter(|staged| staged.stat.links == 1 || is_folder(staged)) {
            self.add(Line::Forget(staged.stat.identity))?;
        }
        Ok(())
    }

    /// Releases those of `paths` that differ in nothing, but for a file that has other names.
    fn release_idle(&mut self, paths: &BTreeSet<Path>) -> io::Result<()> {
        let is_linked = |found: Found| found.stat.links > 1 && !is_folder(&found);
        for path in paths.iter().rev() {
            if self.is_marked(path)
                && !self.has_marks_beneath(path)
                && self.is_idle(path)
                && !self.stage.upper.find(path).is_ok_and(is_linked)
            {
                self.release(path)?;
            }
        }
        Ok(())
    }

    /// Removes the copies of those `paths` that were released, once a power cut cannot bring their
    /// marks back: a mark with no copy is a deletion.
    fn sweep(&self, paths: &BTreeSet<Path>) -> io::Result<()> {
        let mut released = paths.iter().filter(|path| !self.is_marked(path)).peekable();
        released.peek().map(|_| self.books.journal.sync()).transpose()?;
        released.try_for_each(|path| clear(&self.stage.upper, path))
    }

    /// Ends a decision on `chosen`.
    fn finish(&mut self, chosen: &BTreeSet<Path>) -> io::Result<()> {
        let folders = all_above(chosen);
        self.release_idle(&folders)?;
        self.sweep(&(chosen | &folders))
    }
}

/// A part of a repository stands for all of it.
fn whole(tops: &[Path]) -> Vec<Path> {
    tops.iter().map(|top| repository(top).unwrap_or_else(|| top.clone())).collect()
}

//! Carrying out a plan.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};

use super::{Fate, Outcome, Plan, Step, Tie, failed, is};
use crate::layers::trees::{above, blank, copy, insist, is_folder, join, look, pour};
use crate::layers::{Effect, State};
use crate::provider::{Edit, Form, Found, Moment, Rename};
use crate::{Path, Provider};

impl Plan<'_> {
    /// Makes the steps. With `restoring`, the store's files are the host's own former ones.
    pub(in crate::layers) fn carry_out(mut self, restoring: bool) -> io::Result<Vec<Outcome>> {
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
        let mut broken = HashSet::new();
        for (path, puts) in order.chain(puts.into_iter().map(|path| (path, true))).chain(removals) {
            let step = &self.steps[path];
            let ties: Vec<Tie> = step.ties(path).collect();
            let fate = match step.fate {
                Some(_) => continue,
                None if ties.iter().any(|tie| broken.contains(tie)) => Fate::Tied,
                None => self.make(path, puts, restoring).unwrap_or_else(|error| failed(&error)),
            };
            if fate != Fate::Done {
                broken.extend(ties);
            } else if !puts {
                self.seen.insert(path.clone(), None);
            } else if restoring {
                self.see_again(path);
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

    /// A file that was put back in place has changed by its other names too.
    fn see_again(&mut self, path: &Path) {
        let is_shared = |found: &Found| found.stat.links > 1 && !is_folder(found);
        let Some(Found { stat, .. }) = self.host.find(path).ok().filter(is_shared) else { return };
        if self.seen.get(path).copied().flatten().is_some_and(|old| old.identity == stat.identity) {
            let others = self.seen.values_mut().flatten();
            others
                .filter(|seen| seen.identity == stat.identity)
                .for_each(|seen| *seen = State::of(&stat));
        }
    }

    fn is_as_seen(&self, path: &Path, found: Option<&Found>) -> bool {
        match (self.seen.get(path).copied().flatten(), found) {
            (Some(seen), Some(found)) => seen.is_version(&State::of(&found.stat)),
            (seen, found) => seen.is_none() && found.is_none(),
        }
    }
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

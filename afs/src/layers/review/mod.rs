//! A host folder whose changes wait in a [`Stage`].

mod decide;
mod node;
mod stage;

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

pub use self::decide::{Difference, Side};
pub use self::stage::Stage;
use self::stage::{Seen, Turn};
use super::Filter;
use super::trees::{above, clear, is_folder, rebase};
use crate::provider::{Form, Found, Identity, New, Rename, Space};
use crate::{Path, Provider};

/// Shows a host folder with its staged changes, and stages more. It never changes the host.
pub struct Review {
    stage: Arc<Stage>,
    shows: Filter,
}

impl Review {
    /// A folder that is moved leaves behind those of the host's files that `shows` refuses.
    pub fn new(stage: Stage, shows: Filter) -> Self {
        Self { stage: Arc::new(stage), shows }
    }

    /// Stages `top` and all that is beneath it, and returns their paths, each folder first.
    fn take_tree(&self, turn: &mut Turn<'_>, top: &Path) -> io::Result<Vec<Path>> {
        let (mut all, mut next) = (vec![top.clone()], 0);
        while let Some(path) = all.get(next).cloned() {
            let seen = turn.find(&path)?;
            if is_folder(&turn.take(&path, seen, true)?) {
                let moves = |(path, form): &(Path, Form)| {
                    turn.is_marked(path) || (self.shows)(path, *form == Form::Folder)
                };
                all.extend(turn.children(&path)?.into_iter().filter(moves).map(|(path, _)| path));
            }
            next += 1;
        }
        Ok(all)
    }
}

impl Provider for Review {
    fn find(&self, path: &Path) -> io::Result<Found> {
        let turn = self.stage.turn()?;
        turn.find(path).map(|seen| node::found(&self.stage, path, seen))
    }

    fn make(&self, path: &Path, new: New<'_>) -> io::Result<Found> {
        let mut turn = self.stage.turn()?;
        claim(&mut turn, path)?;
        let made = self.stage.upper.make(path, new);
        turn.drop_vain(path)?;
        made.map(|found| node::found(&self.stage, path, turn.staged(found)))
    }

    fn link(&self, from: &Path, identity: Identity, to: &Path) -> io::Result<()> {
        let mut turn = self.stage.turn()?;
        let seen = turn.find(from)?;
        if seen.identity != identity {
            return Err(Errno::STALE.into());
        } else if is_folder(&seen.found) {
            return Err(Errno::PERM.into());
        }
        let staged = turn.take(from, seen, true)?;
        claim(&mut turn, to)?;
        let linked = self.stage.upper.link(from, staged.stat.identity, to);
        turn.drop_vain(to).and(linked)
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let mut turn = self.stage.turn()?;
        let (moved, other) = (turn.find(from)?, turn.look(to)?);
        check_parent(&turn, to)?;
        match (&other, how) {
            (Some(_), Rename::Keep) => return Err(Errno::EXIST.into()),
            (None, Rename::Exchange) => return Err(Errno::NOENT.into()),
            (Some(other), _) if other.identity == moved.identity => return Ok(()),
            _ if to.is_within(from) => return Err(Errno::INVAL.into()),
            (Some(other), Rename::Replace) => {
                check_removable(&turn, to, other, is_folder(&moved.found))?;
            }
            _ if from.is_within(to) => return Err(Errno::INVAL.into()),
            _ => {}
        }
        let going = self.take_tree(&mut turn, from)?;
        let coming = other.is_some().then(|| self.take_tree(&mut turn, to)).transpose()?;
        let coming = coming.filter(|_| how == Rename::Exchange).unwrap_or_default();
        let replaced = turn.look(to)?.filter(|_| how == Rename::Replace);
        let there = going.iter().map(|path| rebase(path, from, to));
        let back = coming.iter().map(|path| rebase(path, to, from));
        let arriving = turn.fit(there.chain(back))?;
        let marked = arriving.iter().try_for_each(|path| turn.mark_new(path));
        let outcome = marked.and_then(|()| self.stage.upper.rename(from, to, how));
        if let Some(replaced) = replaced.filter(|_| outcome.is_ok()) {
            turn.note_removal(&replaced)?;
        }
        let left = if outcome.is_ok() { [going, coming].concat() } else { arriving };
        left.iter().rev().try_for_each(|path| turn.drop_vain(path)).and(outcome)
    }

    fn remove(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        let mut turn = self.stage.turn()?;
        let seen = turn.find(path)?;
        check_removable(&turn, path, &seen, is_folder)?;
        if seen.is_staged {
            clear(&self.stage.upper, path)?;
        } else {
            turn.mark_gone(path, &seen.found)?;
        }
        turn.note_removal(&seen)?;
        turn.drop_vain(path)
    }

    fn space(&self) -> io::Result<Space> {
        self.stage.upper.space()
    }
}

/// Makes a free name the stage's.
fn claim(turn: &mut Turn<'_>, path: &Path) -> io::Result<()> {
    check_parent(turn, path)?;
    if turn.look(path)?.is_some() { Err(Errno::EXIST.into()) } else { turn.mark_new(path) }
}

fn check_parent(turn: &Turn<'_>, path: &Path) -> io::Result<()> {
    let parent = turn.find(&above(path).next().ok_or(Errno::BUSY)?)?;
    if is_folder(&parent.found) { Ok(()) } else { Err(Errno::NOTDIR.into()) }
}

fn check_removable(turn: &Turn<'_>, path: &Path, seen: &Seen, as_folder: bool) -> io::Result<()> {
    let errno = match (is_folder(&seen.found), as_folder) {
        _ if path.is_root() => Errno::BUSY,
        (true, false) => Errno::ISDIR,
        (false, true) => Errno::NOTDIR,
        (true, true) if !turn.children(path)?.is_empty() => Errno::NOTEMPTY,
        _ => return Ok(()),
    };
    Err(errno.into())
}

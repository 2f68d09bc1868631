//! Finding, walking, copying and removing, in any provider.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;

use rustix::io::Errno;

use super::State;
use crate::provider::{Edit, Form, Found, Moment, New, Object, Stat};
use crate::{Path, Provider};

/// How many bytes are read at a time.
pub(super) const STEP: usize = 128 << 10;

/// The most paths, by [`weight`], that one rename may carry, or that one run may change.
pub const MAX_PATHS: usize = if cfg!(test) { 1_000 } else { 500_000 };

/// How many paths this one counts as, since each is held in memory whole.
pub(super) fn weight(path: &Path) -> usize {
    1 + path.as_bytes().len() / 256
}

/// What is at `path`, if anything is.
pub(super) fn look(provider: &dyn Provider, path: &Path) -> io::Result<Option<Found>> {
    match provider.find(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

pub(super) fn is_folder(found: &Found) -> bool {
    found.stat.form == Form::Folder
}

pub(super) fn join(folder: &Path, name: &[u8]) -> io::Result<Path> {
    folder.join(name).map_err(|_| Errno::NAMETOOLONG.into())
}

pub(super) fn rebase(path: &Path, from: &Path, to: &Path) -> io::Result<Path> {
    path.rebase(from, to).ok_or_else(|| Errno::NAMETOOLONG.into())
}

/// The folders above `path`, nearest first.
pub(super) fn above(path: &Path) -> impl Iterator<Item = Path> + use<> {
    let parent = |path: &Path| path.split().map(|(parent, _)| parent);
    std::iter::successors(parent(path), parent)
}

/// The folders above any of `paths`. None is made twice, however deep they are.
pub(super) fn all_above<'a>(paths: impl IntoIterator<Item = &'a Path>) -> BTreeSet<Path> {
    let mut all = BTreeSet::new();
    for path in paths {
        above(path).all(|folder| all.insert(folder));
    }
    all
}

pub(super) fn children(folder: &dyn Object, path: &Path) -> io::Result<Vec<(Path, Stat)>> {
    let mut all = Vec::new();
    each_child(folder, path, |path, stat| {
        all.push((path, stat));
        Ok(())
    })?;
    Ok(all)
}

/// Lists the `folder` at `path`, until `visit` fails.
fn each_child(
    folder: &dyn Object,
    path: &Path,
    mut visit: impl FnMut(Path, Stat) -> io::Result<()>,
) -> io::Result<()> {
    let mut outcome = Ok(());
    folder.list(0, &mut |entry| {
        outcome = join(path, entry.name).and_then(|path| visit(path, entry.stat));
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    outcome
}

/// `top` and all beneath it, each folder before what it holds.
pub(super) fn walk(provider: &dyn Provider, top: &Path) -> io::Result<Vec<(Path, Stat)>> {
    let mut all = Vec::from_iter(look(provider, top)?.map(|found| (top.clone(), found.stat)));
    let (mut next, mut total) = (0, weight(top));
    while let Some((path, stat)) = all.get(next).cloned() {
        if stat.form == Form::Folder {
            each_child(&*provider.find(&path)?.object, &path, |path, stat| {
                total += weight(&path);
                all.push((path, stat));
                if total > MAX_PATHS { Err(Errno::XDEV.into()) } else { Ok(()) }
            })?;
        }
        next += 1;
    }
    Ok(all)
}

/// Makes a copy of a file or a link, or an empty one of anything else, with its mode and times.
pub(super) fn copy(from: &Found, into: &dyn Provider, path: &Path) -> io::Result<Found> {
    let (object, state) = (&from.object, State::of(&from.stat));
    let target = (state.form == Form::Symlink).then(|| object.target()).transpose()?;
    let made = into.make(path, blank(&state, target.as_deref())?)?;
    let fill = || {
        if state.form == Form::File {
            pour(from, &*made.object)?;
        }
        let Stat { accessed, modified, .. } = from.stat;
        made.object.set_times(Some(Moment::At(accessed)), Some(Moment::At(modified)))?;
        made.object.stat()
    };
    let stat = fill().inspect_err(|_| drop(into.remove(path, state.is_folder())))?;
    Ok(Found { stat, ..made })
}

/// What to make for something like `state`.
pub(super) fn blank<'a>(state: &State, target: Option<&'a [u8]>) -> io::Result<New<'a>> {
    Ok(match (state.form, target) {
        (Form::File, _) => New::File(state.mode),
        (Form::Folder, _) => New::Folder(state.mode),
        (Form::Pipe, _) => New::Pipe(state.mode),
        (Form::Socket, _) => New::Socket(state.mode),
        (Form::Symlink, Some(target)) => New::Symlink(target),
        _ => return Err(Errno::PERM.into()),
    })
}

/// Fills an empty file. Zeros become holes.
pub(super) fn pour(from: &Found, into: &dyn Object) -> io::Result<()> {
    static ZEROS: [u8; STEP] = [0; STEP];
    for offset in (0..from.stat.size).step_by(STEP) {
        let bytes = from.object.read(offset, STEP)?;
        if !ZEROS.starts_with(&bytes) {
            into.edit(Edit::Write(offset, &bytes))?;
        }
    }
    into.edit(Edit::Resize(from.stat.size))
}

/// Changes the name `path`, even if the mode of its folder forbids that.
pub(super) fn insist<T>(
    provider: &dyn Provider,
    path: &Path,
    act: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let refusal = match act() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => error,
        outcome => return outcome,
    };
    let folder = above(path).next().and_then(|parent| provider.find(&parent).ok());
    let Some(Found { object, stat }) = folder.filter(|found| found.stat.mode & 0o700 != 0o700)
    else {
        return Err(refusal);
    };
    object.set_mode(stat.mode | 0o700)?;
    let outcome = act();
    object.set_mode(stat.mode).and(outcome)
}

/// Removes whatever is at `top` in a folder of arc's own, whatever the modes.
pub(super) fn clear(provider: &dyn Provider, top: &Path) -> io::Result<()> {
    let mut all = vec![top.clone()];
    while let Some(path) = all.last().cloned() {
        if let Some(found) = look(provider, &path)? {
            if is_folder(&found) {
                found.object.set_mode(0o700)?;
                let inside = children(&*found.object, &path)?;
                if !inside.is_empty() {
                    all.extend(inside.into_iter().map(|(path, _)| path));
                    continue;
                }
            }
            if !path.is_root() {
                insist(provider, &path, || provider.remove(&path, is_folder(&found)))?;
            }
        }
        all.pop();
    }
    Ok(())
}

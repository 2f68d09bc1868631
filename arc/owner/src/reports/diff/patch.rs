//! Staged changes as a patch that `git apply` takes. What a patch cannot say is on a `#` line.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use arc_afs::Path;
use arc_afs::layers::{Difference, Place, Side, Stage, State, repository};
use arc_afs::provider::Form;
use arc_aos::{Context, Result};
use similar::{Algorithm, DiffTag};

use super::spell;
use crate::words::count;

/// The largest file whose lines are compared.
const MAX_TEXT: usize = 16 << 20;
/// How long the shortest patch for a file is sought. After that, a longer one does.
const EFFORT: Duration = Duration::from_secs(1);
const CONTEXT: usize = 3;

/// What a line of a patch is.
#[derive(Clone, Copy)]
pub enum Part {
    /// What a patch cannot say.
    Note,
    /// The names and modes of a file.
    Heading,
    /// The place of a hunk.
    Hunk,
    /// A line that stays.
    Context,
    /// One that goes.
    Removed,
    /// One that comes.
    Added,
}

#[derive(Default)]
struct Patch(Vec<(Part, Vec<u8>)>);

/// One side of a file's or a link's change.
struct Version {
    mode: &'static str,
    bytes: Vec<u8>,
}

/// Hands `write` the lines for `all`, which are the changes under `tops`, a file at a time.
pub fn patch(
    place: &Place,
    stage: &Stage,
    all: &[Difference],
    tops: &[Path],
    mut write: impl FnMut(Vec<(Part, Vec<u8>)>) -> Result<()>,
) -> Result<()> {
    // No patch may touch a repository's own files, so they are shown only if asked for.
    let is_shown = |path: &Path| {
        repository(path).is_none() || tops.iter().any(|top| repository(top) == repository(path))
    };
    let (mut patch, mut units) = (Patch::default(), BTreeMap::<Path, [usize; 2]>::new());
    let (shown, counted): (Vec<_>, Vec<_>) = all.iter().partition(|one| is_shown(&one.path));
    if !all.is_empty() {
        patch.note(format!("{} is {}", quote("", &place.mount, 0), quote("", &place.source, 0)));
    }
    for (unit, one) in counted.iter().filter_map(|one| Some((repository(&one.path)?, one))) {
        let [changes, conflicts] = units.entry(unit).or_default();
        (*changes, *conflicts) = (*changes + 1, *conflicts + usize::from(one.conflict));
    }
    for (unit, [changes, conflicts]) in units {
        let (unit, changes) = (quote("", &unit, 1), count(changes, "change"));
        patch.note(format!("{unit}: {changes} and {}, as one unit", count(conflicts, "conflict")));
    }
    for one in shown {
        patch.change(stage, one).cannot("compare", spell(&one.path))?;
        write(std::mem::take(&mut patch.0))?;
    }
    write(patch.0)
}

/// The bytes of these lines.
pub fn joined(lines: Vec<(Part, Vec<u8>)>) -> Vec<u8> {
    lines.into_iter().flat_map(|(_, line)| line.into_iter().chain(*b"\n")).collect()
}

pub(super) fn noun(form: Form) -> &'static str {
    match form {
        Form::File => "file",
        Form::Folder => "folder",
        Form::Symlink => "symlink",
        _ => "special",
    }
}

impl Patch {
    fn change(&mut self, stage: &Stage, difference: &Difference) -> io::Result<()> {
        let Difference { path, old, new, conflict, .. } = difference;
        let name = quote("", path, 1);
        if *conflict {
            self.note(format!(
                "conflict: {name} has changed on the host too, and will not be accepted"
            ));
        }
        let is_other = |state: &&State| !matches!(state.form, Form::File | Form::Symlink);
        let kept = old.zip(*new).filter(|(old, new)| old.form == new.form);
        for (state, verb) in [(old, "deleted"), (new, "new")].into_iter().filter(|_| kept.is_none())
        {
            if let Some(state) = state.as_ref().filter(is_other) {
                self.note(format!("{verb} {} {name}", noun(state.form)));
            }
        }
        // Git knows only whether a file is executable.
        let is_usual = |mode| matches!(mode, 0o644 | 0o664 | 0o755 | 0o775);
        match (kept, new.filter(|new| new.form != Form::Symlink)) {
            (Some((old, new)), _) if old.mode != new.mode => {
                self.note(format!("mode of {name}: {:04o} -> {:04o}", old.mode, new.mode));
            }
            (None, Some(new)) if !is_usual(new.mode) => {
                self.note(format!("mode of {name}: {:04o}", new.mode))
            }
            _ => {}
        }
        let version = |side, state: &Option<State>| {
            let read = |state: &State| {
                let mode = match state.form {
                    Form::Symlink => "120000",
                    _ if state.mode & 0o100 != 0 => "100755",
                    _ => "100644",
                };
                stage.bytes(side, path, MAX_TEXT + 1).map(|bytes| Version { mode, bytes })
            };
            state.as_ref().filter(|state| !is_other(state)).map(read).transpose()
        };
        let (old, new) =
            match version(Side::Old, old).and_then(|old| Ok((old, version(Side::New, new)?))) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.note(format!("{name} is not shown, since its mode forbids reading it"));
                    return Ok(());
                }
                versions => versions?,
            };
        if kept.is_some() {
            self.file(path, old.as_ref(), new.as_ref());
        } else {
            self.file(path, old.as_ref(), None);
            self.file(path, None, new.as_ref());
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, old: Option<&Version>, new: Option<&Version>) {
        let (a, b) = (quote("a/", path, 1), quote("b/", path, 1));
        let label = |side: Option<&Version>, name: &str| {
            side.map_or("/dev/null".into(), |_| name.to_owned())
        };
        let (from, to) = (label(old, &a), label(new, &b));
        let [before, after] = [old, new].map(|side| side.map_or(&[][..], |side| &side.bytes));
        let is_large = before.len().max(after.len()) > MAX_TEXT;
        if is_large || (before != after && (before.contains(&0) || after.contains(&0))) {
            return self.note(format!(
                "{} files {from} and {to} differ",
                if is_large { "Large" } else { "Binary" }
            ));
        }
        let modes = match (old.map(|old| old.mode), new.map(|new| new.mode)) {
            (None, Some(mode)) => vec![format!("new file mode {mode}")],
            (Some(mode), None) => vec![format!("deleted file mode {mode}")],
            (Some(old), Some(new)) if old != new => {
                vec![format!("old mode {old}"), format!("new mode {new}")]
            }
            _ if before == after => return,
            _ => Vec::new(),
        };
        // A tab tells where a name with a space ends.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        let names = [format!("--- {from}{}", end(&from)), format!("+++ {to}{}", end(&to))];
        let heading = [format!("diff --git {a} {b}")].into_iter().chain(modes);
        for line in heading.chain(names.into_iter().filter(|_| before != after)) {
            self.0.push((Part::Heading, line.into()));
        }
        self.hunks(before, after);
    }

    fn hunks(&mut self, before: &[u8], after: &[u8]) {
        let [old, new] = [before, after]
            .map(|bytes| Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n')));
        let deadline = Some(Instant::now() + EFFORT);
        let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        // Lines are counted here, since an edit's place on the side that it skips is not reliable.
        let mut added = 0isize;
        for group in similar::group_diff_ops(edits, CONTEXT) {
            let start = group.iter().map(|edit| edit.old_range().start).min().unwrap_or(0);
            let olds: usize = group.iter().map(|edit| edit.old_range().len()).sum();
            let news: usize = group.iter().map(|edit| edit.new_range().len()).sum();
            let span = |start: usize, length: usize| {
                format!("{},{length}", start + usize::from(length > 0))
            };
            let heading = format!(
                "@@ -{} +{} @@",
                span(start, olds),
                span(start.saturating_add_signed(added), news)
            );
            self.0.push((Part::Hunk, heading.into()));
            added += news.cast_signed() - olds.cast_signed();
            for edit in group {
                if edit.tag() == DiffTag::Equal {
                    self.lines(Part::Context, b" ", &old[edit.old_range()]);
                } else {
                    self.lines(Part::Removed, b"-", &old[edit.old_range()]);
                    self.lines(Part::Added, b"+", &new[edit.new_range()]);
                }
            }
        }
    }

    fn lines(&mut self, part: Part, sign: &[u8], lines: &[&[u8]]) {
        for line in lines {
            self.0.push((part, [sign, line.strip_suffix(b"\n").unwrap_or(line)].concat()));
            if !line.ends_with(b"\n") {
                self.0.push((Part::Context, br"\ No newline at end of file".into()));
            }
        }
    }

    fn note(&mut self, text: String) {
        self.0.push((Part::Note, format!("# {text}").into()));
    }
}

/// A path less its first `skip` bytes, in quotes as git writes it if it has anything unusual.
fn quote(prefix: &str, path: &Path, skip: usize) -> String {
    let bytes = Some(&path.as_bytes()[skip..]).filter(|rest| !rest.is_empty()).unwrap_or(b".");
    let escape = |byte: &u8| match *byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = bytes.iter().map(escape).collect();
    if name.len() == bytes.len() {
        format!("{prefix}{name}")
    } else {
        format!("\"{prefix}{name}\"")
    }
}

//! The variables that a caller gives a run. Nothing else of the caller's environment goes in.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_aos::{Error, Result};

use crate::output;

type Variable = (OsString, OsString);

/// Those of `--env-file`, then those of `--env`.
pub(super) fn gather(files: &[PathBuf], flags: &[OsString]) -> Result<Vec<Variable>> {
    let mut variables = Vec::new();
    for file in files {
        variables.extend(parse_file(&arc_owner::read_text(file)?, file)?);
    }
    for flag in flags {
        variables.extend(variable(flag)?);
    }
    Ok(variables)
}

/// What a program needs to draw on the caller's terminal.
pub(super) fn of_terminal() -> impl Iterator<Item = Variable> {
    let names =
        ["TERM", "COLORTERM", "NO_COLOR"].into_iter().filter(|_| std::io::stdin().is_terminal());
    names.filter_map(|name| Some((name.into(), std::env::var_os(name)?)))
}

/// As in Docker: comments and blank lines are skipped, and a value is the rest of its line.
fn parse_file(text: &str, path: &Path) -> Result<Vec<Variable>> {
    let lines = text
        .lines()
        .map(str::trim_start)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(line, number): (&str, usize)| {
        let placed = |error: Error| Error {
            cause: format!("{}, line {number}: {}", path.display(), error.cause),
            ..error
        };
        if let Some(surplus) = line.split_once('=').and_then(|(_, value)| surplus(value)) {
            let notice = Error::input(format!("the value keeps its {surplus}, as in Docker"));
            output::warn(&placed(notice));
        }
        variable(line.as_ref()).map_err(placed).transpose()
    };
    lines.filter_map(parse).collect()
}

/// What a shell or a dotenv library would have taken off a value.
fn surplus(value: &str) -> Option<&'static str> {
    let is_in = |quote| value.len() > 1 && value.starts_with(quote) && value.ends_with(quote);
    match value {
        _ if is_in('"') || is_in('\'') => Some("quotes"),
        _ if value.contains(" #") => Some("comment"),
        _ => (value.trim() != value).then_some("outer spaces"),
    }
}

/// `K=V`, or a bare `K` for the caller's value if there is one.
fn variable(text: &OsStr) -> Result<Option<Variable>> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    if name.is_empty() || name.as_bytes().iter().any(u8::is_ascii_whitespace) {
        // The text is not quoted, since it may hold a secret.
        return Err(Error::input("a variable's name is empty or has a space in it")
            .fix("write it like KEY=VALUE"));
    }
    Ok(parts
        .next()
        .map(OsString::from)
        .or_else(|| std::env::var_os(name))
        .map(|value| (name.into(), value)))
}

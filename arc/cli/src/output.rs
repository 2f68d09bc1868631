//! All that arc prints. Data goes to standard output, and everything else to standard error.
//!
//! Names and reasons may come from a sandbox or a proof, so every line is made printable here.

use std::fmt::{Display, Write as _};
use std::fs::{self, File};
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use arc_aos::{Context, Error, Result, ambient};
use arc_owner::keys::RecoveryKey;
pub(crate) use arc_owner::words::{count, show_command as command, show_cost as cost};
use arc_spec::{Time, printable};
use serde::Serialize;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
const HEADING: Style = Style::new().bold();

/// Writes to standard output. If its reader has gone, the program ends quietly.
pub(crate) fn data(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    written(out.write_all(bytes).and_then(|()| out.flush()))
}

/// Replaces a regular file whole or not at all. A link, a pipe or a device is written through.
pub(crate) fn replace_file(path: &Path, write: impl FnOnce(File) -> Result<()>) -> Result<()> {
    if RecoveryKey::is_at(path) {
        let cause = format!("{} is a recovery key, which cannot be made again", path.display());
        return Err(Error::input(cause).fix("name another file"));
    }
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return write(File::create(path).cannot("write", path.display())?);
    }
    let draft = path.with_file_name(format!(".arc-{}.partial", ambient::new_id()?));
    let fill = || {
        let file = File::create_new(&draft).cannot("write", path.display())?;
        write(file.try_clone().cannot("write", path.display())?)?;
        file.sync_all().and_then(|()| fs::rename(&draft, path)).cannot("write", path.display())
    };
    fill().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// The result of a write to standard output.
pub(crate) fn written(result: io::Result<()>) -> Result<()> {
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        std::process::exit(0);
    }
    result.cannot("write to", "standard output")
}

pub(crate) fn line(text: impl Display) -> Result<()> {
    styled(PLAIN, text)
}

pub(crate) fn styled(style: Style, text: impl Display) -> Result<()> {
    written(writeln!(anstream::stdout(), "{style}{}{style:#}", printable(&text.to_string())))
}

/// One JSON value on one line.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    let mut text = String::new();
    // JSON leaves some characters bare that a terminal would act on.
    for c in serde_json::to_string(value).map_err(Error::failed)?.chars() {
        let is_safe = c == ' '
            || c.is_ascii_graphic()
            || printable(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8();
        let _ = if is_safe { text.write_char(c) } else { write!(text, "\\u{:04x}", u32::from(c)) };
    }
    text.push('\n');
    data(text.as_bytes())
}

/// `value` if JSON was asked for, else `text`.
pub(crate) fn either(as_json: bool, value: &impl Serialize, text: impl Display) -> Result<()> {
    if as_json { json(value) } else { line(text) }
}

/// `value` if JSON was asked for. A person needs no word that all went well.
pub(crate) fn done(as_json: bool, value: &impl Serialize) -> Result<()> {
    if as_json { json(value) } else { Ok(()) }
}

/// Columns under a heading.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows = [heading.map(String::from)].into_iter().chain(rows);
    aligned(rows)
        .iter()
        .enumerate()
        .try_for_each(|(index, row)| styled(if index == 0 { HEADING } else { PLAIN }, row))
}

/// Lines whose cells are padded to their column's width. A very long cell pushes only its own line.
pub(crate) fn aligned<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    const MAX_WIDTH: usize = 256;
    let rows: Vec<[String; N]> =
        rows.into_iter().map(|row| row.map(|cell| printable(&cell).into())).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_WIDTH)
    });
    let pad = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| pad(row).trim_end().into()).collect()
}

/// Tells the user something, on standard error.
pub(crate) fn say(text: impl Display) {
    labelled(HEADING, "arc:", text);
}

pub(crate) fn warn(notice: &Error) {
    labelled(WARNING, "warning:", &notice.cause);
    hint(notice);
}

/// Reports an error, and passes `status` on.
pub(crate) fn fail(error: &Error, status: u8) -> u8 {
    labelled(BAD, "error:", &error.cause);
    hint(error);
    status
}

pub(crate) fn labelled(style: Style, label: &str, text: impl Display) {
    // With standard error closed, there is nowhere left to say so.
    let _ =
        writeln!(anstream::stderr(), "{style}{label}{style:#} {}", printable(&text.to_string()));
}

/// Asks before something that cannot be undone, unless the user has said `yes` already.
pub(crate) fn confirm(yes: bool, question: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Error::input(format!("there is no terminal on which to ask: {question}"))
            .fix("add --yes"));
    }
    let mut answer = String::new();
    let asked = write!(io::stderr(), "{} [y/N] ", printable(question));
    asked
        .and_then(|()| io::stdin().lock().read_line(&mut answer))
        .cannot("ask on", "the terminal")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("nothing was changed")),
    }
}

/// A time, to the second.
pub(crate) fn time(time: Time) -> String {
    format!("{:.0}", time.timestamp())
}

/// The first of `items`, and a last line for how many more there are.
pub(crate) fn first(mut items: Vec<String>, most: usize) -> Vec<String> {
    let more = items.len().saturating_sub(most);
    items.truncate(most);
    items.extend((more > 0).then(|| format!("and {more} more")));
    items
}

/// `text`, cut to `most` characters.
pub(crate) fn abridge(text: &str, most: usize) -> String {
    text.char_indices()
        .nth(most)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn hint(error: &Error) {
    if let Some(fix) = &error.fix {
        labelled(AnsiColor::Cyan.on_default(), "  hint:", fix);
    }
}

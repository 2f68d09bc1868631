//! The words that people type in flags and manifests, and how terms are shown to them.

use std::fmt::Display;
use std::time::SystemTime;

use arc_aos::control::After;
pub use arc_aos::words::{allow, budget, command, duration, size, slice, variable, world_path};
use arc_aos::{Error, Result, budget_kind};
use arc_spec::{Action, Allow, Budget, Cost, Meter, Options, Text, Time};
use bytesize::ByteSize;

/// The longest name, which is also the longest host name.
pub(crate) const MAX_NAME: usize = 63;

/// The name of a computer or a session.
pub fn name(text: &str) -> Result<String> {
    if text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(fits_name)
    {
        return Ok(text.into());
    }
    Err(Error::input(format!("{text:?} is not a valid name")).fix(format!(
        "use up to {MAX_NAME} letters, digits, `-`, `_` and `.`, starting with a letter or a digit"
    )))
}

/// A time in RFC 3339, a date, or how long ago.
pub fn since(text: &str) -> Result<Time> {
    let ago = || SystemTime::now().checked_sub(duration(text).ok()?).map(Time::from);
    let time = text.parse().ok().or_else(ago).or_else(|| format!("{text}T00:00:00Z").parse().ok());
    time.ok_or_else(|| {
        Error::input(format!("{text:?} is not a time"))
            .fix("write it like 2030-01-31T12:00:00Z, or 10m for ten minutes ago")
    })
}

/// An action, such as `file.write`, or a family, such as `file`.
pub fn action(text: &str) -> Result<String> {
    if Action::NAMES.iter().any(|name| covers(text, name)) {
        return Ok(text.into());
    }
    Err(Error::input(format!("{text:?} is not an action"))
        .fix(format!("use one of {}", Action::NAMES.join(", "))))
}

/// Whether `wanted` is the action `name`, or its family.
pub(crate) fn covers(wanted: &str, name: &str) -> bool {
    wanted == name || name.split('.').next() == Some(wanted)
}

/// The actions that need the owner's approval.
pub fn ask(lists: &[String]) -> Result<Allow> {
    match allow(lists)? {
        Some(ask) if lists.iter().all(|list| !list.contains("read")) => Ok(ask),
        _ => Err(Error::input("only write and exec can wait for approval")),
    }
}

/// How an amount on a meter is shown.
pub fn show_amount(meter: Meter, amount: u64) -> String {
    match meter {
        Meter::Read | Meter::Write => show_size(amount),
        Meter::Calls | Meter::Tokens => amount.to_string(),
        Meter::MicroUsd => {
            let (cents, rest) = (amount / 10_000, format!("{:04}", amount % 10_000));
            format!("${}.{:02}{}", cents / 100, cents % 100, rest.trim_end_matches('0'))
        }
    }
}

/// How a size is shown.
pub fn show_size(bytes: u64) -> String {
    let size = ByteSize(bytes).display();
    if bytes > 0 && bytes.is_multiple_of(1024) && !bytes.is_multiple_of(1000) {
        size.iec()
    } else {
        size.si()
    }
    .to_string()
}

/// How a number of seconds is shown: in the largest unit that divides it.
pub(crate) fn show_seconds(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

/// How a wait before sleep is shown, unless it is the usual one.
pub fn show_after(after: After) -> Option<String> {
    match after {
        After::Usual => None,
        After::Never => Some("never".into()),
        After::Millis(millis @ 1..) if millis.is_multiple_of(1000) => {
            Some(show_seconds(millis / 1000))
        }
        After::Millis(millis) => Some(format!("{millis}ms")),
    }
}

/// How a budget is shown.
pub fn show_budget(budget: &Budget) -> String {
    let period =
        budget.period.map_or(String::new(), |seconds| format!("/{}", show_seconds(seconds.into())));
    format!("{}={}{period}", budget_kind(budget.meter), show_amount(budget.meter, budget.limit))
}

/// How a mount's options are shown, after its source. All are, since each can send a secret astray.
pub fn show_options(options: &Options) -> String {
    let Options {
        secret,
        ca,
        connect_to,
        sensitive,
        cleared,
        keep,
        review,
        scratch,
        env,
        with,
        tools,
    } = options;
    let flags = [
        (ca.is_some(), "its own CA"),
        (*sensitive, "sensitive"),
        (*cleared, "cleared"),
        (*keep, "kept"),
        (*review, "under review"),
    ];
    let parts = secret
        .iter()
        .map(|name| format!("secret {name}"))
        .chain(connect_to.iter().map(|address| format!("connects to {address}")));
    let parts =
        parts.chain(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| (*flag).into()));
    parts
        .chain(scratch.iter().map(|pattern| format!("scratch {pattern}")))
        .chain(env.iter().map(|(name, value)| format!("{name}={value}")))
        .chain(
            with.iter()
                .map(|loan| format!("with {}:{}", loan.path, loan.allow().names().join(","))),
        )
        .chain(
            tools
                .iter()
                .flat_map(|tool| &tool.shown)
                .map(|path| format!("shows {}", path.display())),
        )
        .map(|part| format!("; {part}"))
        .collect()
}

/// A command as it could be typed.
pub fn show_command(words: &[Text]) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    let quote = |word: &Text| match word.as_str() {
        word if !word.is_empty() && word.chars().all(is_bare) => word.into(),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(quote).collect::<Vec<String>>().join(" ")
}

/// `1 file`, `2 files`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// What `cost` has on these meters, such as `2 kB read, 3 calls, $0.02`.
pub fn show_cost(cost: Cost, meters: &[Meter]) -> String {
    let part = |meter: &Meter| match (meter, show_amount(*meter, cost[*meter])) {
        (Meter::Read, size) => format!("{size} read"),
        (Meter::Write, size) => format!("{size} written"),
        (Meter::Calls, number) => count(number, "call"),
        (Meter::Tokens, number) => count(number, "token"),
        (Meter::MicroUsd, dollars) => dollars,
    };
    let parts: Vec<String> = meters.iter().filter(|meter| cost[**meter] > 0).map(part).collect();
    if parts.is_empty() { "nothing".into() } else { parts.join(", ") }
}

/// The one of `known` that `word` is probably a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .min_by_key(|candidate| strsim::damerau_levenshtein(&word, &candidate.to_lowercase()))
}

pub(crate) fn fits_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_be_a_path_or_a_flag() {
        for bad in ["", ".", "..", "a/b", "-a", ".a", "a b", "é", &"a".repeat(64)] {
            assert!(name(bad).is_err(), "{bad:?}");
        }
        assert!(name("Scout_2.x-y").is_ok());
    }
}

//! Reads the words that people type in flags and manifests: names, paths, sizes, times and terms.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use arc_aos::{Error, Result};
use arc_spec::{Allow, Budget, Meter, WorldPath};
use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

/// The longest name, which is also the longest host name.
pub(crate) const MAX_NAME: usize = 63;
const PERIODS: [(&str, u32); 6] = [
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", 86_400),
    ("week", 7 * 86_400),
    ("month", 30 * 86_400),
];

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

/// A path in the world, without `/world`. Repeated and final slashes are ignored.
pub fn world_path(text: &OsStr) -> Result<WorldPath> {
    let parts: Vec<&[u8]> =
        text.as_bytes().split(|byte| *byte == b'/').filter(|part| !part.is_empty()).collect();
    if !text.as_bytes().starts_with(b"/") {
        return Err(Error::input(format!("{text:?} is not a path in the world"))
            .fix("start it with a slash, as in /repo"));
    }
    WorldPath::from_bytes(&[b"/", &parts.join(&b'/')[..]].concat()).map_err(Error::input)
}

/// A number of bytes, such as `10MB` or `1GiB`.
pub fn size(text: &str) -> Result<u64> {
    let size = text.trim().parse::<ByteSize>().map(|size| size.as_u64()).ok();
    size.filter(|size| *size <= Budget::MAX_LIMIT).ok_or_else(|| {
        Error::input(format!("{text:?} is not a size")).fix("write it like 4096, 10MB or 1GiB")
    })
}

/// A length of time above zero, such as `90s`, `1h30m` or `30d`.
pub fn duration(text: &str) -> Result<Duration> {
    let signed = text
        .trim()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration
        .filter(|duration| !duration.is_zero() && duration.as_secs() <= u32::MAX.into())
        .ok_or_else(|| {
            Error::input(format!("{text:?} is not a duration, above zero and under 136 years"))
                .fix("write it like 90s, 15m, 12h or 30d")
        })
}

/// A list of actions, each of which may itself be a list with commas. `none` gives `None`.
pub fn allow(lists: &[String]) -> Result<Option<Allow>> {
    let words: Vec<&str> = lists.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    if words == ["none"] {
        return Ok(None);
    }
    match words.iter().find(|word| !["read", "write", "exec"].contains(word)) {
        Some(word) => {
            Err(Error::input(format!("{word:?} is not an action that can be allowed here"))
                .fix("use read, write or exec, or none by itself"))
        }
        None => Ok(Some(Allow { write: words.contains(&"write"), exec: words.contains(&"exec") })),
    }
}

/// A budget, as `KIND=N[/PERIOD]`.
pub fn budget(text: &str) -> Result<Budget> {
    let example = "write it like write=10MB or read=1GB/day";
    let malformed = || Error::input(format!("{text:?} is not a budget")).fix(example);
    let (kind, amount) = text.split_once('=').ok_or_else(malformed)?;
    let meter = Meter::named(kind.trim()).ok_or_else(|| {
        Error::input(format!(
            "folders and files have no {kind:?} to count, only `read` and `write`"
        ))
        .fix(example)
    })?;
    let (limit, period) = amount
        .split_once('/')
        .map_or((amount, None), |(limit, period)| (limit, Some(period.trim())));
    let seconds = |period: &str| {
        let named = PERIODS.iter().find(|(name, _)| *name == period).map(|(_, seconds)| *seconds);
        let counted = || {
            duration(period)
                .ok()
                .filter(|period| period.subsec_nanos() == 0)?
                .as_secs()
                .try_into()
                .ok()
        };
        named.or_else(counted).ok_or_else(|| {
            Error::input(format!("{period:?} is not a period"))
                .fix("use minute, hour, day, week, month, or a duration such as 12h")
        })
    };
    Ok(Budget { meter, period: period.map(seconds).transpose()?, limit: size(limit)? })
}

/// A variable, as `KEY=VALUE`.
pub fn variable(text: &str) -> Result<(String, String)> {
    let split = text.split_once('=').filter(|(name, _)| !name.is_empty() && !text.contains('\0'));
    // The text is not quoted, since it may be a secret that lost its name.
    let (name, value) = split.ok_or_else(|| {
        Error::input("a variable lacks its name or its `=`").fix("write it like KEY=VALUE")
    })?;
    Ok((name.into(), value.into()))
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
pub fn show_seconds(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

/// How a budget is shown.
pub fn show_budget(budget: &Budget) -> String {
    let period =
        budget.period.map_or(String::new(), |seconds| format!("/{}", show_seconds(seconds.into())));
    format!("{}={}{period}", budget.meter, show_size(budget.limit))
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
    fn budgets_take_sizes_and_periods() {
        let parsed =
            |text| budget(text).map(|budget| (budget.meter, budget.limit, budget.period)).ok();
        assert_eq!(parsed("write=10MB"), Some((Meter::Write, 10_000_000, None)));
        assert_eq!(parsed("read=1GiB/day"), Some((Meter::Read, 1 << 30, Some(86_400))));
        assert_eq!(parsed("read=0/90s"), Some((Meter::Read, 0, Some(90))));
        for bad in [
            "",
            "write",
            "write=",
            "write=-1",
            "write=1/0s",
            "write=1/fortnight",
            "usd=5",
            "read=99999PB",
        ] {
            assert_eq!(parsed(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn durations_need_a_unit_and_a_positive_length() {
        assert_eq!(duration("1h30m").unwrap().as_secs(), 5400);
        assert_eq!(duration("30d").unwrap().as_secs(), 30 * 86_400);
        for bad in ["", "5", "0s", "-5s", "5s ago", "1y", "999999d"] {
            assert!(duration(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_name_cannot_be_a_path_or_a_flag() {
        for bad in ["", ".", "..", "a/b", "-a", ".a", "a b", "é", &"a".repeat(64)] {
            assert!(name(bad).is_err(), "{bad:?}");
        }
        assert!(name("Scout_2.x-y").is_ok());
    }

    #[test]
    fn world_paths_are_tidied_and_never_climb() {
        assert_eq!(world_path("//a//b/".as_ref()).unwrap().as_str(), "/a/b");
        for bad in ["", "a", "/a/../b", "/."] {
            assert!(world_path(bad.as_ref()).is_err(), "{bad:?}");
        }
    }
}

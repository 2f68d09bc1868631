//! Reads the terms that owners and agents type: paths, actions, sizes, times and budgets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use arc_spec::{Allow, Budget, Meter, Time, WorldPath};
use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

use crate::{Error, Result, budget_kind};

const PERIODS: [(&str, u32); 6] = [
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", 86_400),
    ("week", 7 * 86_400),
    ("month", 30 * 86_400),
];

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

/// A command line, split into words as a shell would, with nothing expanded.
pub fn command(text: &str) -> Result<Vec<String>> {
    shlex::split(text)
        .ok_or_else(|| Error::input(format!("{text:?} has a quote that is not closed")))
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
    let example = "write it like write=10MB, calls=100 or usd=5/day";
    let malformed = || Error::input(format!("{text:?} is not a budget")).fix(example);
    let (kind, amount) = text.split_once('=').ok_or_else(malformed)?;
    let meter = Meter::ALL.into_iter().find(|meter| budget_kind(*meter) == kind.trim());
    let meter = meter.ok_or_else(|| {
        Error::input(format!("there is no budget of kind {kind:?}"))
            .fix("use read, write, calls, tokens or usd")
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
    Ok(Budget {
        meter,
        period: period.map(seconds).transpose()?,
        limit: quantity(meter, limit.trim())?,
    })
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

/// A path and what may be done there, as `/PATH[:ACTIONS]`. The path may have `/world` in front.
pub fn slice(text: &OsStr) -> Result<(WorldPath, Allow)> {
    let text = text.as_bytes();
    let text = text.strip_prefix(b"/world").filter(|rest| rest.starts_with(b"/")).unwrap_or(text);
    let (path, actions) = match text.iter().rposition(|byte| *byte == b':') {
        Some(colon) if text.starts_with(b"/") => (&text[..colon], &text[colon + 1..]),
        _ => (text, &b"read"[..]),
    };
    let none = || Error::input("a grant of nothing is no grant").fix("leave it out");
    let actions = allow(&[String::from_utf8_lossy(actions).into()])?.ok_or_else(none)?;
    Ok((world_path(OsStr::from_bytes(path))?, actions))
}

/// The Unix second nearest to `later` after `time`. A UCAN goes no finer.
pub fn expiry(time: Time, later: Duration) -> i64 {
    let exact = time.timestamp().as_duration().unsigned_abs() + later;
    i64::try_from((exact + Duration::from_millis(500)).as_secs()).unwrap_or(i64::MAX)
}

/// Bytes, dollars to a millionth, or a count that may end in `k` or `M`.
fn quantity(meter: Meter, text: &str) -> Result<u64> {
    let (number, places) = match meter {
        Meter::Read | Meter::Write => return size(text),
        Meter::MicroUsd => (text.trim_start_matches('$'), 6),
        _ => [("k", 3), ("K", 3), ("M", 6)]
            .into_iter()
            .find_map(|(unit, places)| Some((text.strip_suffix(unit)?, places)))
            .unwrap_or((text, 0)),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = Some(format!("{whole}{fraction:0<places$}").replace('_', ""))
        .filter(|_| fraction.len() <= places && number.contains(|c: char| c.is_ascii_digit()));
    let amount =
        digits.and_then(|digits| digits.parse().ok()).filter(|amount| *amount <= Budget::MAX_LIMIT);
    amount.ok_or_else(|| {
        Error::input(format!("{text:?} is not an amount of {}", budget_kind(meter)))
            .fix("write it like calls=100, tokens=2M or usd=1.50")
    })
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
        assert_eq!(parsed("usd=1.5/day"), Some((Meter::MicroUsd, 1_500_000, Some(86_400))));
        assert_eq!(parsed("tokens=2.5M"), Some((Meter::Tokens, 2_500_000, None)));
        for bad in [
            "",
            "write",
            "write=",
            "write=-1",
            "write=1/0s",
            "write=1/fortnight",
            "usd=5.1234567",
            "usd=",
            "calls=1.5",
            "calls=1MB",
            "euros=5",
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
    fn world_paths_are_tidied_and_never_climb() {
        assert_eq!(world_path("//a//b/".as_ref()).unwrap().as_str(), "/a/b");
        for bad in ["", "a", "/a/../b", "/."] {
            assert!(world_path(bad.as_ref()).is_err(), "{bad:?}");
        }
    }
}

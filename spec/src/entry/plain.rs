//! Reads the entries that make up most of a log, those about files, in one pass.
//!
//! An entry has one spelling, so its fields are matched in their order and nothing is written back
//! to compare. Whatever is not plain is left to the general reader, which also words all refusals.

use std::cell::RefCell;
use std::str::FromStr;
use std::thread::LocalKey;

use super::Entry;
use crate::{Cost, Did, GrantId, Meter, Time};

/// A text, and what it was read as. The next entry most likely has the same.
type Last<T> = RefCell<Option<(String, T)>>;

thread_local! {
    static ACTOR: Last<Did> = const { RefCell::new(None) };
    static GRANT: Last<GrantId> = const { RefCell::new(None) };
}

/// What is left of a line that has no escape and no control character.
struct Rest<'a>(&'a str);

pub(super) fn parse(line: &[u8]) -> Option<Entry> {
    // With no early exit, this is vectorised.
    if line.iter().fold(false, |is_odd, byte| is_odd | (*byte < b' ') | (*byte == b'\\')) {
        return None;
    }
    let mut rest = Rest(str::from_utf8(line).ok()?);
    let seq = rest.field("{\"seq\":", Rest::number)??;
    let prev = rest.field(",\"prev\":", Rest::parsed)??;
    let time = rest.field(",\"time\":", |rest| Time::from_stored(rest.text()?))??;
    let actor = rest.field(",\"actor\":", |rest| rest.recalled(&ACTOR))??;
    let action = rest.field(",\"action\":", Rest::parsed)??;
    let outcome = rest.field(",\"outcome\":", Rest::parsed)??;
    let mut entry = Entry::new(actor, action, outcome);
    (entry.seq, entry.prev, entry.time) = (seq, prev, time);
    entry.session = rest.field(",\"session\":", Rest::parsed)?;
    entry.run = rest.field(",\"run\":", Rest::parsed)?;
    entry.via = rest.field(",\"via\":", Rest::parsed)?;
    entry.path = rest.field(",\"path\":", Rest::parsed)?;
    entry.to = rest.field(",\"to\":", Rest::parsed)?;
    entry.kind = rest.field(",\"kind\":", Rest::parsed)?;
    entry.grant = rest.field(",\"grant\":", |rest| rest.recalled(&GRANT))?;
    entry.began = rest.field(",\"began\":", Rest::number)?;
    entry.reserved = rest.field(",\"reserved\":", Rest::cost)?.unwrap_or_default();
    entry.cost = rest.field(",\"cost\":", Rest::cost)?.unwrap_or_default();
    entry.content = rest.field(",\"content\":", Rest::parsed)?;
    entry.reason = rest.field(",\"reason\":", Rest::parsed)?;
    entry.salt = rest.field(",\"salt\":", Rest::parsed)??;
    (rest.0 == "}").then_some(entry)
}

impl<'a> Rest<'a> {
    /// The field that starts so, or that it is not next. There is neither if its value is wrong.
    #[inline]
    fn field<T>(
        &mut self,
        start: &str,
        value: impl Fn(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        let Some(rest) = self.0.strip_prefix(start) else { return Some(None) };
        self.0 = rest;
        value(self).map(Some)
    }

    fn text(&mut self) -> Option<&'a str> {
        let (text, rest) = self.0.strip_prefix('"')?.split_once('"')?;
        self.0 = rest;
        Some(text)
    }

    fn parsed<T: FromStr>(&mut self) -> Option<T> {
        self.text()?.parse().ok()
    }

    fn recalled<T: FromStr + Clone>(&mut self, last: &'static LocalKey<Last<T>>) -> Option<T> {
        let text = self.text()?;
        last.with_borrow_mut(|last| {
            if last.as_ref().is_none_or(|(known, _)| known != text) {
                *last = Some((text.into(), text.parse().ok()?));
            }
            last.as_ref().map(|(_, value)| value.clone())
        })
    }

    fn number(&mut self) -> Option<u64> {
        let (digits, rest) = self.0.split_at(self.0.bytes().position(|it| !it.is_ascii_digit())?);
        self.0 = rest;
        digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))
    }

    /// That of a file, which is on one meter.
    fn cost(&mut self) -> Option<Cost> {
        let (meter, amount) = match self.field("{\"read\":", Self::number)? {
            Some(amount) => (Meter::Read, amount),
            None => (Meter::Write, self.field("{\"write\":", Self::number)??),
        };
        self.0 = self.0.strip_prefix('}')?;
        (amount > 0).then(|| Cost::of(meter, amount))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HISTORY: &str = include_str!("../../vectors/history.jsonl");

    /// Each line of the vectors, and each that differs from one in a byte or lacks one.
    #[test]
    fn what_is_plain_is_read_as_the_general_reader_would() {
        let lines = HISTORY.lines().map(str::as_bytes).filter(|line| parse(line).is_some());
        let mut agreed = 0;
        for line in lines {
            for at in 0..line.len() {
                for new in [&b""[..], b"0", b"6", b"00", b"A", b"\"", b" ", b"\x7f", b"/", b"-"] {
                    let changed = [&line[..at], new, &line[at + 1..]].concat();
                    if let Some(entry) = parse(&changed) {
                        assert_eq!(Entry::parse_any(&changed), Ok(entry));
                        agreed += 1;
                    }
                }
            }
        }
        assert!(agreed > 1000, "{agreed}");
    }

    #[test]
    fn a_time_has_one_spelling() {
        assert!(Time::from_stored("2016-12-31T23:59:59.000001Z").is_some());
        for odd in ["2016-12-31T23:59:60.000000Z", "2015-02-29T00:00:00.000000Z", "2016-12-31"] {
            assert_eq!(Time::from_stored(odd), None);
        }
    }
}

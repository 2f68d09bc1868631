//! The entries and payloads of a proof, kept to be browsed.

use std::collections::{BTreeSet, HashMap, HashSet};

use arc_spec::proof::{Item, Verified};
use arc_spec::{Action, Digest, Entry, Outcome, Time};
use serde::{Deserialize, Serialize};

use crate::fact::{Fact, Line};
use crate::words;

const PAGE: usize = 50;
/// The most characters of an entry's summary in the timeline.
const SUMMARY: usize = 200;
/// A shorter text would be found by chance in hashes and salts.
const MIN_HASH: usize = 12;

#[derive(Default)]
pub(crate) struct Record {
    pub verified: Option<Verified>,
    /// In rising order of `seq`.
    pub rows: Vec<Row>,
    pub payloads: HashMap<Digest, Vec<u8>>,
    /// Each hash that an entry names, with its `seq`.
    named: Vec<(Digest, u64)>,
}

/// An entry stays a line, which is smaller than its parsed form, beside what filters look at.
pub(crate) struct Row {
    pub seq: u64,
    pub began: Option<u64>,
    pub line: String,
    time: Time,
    action: Action,
    outcome: Outcome,
    summary: String,
}

/// A blank field lets everything through.
#[derive(Deserialize)]
pub(crate) struct Filter {
    text: String,
    action: String,
    outcome: String,
    /// From 0. One past the end means the last.
    page: usize,
}

#[derive(Serialize)]
pub(crate) struct Page {
    page: usize,
    pages: usize,
    matches: usize,
    /// The `seq`, time, action, outcome and summary of each.
    rows: Vec<[String; 5]>,
}

#[derive(Serialize)]
pub(crate) struct Whole {
    title: String,
    facts: Vec<Fact>,
    json: String,
}

impl Record {
    pub(crate) fn add(&mut self, item: Item<'_>) {
        match item {
            Item::Entry(entry, line) => {
                let Entry { seq, began, time, action, outcome, .. } = *entry;
                let (line, summary) = (String::from_utf8_lossy(line).into(), words::summary(entry));
                self.rows.push(Row { seq, began, line, time, action, outcome, summary });
                self.named.extend(entry.payloads().map(|hash| (hash, seq)));
            }
            Item::Payload(hash, bytes) => _ = self.payloads.insert(hash, bytes),
        }
    }

    pub(crate) fn find(&self, seq: &str) -> Result<&Row, String> {
        let found = seq.parse().ok().and_then(|seq| self.row(seq));
        found.ok_or_else(|| format!("entry {seq} is not in this proof"))
    }

    pub(crate) fn actions(&self) -> BTreeSet<&'static str> {
        self.rows.iter().map(|row| row.action.name()).collect()
    }

    /// `hash`, if its payload is here.
    pub(crate) fn if_disclosed(&self, hash: Option<Digest>) -> Option<Digest> {
        hash.filter(|hash| self.payloads.contains_key(hash))
    }

    /// A line for each payload, at the first entry that names it.
    pub(crate) fn disclosed(&self) -> impl Iterator<Item = Line> {
        let mut seen = HashSet::new();
        self.named.iter().filter_map(move |&(hash, seq)| {
            let bytes = self.payloads.get(&hash).filter(|_| seen.insert(hash))?;
            let about = words::abridge(&self.row(seq)?.summary, SUMMARY);
            Some(Line::at(format!("{} bytes: {about}", bytes.len()), seq).offering(Some(hash)))
        })
    }

    pub(crate) fn page(&self, filter: &Filter) -> Page {
        let text = filter.text.trim();
        let lower = text.to_lowercase();
        let is = |wanted: &str, name: &str| wanted.is_empty() || wanted == name;
        let passes = |row: &&Row| {
            is(&filter.action, row.action.name())
                && is(&filter.outcome, row.outcome.name())
                && (text.is_empty()
                    || text.parse() == Ok(row.seq)
                    || row.summary.to_lowercase().contains(&lower)
                    || (text.len() >= MIN_HASH && row.line.contains(text)))
        };
        let found: Vec<&Row> = self.rows.iter().filter(passes).collect();
        let pages = found.len().div_ceil(PAGE).max(1);
        let page = filter.page.min(pages - 1);
        let rows = found.iter().skip(page * PAGE).take(PAGE).map(|row| {
            let (time, summary) = (words::time(row.time), words::abridge(&row.summary, SUMMARY));
            [row.seq.to_string(), time, row.action.to_string(), row.outcome.to_string(), summary]
        });
        Page { page, pages, matches: found.len(), rows: rows.collect() }
    }

    pub(crate) fn whole(&self, row: &Row) -> Result<Whole, String> {
        let entry = row.entry()?;
        let net = entry.net.as_deref().cloned().unwrap_or_default();
        let parts = [
            ("its content", entry.content),
            ("the request's line and headers", net.head),
            ("what was sent", net.sent),
            ("what came back", net.received),
        ];
        let payloads = parts.into_iter().filter_map(|(what, hash)| {
            Some(Line::from(what.to_owned()).offering(Some(self.if_disclosed(hash)?)))
        });
        let facts = vec![
            Fact::one("Time", row.time),
            Fact::new("About", Some(row.summary.clone()).filter(|summary| !summary.is_empty())),
            Fact::one("Actor", &entry.actor),
            Fact::new("Began", row.began.map(|seq| Line::at(String::new(), seq))),
            Fact::new("Payloads", payloads),
        ];
        Ok(Whole {
            title: format!("Entry {}: {} {}", row.seq, row.action, row.outcome),
            facts,
            json: serde_json::to_string_pretty(&entry).map_err(|error| error.to_string())?,
        })
    }

    fn row(&self, seq: u64) -> Option<&Row> {
        self.rows.get(self.rows.binary_search_by_key(&seq, |row| row.seq).ok()?)
    }
}

impl Row {
    pub(crate) fn entry(&self) -> Result<Entry, String> {
        // Its spelling was checked when the proof was, which is half the cost of `Entry::parse`.
        serde_json::from_str(&self.line).map_err(|error| error.to_string())
    }
}

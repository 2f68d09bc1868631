//! Finds an entry and its account, in a computer's log or in a proof.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use arc_aos::log::{History, Index, rank};
use arc_aos::{Context as _, Error, ErrorKind, Result};
use arc_spec::proof::{self, Expect, Item, Verified};
use arc_spec::why::{Account, Why};
use arc_spec::{Did, Digest, Entry, Subtrees, WorldPath};

use crate::words;

/// The most bytes of a proof's payloads that are held to be shown.
const MAX_HELD: usize = 256 << 20;

/// An account, and how far it can be believed.
pub struct Answer {
    /// The account.
    pub why: Why,
    /// Whose computer it is.
    pub owner: Did,
    /// That of the proof. A log counts as a whole history.
    pub scope: &'static str,
    /// How many entries were checked.
    pub entries: u64,
}

/// Looks for the result of the entry that a number names, or the last change to a path, or else
/// its last use.
struct Search {
    number: Option<u64>,
    path: Option<WorldPath>,
    best: Option<(u8, u64)>,
}

/// All the entries that the account of `seq` comes from.
pub fn basis(history: &History, seq: u64) -> Result<BTreeSet<u64>> {
    let (index, subject) = (history.index()?, OsString::from(seq.to_string()));
    let found = find(&index, &subject, |_| true)?.ok_or_else(|| unknown(&subject))?;
    let mut basis = index.whole_why(found)?.basis;
    basis.insert(seq);
    Ok(basis)
}

/// The answer from a history that was verified as it was indexed.
pub fn in_log(history: &History, subject: &OsStr) -> Result<Answer> {
    among(history, subject, |_| true)?.ok_or_else(|| unknown(subject))
}

/// The same, if the log had only the entries that are `shown`.
pub(super) fn among(
    history: &History,
    subject: &OsStr,
    shown: impl Fn(&Entry) -> bool,
) -> Result<Option<Answer>> {
    let (index, state) = (history.index()?, history.state());
    let Some(seq) = find(&index, subject, shown)? else { return Ok(None) };
    let (why, owner) = (index.why(seq)?, state.identity().owner.clone());
    Ok(Some(Answer { why, owner, scope: proof::HISTORY, entries: state.size() }))
}

/// Leaves only the inputs and the requests that are `agent`'s own.
pub(super) fn keep_own(history: &History, why: &mut Why, agent: &Did) -> Result<()> {
    let (inputs, outputs) = (&mut why.activity.inputs.items, &mut why.activity.outputs.items);
    let seqs = inputs.iter().map(|input| input.seq).chain(outputs.iter().map(|sent| sent.seq));
    let (index, mut own) = (history.index()?, BTreeSet::new());
    for seq in seqs.collect::<BTreeSet<_>>() {
        own.extend((index.entry(seq)?.actor == *agent).then_some(seq));
    }
    inputs.retain(|input| own.contains(&input.seq));
    outputs.retain(|sent| own.contains(&sent.seq));
    Ok(())
}

/// The answer from a proof, and if they are `wanted`, the payloads that it discloses.
pub fn in_proof(
    path: &Path,
    subject: &OsStr,
    wanted: bool,
) -> Result<(Answer, HashMap<Digest, Vec<u8>>)> {
    let mut search = Search::new(subject)?;
    read(path, |item| {
        if let Item::Entry(entry, _) = item {
            search.note(entry);
        }
    })?;
    let (mut account, mut payloads) = (Account::new(search.found(subject)?), HashMap::new());
    let mut size = 0;
    let Verified { owner, scope, entries, .. } = read(path, |item| match item {
        Item::Entry(entry, line) => account.note(entry, line),
        Item::Payload(hash, bytes) => {
            size += bytes.len();
            payloads.extend((wanted && size <= MAX_HELD).then_some((hash, bytes)));
        }
    })?;
    if wanted && size > MAX_HELD {
        return Err(Error::input("the proof's payloads are too large to show")
            .fix("ask for one made with `arc prove --why SEQ --disclose`"));
    }
    let why = account.finish().ok_or_else(|| unknown(subject))?;
    Ok((Answer { why, owner, scope, entries }, payloads))
}

impl Search {
    fn new(subject: &OsStr) -> Result<Self> {
        let number: Option<u64> = subject.to_str().and_then(|text| text.parse().ok());
        let path = number.is_none().then(|| words::world_path(subject)).transpose()?;
        Ok(Self { number, path, best: number.map(|seq| (0, seq)) })
    }

    fn note(&mut self, entry: &Entry) {
        let is_about = if self.path.is_some() {
            entry.path == self.path || entry.to == self.path
        } else {
            entry.began == self.number
        };
        self.best = self.best.max(is_about.then_some((rank(entry), entry.seq)));
    }

    fn found(&self, subject: &OsStr) -> Result<u64> {
        self.best.map(|(_, seq)| seq).ok_or_else(|| unknown(subject))
    }
}

/// What a [`Search`] would find among the entries that are `shown`.
fn find(index: &Index<'_>, subject: &OsStr, shown: impl Fn(&Entry) -> bool) -> Result<Option<u64>> {
    let found = match Search::new(subject)? {
        Search { path: Some(path), .. } => index.about(&path, shown)?,
        Search { number, .. } => {
            let number = number.filter(|seq| *seq < index.size());
            number.map(|seq| index.result_of(seq)).transpose()?.filter(shown)
        }
    };
    Ok(found.map(|entry| entry.seq))
}

fn read(path: &Path, visit: impl FnMut(Item<'_>)) -> Result<Verified> {
    let file = File::open(path).cannot("read", path.display()).map_err(Error::of_input)?;
    proof::read(BufReader::new(file), &Expect::default(), visit).map_err(|error| match error {
        proof::Error::Io(error) => Error::io("read", path.display(), error),
        proof::Error::Fault(fault) => broken(fault),
    })
}

fn unknown(subject: &OsStr) -> Error {
    Error::input(format!("there is no entry for {}", subject.display())).fix("see `arc log`")
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unverified, format!("the history does not hold: {cause}"))
}

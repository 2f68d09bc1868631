//! Finds an entry and its account, in a computer's log or in a proof.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use arc_aos::log::History;
use arc_aos::{Context as _, Error, ErrorKind, Result};
use arc_spec::proof::{self, Expect, Item, Verified};
use arc_spec::why::{Account, Inquiry, Why};
use arc_spec::{Action, Did, Digest, Entry, Outcome, WorldPath};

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
    let mut basis = in_log(history, seq.to_string().as_ref())?.why.basis;
    basis.insert(seq);
    Ok(basis)
}

/// Verifies the whole history, up to the head that its checkpoint vouches for.
pub fn in_log(history: &History, subject: &OsStr) -> Result<Answer> {
    let mut search = Search::new(subject)?;
    history
        .each_line(|line| Entry::parse(line).map(|entry| search.note(&entry)).map_err(broken))?;
    let (mut inquiry, mut head) = (Inquiry::new(search.found(subject)?), None);
    history.each_line(|line| {
        inquiry.replay(line).map(|state| head = Some(state.head())).map_err(broken)
    })?;
    let state = history.state();
    if head != Some(state.head()) {
        return Err(broken("it does not end at its signed head"));
    }
    let (why, owner) = (inquiry.finish().ok_or_else(|| unknown(subject))?, &state.identity().owner);
    Ok(Answer { why, owner: owner.clone(), scope: proof::HISTORY, entries: state.size() })
}

/// The entry that `subject` means, if the log had only those that are `shown`.
pub(super) fn among(
    history: &History,
    subject: &OsStr,
    shown: impl Fn(&Entry) -> bool,
) -> Result<Option<u64>> {
    let mut search = Search { best: None, ..Search::new(subject)? };
    history.each_line(|line| {
        let entry = Entry::parse(line).map_err(broken)?;
        if shown(&entry) {
            search.best =
                search.best.max(search.number.filter(|seq| *seq == entry.seq).map(|seq| (0, seq)));
            search.note(&entry);
        }
        Ok(())
    })?;
    Ok(search.best.map(|(_, seq)| seq))
}

/// Leaves only the inputs and the requests that are `agent`'s own.
pub(super) fn keep_own(history: &History, why: &mut Why, agent: &Did) -> Result<()> {
    let (inputs, outputs) = (&mut why.activity.inputs.items, &mut why.activity.outputs.items);
    let seqs = inputs.iter().map(|input| input.seq).chain(outputs.iter().map(|sent| sent.seq));
    let mut own: BTreeSet<u64> = seqs.collect();
    history.each_line(|line| {
        let entry = Entry::parse(line).map_err(broken)?;
        if entry.actor != *agent {
            own.remove(&entry.seq);
        }
        Ok(())
    })?;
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
        let rank = match entry.action {
            _ if entry.outcome == Outcome::Denied || !entry.action.is_in_world() => 1,
            Action::FileRead | Action::FileList => 2,
            Action::FileAttr => 3,
            _ => 4,
        };
        let is_about = if self.path.is_some() {
            entry.path == self.path || entry.to == self.path
        } else {
            entry.began == self.number
        };
        self.best = self.best.max(is_about.then_some((rank, entry.seq)));
    }

    fn found(&self, subject: &OsStr) -> Result<u64> {
        self.best.map(|(_, seq)| seq).ok_or_else(|| unknown(subject))
    }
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

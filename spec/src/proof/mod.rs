//! Proofs of a whole history, and their verifier.
//!
//! A proof is a header line, every stored line of the log, and a line with the signed checkpoint.

mod inclusion;

use std::fmt;
use std::io::{self, BufRead, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::inclusion::Excerpt;
use crate::checkpoint::Checkpoint;
use crate::{Did, Digest, Entry, Invalid, MAX_LINE, State, ensure};

const VERSION: u32 = 1;
/// The scope of a proof that holds every entry.
pub const HISTORY: &str = "history";
/// The scope of one that holds chosen entries.
pub const INCLUSION: &str = "inclusion";

/// What the reader knows from elsewhere, and the proof must agree with.
#[derive(Default)]
pub struct Expect {
    /// The owner.
    pub owner: Option<Did>,
    /// Checkpoints that the history must extend.
    pub checkpoints: Vec<Checkpoint>,
}

/// What a valid proof shows.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// `history`: every entry is here, and each was permitted. `inclusion`: the host signed these.
    pub scope: &'static str,
    /// The computer.
    pub did: Did,
    /// Its owner.
    pub owner: Did,
    /// How many entries there are.
    pub entries: u64,
    /// Who held it.
    pub epochs: Vec<Epoch>,
}

/// One lease in a history.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Its number, from 1.
    pub epoch: u64,
    /// The host that signed it.
    pub host: Did,
    /// The `seq` of the lease's entry.
    pub from: u64,
    /// Whether the owner took over, so that the end of the epoch before may be missing.
    pub gap: bool,
}

/// Why a proof was not accepted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not hold.
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// The first thing wrong with a proof.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub struct Fault {
    /// The line of the file, from 1.
    pub line: u64,
    /// The entry that belongs on that line, if one does.
    pub seq: Option<u64>,
    /// What is wrong.
    pub reason: Invalid,
}

#[derive(Serialize, Deserialize)]
struct Header {
    arc_proof: u32,
    scope: String,
    did: Did,
    entries: u64,
}

#[derive(Serialize, Deserialize)]
struct Trailer {
    /// The checkpoint covers the last line too. This tells a change in it from one in the checkpoint.
    head: Digest,
    checkpoint: String,
}

/// The line before the entries of the log that `state` has replayed, with its newline.
pub fn header(state: &State) -> String {
    to_line(&Header {
        arc_proof: VERSION,
        scope: HISTORY.into(),
        did: state.identity().did.clone(),
        entries: state.size(),
    }) + "\n"
}

/// The line after them, with its newline.
pub fn trailer(state: &State, checkpoint: String) -> String {
    to_line(&Trailer { head: state.head(), checkpoint }) + "\n"
}

/// Replays a proof, one line at a time.
pub fn verify(input: impl BufRead, expect: &Expect) -> Result<Verified, Error> {
    let mut lines = Lines { input, line: Vec::new(), number: 0, crlf: false };
    let header = read_header(lines.next(None)?).map_err(on_line(1))?;
    if header.scope == INCLUSION {
        return inclusion::verify(lines, &header, expect);
    }
    let mut state = State::begin(lines.next(Some(0))?).map_err(at_entry(0))?;
    let identity = state.identity().clone();
    if let Some(owner) = expect.owner.as_ref().filter(|owner| **owner != identity.owner) {
        return Err(at_entry(0)(Invalid::new(format!(
            "the owner is {}, not {owner}",
            identity.owner
        )))
        .into());
    }
    if header.did != identity.did {
        return Err(
            on_line(1)(Invalid::new("the header names another computer than entry 0")).into()
        );
    }
    let trailer = loop {
        let seq = state.size();
        let line = lines.next((seq < header.entries).then_some(seq))?;
        if line.starts_with(b"{\"head\"") || (seq >= header.entries && Entry::parse(line).is_err())
        {
            break read_exact::<Trailer>(line, "the closing checkpoint")
                .map_err(on_line(seq + 2))?;
        }
        let entry = Entry::parse(line).map_err(at_entry(seq))?;
        let hash = Digest::of(line);
        if entry.seq == seq && entry.prev != state.head() {
            return Err(blame_broken_link(seq, hash, &mut lines).into());
        }
        if entry.seq == seq - 1 && hash != state.head() {
            return Err(blame_rivals(seq, hash, &mut lines).into());
        }
        let step = state.check(entry).map_err(at_entry(seq))?;
        state.commit(step, line);
        for checkpoint in
            expect.checkpoints.iter().filter(|checkpoint| checkpoint.size() == state.size())
        {
            let disagrees = |reason| {
                Invalid::new(format!(
                    "the history up to here is not the one in the given checkpoint: {reason}"
                ))
            };
            checkpoint.verify(&state).map_err(disagrees).map_err(at_entry(seq))?;
        }
    };
    check_end(&state, &header, &trailer, expect)?;
    lines.expect_end()?;
    let epochs = state.leases().iter().map(|lease| Epoch {
        gap: lease.gap,
        epoch: lease.epoch,
        host: lease.host.clone(),
        from: lease.size,
    });
    Ok(Verified {
        scope: HISTORY,
        did: identity.did,
        owner: identity.owner,
        entries: state.size(),
        epochs: epochs.collect(),
    })
}

fn read_header(line: &[u8]) -> Result<Header, Invalid> {
    let version = serde_json::from_slice::<serde_json::Value>(line)
        .ok()
        .and_then(|header| header["arc_proof"].as_u64());
    if let Some(version) = version {
        ensure!(
            version == u64::from(VERSION),
            "the proof has format version {version}, and this arc reads {VERSION}"
        );
    }
    let header: Header = read_exact(line, "the header of an arc proof")?;
    ensure!(
        [HISTORY, INCLUSION].contains(&header.scope.as_str()),
        "the proof has the unknown scope {:?}",
        header.scope
    );
    Ok(header)
}

fn check_end(
    state: &State,
    header: &Header,
    trailer: &Trailer,
    expect: &Expect,
) -> Result<(), Fault> {
    let size = state.size();
    let here = || on_line(size + 2);
    let checkpoint = Checkpoint::parse(&trailer.checkpoint).map_err(here())?;
    if let Err(reason) = checkpoint.verify(state) {
        return Err(if size < checkpoint.size() && size < header.entries {
            at_entry(size)(Invalid::new(format!("it is missing: {reason}")))
        } else if trailer.head != state.head() {
            at_entry(size - 1)(Invalid::new(format!("it was changed or added: {reason}")))
        } else {
            here()(reason)
        });
    }
    // Three lines, an empty one and one signature: nothing can be added without notice.
    if trailer.head != state.head() || trailer.checkpoint.lines().count() != 5 {
        return Err(here()(Invalid::new("the closing line was changed")));
    }
    if header.entries != size {
        return Err(on_line(1)(Invalid::new(format!(
            "the header announces {} entries, and {size} are signed",
            header.entries
        ))));
    }
    match expect.checkpoints.iter().map(Checkpoint::size).find(|known| !(2..=size).contains(known))
    {
        Some(known) => Err(here()(Invalid::new(format!(
            "the history has {size} entries, and the given checkpoint covers {known}"
        )))),
        None => Ok(()),
    }
}

/// Entry `seq` does not follow the one before. If the next line vouches for it, the one before changed.
fn blame_broken_link(seq: u64, hash: Digest, lines: &mut Lines<impl BufRead>) -> Fault {
    if is_vouched_for(hash, lines) {
        at_entry(seq - 1)(Invalid::new(format!(
            "it was changed: its hash is not the `prev` of entry {seq}"
        )))
    } else {
        at_entry(seq)(Invalid::new(format!("its `prev` is not the hash of entry {}", seq - 1)))
    }
}

/// Two different lines claim to be entry `seq - 1`. The real one is the one that the next vouches for.
fn blame_rivals(seq: u64, hash: Digest, lines: &mut Lines<impl BufRead>) -> Fault {
    let added = if is_vouched_for(hash, lines) { seq - 1 } else { seq };
    at_entry(added)(Invalid::new(format!("it was added: two lines are numbered {}", seq - 1)))
}

fn is_vouched_for(hash: Digest, lines: &mut Lines<impl BufRead>) -> bool {
    lines.next(None).is_ok_and(|next| {
        Entry::parse(next).is_ok_and(|entry| entry.prev == hash)
            || serde_json::from_slice::<Trailer>(next).is_ok_and(|trailer| trailer.head == hash)
    })
}

/// No signature covers a header or a trailer, so each has exactly one spelling.
fn read_exact<T: Serialize + DeserializeOwned>(line: &[u8], what: &str) -> Result<T, Invalid> {
    let value = serde_json::from_slice(line).ok().filter(|value| to_line(value).as_bytes() == line);
    value.ok_or_else(|| Invalid::new(format!("it is not {what}")))
}

fn to_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn on_line(line: u64) -> impl Fn(Invalid) -> Fault {
    move |reason| Fault { line, seq: None, reason }
}

fn at_entry(seq: u64) -> impl Fn(Invalid) -> Fault {
    move |reason| Fault { line: seq + 2, seq: Some(seq), reason }
}

struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    /// Whether the file passed through Windows, going by its first line.
    crlf: bool,
}

impl<R: BufRead> Lines<R> {
    fn expect_end(&mut self) -> Result<(), Error> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(());
        }
        Err(on_line(self.number + 1)(Invalid::new("there is more after the proof's last line"))
            .into())
    }

    /// The next line, on which entry `seq` belongs, without its ending.
    fn next(&mut self, seq: Option<u64>) -> Result<&[u8], Error> {
        self.number += 1;
        self.line.clear();
        self.input.by_ref().take(MAX_LINE as u64 + 2).read_until(b'\n', &mut self.line)?;
        let mut line = &self.line[..];
        if self.number == 1 {
            self.crlf = line.ends_with(b"\r\n");
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        let reason = match line.strip_suffix(if self.crlf { &b"\r\n"[..] } else { b"\n" }) {
            _ if self.number == 1
                && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff")) =>
            {
                "the file was saved as UTF-16, and a proof is UTF-8"
            }
            Some(line) => return Ok(line),
            None if line.len() > MAX_LINE => "the line is longer than 1 MiB",
            None if line.ends_with(b"\n") => "the line ends otherwise than the first one",
            None if line.is_empty() => "the proof is cut short before this line",
            None => "the proof is cut short: this line has no newline at its end",
        };
        Err(Fault { line: self.number, seq, reason: Invalid::new(reason) }.into())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seq {
            Some(seq) => write!(f, "entry {seq} (line {}): {}", self.line, self.reason),
            None => write!(f, "line {}: {}", self.line, self.reason),
        }
    }
}

//! Proofs, and their verifier.
//!
//! A proof is a header, then a whole history or chosen entries of one, then any payloads.

mod anchor;
mod history;
mod inclusion;
mod lines;
mod payloads;

use std::collections::HashSet;
use std::fmt;
use std::io::{self, BufRead};

use serde::{Deserialize, Serialize};

pub use self::anchor::{Anchor, Anchored, Lineage};
pub use self::history::trailer;
pub use self::inclusion::{audit, opening};
use self::lines::{Lines, on_line, read_exact, to_line};
pub use self::payloads::{MAX_PAYLOADS, payload};
use crate::checkpoint::Checkpoint;
use crate::identity::Identity;
use crate::witness::WitnessKey;
use crate::{Did, Digest, Entry, Invalid, Lease, PublicKey, State, Time, ensure};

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
    /// Witnesses, each of which must have cosigned the proof's checkpoint.
    pub witnesses: Vec<WitnessKey>,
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
    /// The latest of the owner's keys that vouches for its last host.
    pub owner_key: PublicKey,
    /// How many entries there are.
    pub entries: u64,
    /// Who held it.
    pub epochs: Vec<Epoch>,
    /// Who cosigned its checkpoint. Anyone can be a witness, so only a known key means anything.
    pub witnesses: Vec<Witnessed>,
    /// How many payloads it discloses.
    pub payloads: usize,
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

/// One cosignature.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Witnessed {
    /// Whose it is.
    pub key: WitnessKey,
    /// When, by their clock.
    pub time: Time,
}

/// The checkpoint in a proof: the host's signature, and then one by each of these witnesses.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Head {
    checkpoint: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    witnesses: Vec<WitnessKey>,
}

/// A part of a proof, as it comes by. None counts until the whole proof has verified.
pub enum Item<'a> {
    /// An entry, and its line.
    Entry(&'a Entry, &'a [u8]),
    /// A payload, and its hash.
    Payload(Digest, Vec<u8>),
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
    /// How the history contradicts a checkpoint that was given, if that is what is wrong.
    pub conflict: Option<Conflict>,
}

/// How a history can contradict a checkpoint of the same computer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Conflict {
    /// It has other entries.
    Fork,
    /// It has fewer.
    Rollback,
}

/// A proof's first line.
#[derive(Serialize, Deserialize)]
pub struct Header {
    arc_proof: u32,
    scope: String,
    did: Did,
    entries: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    payloads: Vec<Digest>,
}

struct Reading<'a> {
    /// The payloads that no entry has named yet.
    unnamed: HashSet<Digest>,
    visit: &'a mut dyn FnMut(Item<'_>),
}

/// Checks a proof, one line at a time.
pub fn verify(input: impl BufRead, expect: &Expect) -> Result<Verified, Error> {
    read(input, expect, |_| ())
}

/// The same, showing `visit` each entry and each payload.
pub fn read(
    input: impl BufRead,
    expect: &Expect,
    mut visit: impl FnMut(Item<'_>),
) -> Result<Verified, Error> {
    let mut lines = Lines::new(input);
    let header = Header::read(lines.next(None)?).map_err(on_line(1))?;
    let mut reading =
        Reading { unnamed: header.payloads.iter().copied().collect(), visit: &mut visit };
    let verified = match header.scope.as_str() {
        INCLUSION => inclusion::verify(&mut lines, &header, expect, &mut reading),
        _ => history::verify(&mut lines, &header, expect, &mut reading),
    }?;
    if !reading.unnamed.is_empty() {
        return Err(on_line(1)(Invalid::new("it announces a payload that no entry has")).into());
    }
    for hash in header.payloads {
        visit(Item::Payload(hash, payloads::read(&mut lines, hash)?));
    }
    lines.expect_end().map(|()| verified)
}

impl Header {
    /// That of a proof of the log that `state` has replayed: whole, or of `chosen` entries.
    pub fn new(state: &State, chosen: Option<u64>, payloads: Vec<Digest>) -> Self {
        Self {
            arc_proof: VERSION,
            scope: if chosen.is_some() { INCLUSION } else { HISTORY }.into(),
            did: state.identity().did.clone(),
            entries: chosen.unwrap_or(state.size()),
            payloads,
        }
    }

    /// The line, with its newline.
    pub fn to_line(&self) -> String {
        to_line(self) + "\n"
    }

    fn read(line: &[u8]) -> Result<Self, Invalid> {
        let version = serde_json::from_slice::<serde_json::Value>(line)
            .ok()
            .and_then(|header| header["arc_proof"].as_u64());
        if let Some(version) = version {
            ensure!(
                version == u64::from(VERSION),
                "the proof has format version {version}, and this arc reads {VERSION}"
            );
        }
        let header: Self = read_exact(line, "the header of an arc proof")?;
        ensure!(
            [HISTORY, INCLUSION].contains(&header.scope.as_str()),
            "the proof has the unknown scope {:?}",
            header.scope
        );
        ensure!(header.payloads.len() <= MAX_PAYLOADS, "it has over {MAX_PAYLOADS} payloads");
        Ok(header)
    }
}

impl Head {
    /// Adds a witness's signature line, given without its newline.
    pub fn cosigned(&mut self, witness: WitnessKey, line: &str) {
        self.checkpoint = format!("{}{line}\n", self.checkpoint);
        self.witnesses.push(witness);
    }

    /// The note, with all its signatures.
    pub fn checkpoint(&self) -> &str {
        &self.checkpoint
    }

    /// Who has cosigned it.
    pub fn witnesses(&self) -> &[WitnessKey] {
        &self.witnesses
    }

    /// Each line after the host's signature must be accounted for, so that none changes unnoticed.
    fn check_signatures(
        &self,
        checkpoint: &Checkpoint,
        expect: &Expect,
    ) -> Result<Vec<Witnessed>, Invalid> {
        let more: Vec<&str> = self.checkpoint.lines().skip(5).collect();
        ensure!(more.len() == self.witnesses.len(), "its checkpoint's signatures were changed");
        let found = self.witnesses.iter().zip(more).map(|(key, line)| {
            let wrong = || Invalid::new(format!("{} did not cosign its checkpoint", key.name()));
            let (_, time) = key.find(checkpoint, line).ok_or_else(wrong)?;
            Ok(Witnessed { key: key.clone(), time })
        });
        let found = found.collect::<Result<_, Invalid>>()?;
        match expect.witnesses.iter().find(|wanted| !self.witnesses.contains(wanted)) {
            Some(wanted) => Err(Invalid::new(format!("the witness {wanted} has not cosigned it"))),
            None => Ok(found),
        }
    }
}

impl From<String> for Head {
    fn from(checkpoint: String) -> Self {
        Self { checkpoint, witnesses: Vec::new() }
    }
}

impl Expect {
    fn check_owner(&self, identity: &Identity) -> Result<(), Invalid> {
        match self.owner.as_ref().filter(|owner| **owner != identity.owner) {
            Some(owner) => {
                Err(Invalid::new(format!("the owner is {}, not {owner}", identity.owner)))
            }
            None => Ok(()),
        }
    }
}

impl Epoch {
    fn of(lease: &Lease) -> Self {
        Self { epoch: lease.epoch, host: lease.host.clone(), from: lease.size, gap: lease.gap }
    }
}

impl Reading<'_> {
    fn entry(&mut self, entry: &Entry, line: &[u8]) {
        if !self.unnamed.is_empty() {
            entry.payloads().for_each(|hash| _ = self.unnamed.remove(&hash));
        }
        (self.visit)(Item::Entry(entry, line));
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seq {
            Some(seq) => write!(f, "entry {seq} (line {}): {}", self.line, self.reason),
            None => write!(f, "line {}: {}", self.line, self.reason),
        }?;
        f.write_str(match self.conflict {
            Some(Conflict::Fork) => ". This is a fork",
            Some(Conflict::Rollback) => ". This is a rollback, or an old proof",
            None => "",
        })
    }
}

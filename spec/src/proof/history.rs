//! Proofs of a whole history: every stored line of the log, and a line with its signed head.

use std::io::BufRead;

use serde::{Deserialize, Serialize};

use super::lines::{Lines, at_entry, on_line, read_exact, to_line};
use super::{Conflict, Epoch, Error, Expect, Fault, HISTORY, Head, Header, Reading, Verified};
use crate::checkpoint::{self, Checkpoint};
use crate::{Digest, Entry, Invalid, State};

#[derive(Serialize, Deserialize)]
struct Trailer {
    /// The checkpoint covers the last line too. This tells a change in it from one in the checkpoint.
    head: Digest,
    #[serde(flatten)]
    signed: Head,
}

/// The line after the entries of the log that `state` has replayed, with its newline.
pub fn trailer(state: &State, signed: impl Into<Head>) -> String {
    to_line(&Trailer { head: state.head(), signed: signed.into() }) + "\n"
}

/// Replays what follows the header, up to the payloads.
pub(super) fn verify(
    lines: &mut Lines<impl BufRead>,
    header: &Header,
    expect: &Expect,
    reading: &mut Reading<'_>,
) -> Result<Verified, Error> {
    let first = lines.next(Some(0))?;
    let mut state = State::begin(first).map_err(at_entry(0))?;
    expect.check_owner(state.identity()).map_err(at_entry(0))?;
    if header.did != state.identity().did {
        return Err(
            on_line(1)(Invalid::new("the header names another computer than entry 0")).into()
        );
    }
    reading.entry(&Entry::parse(first).map_err(at_entry(0))?, first);
    let trailer = loop {
        let seq = state.size();
        let line = lines.next((seq < header.entries).then_some(seq))?;
        if line.starts_with(b"{\"head\"") || (seq >= header.entries && Entry::parse(line).is_err())
        {
            break read_exact::<Trailer>(line, "the closing checkpoint")
                .map_err(on_line(seq + 2))?;
        }
        let entry = Entry::parse(line).map_err(at_entry(seq))?;
        if entry.seq == seq && entry.prev != state.head() {
            return Err(blame_broken_link(seq, Digest::of(line), lines).into());
        }
        if entry.seq == seq - 1 && Digest::of(line) != state.head() {
            return Err(blame_rivals(seq, Digest::of(line), lines).into());
        }
        reading.entry(&entry, line);
        let step = state.check(entry).map_err(at_entry(seq))?;
        state.commit(step, line);
        for known in expect.checkpoints.iter().filter(|known| known.size() == state.size()) {
            known.verify(&state).map_err(|reason| Fault {
                conflict: is_of(known, &state).then_some(Conflict::Fork),
                ..at_entry(seq)(Invalid::new(format!(
                    "the history up to here is not the one in the given checkpoint: {reason}"
                )))
            })?;
        }
    };
    let (checkpoint, here) = (check_end(&state, header, &trailer)?, on_line(state.size() + 2));
    let witnesses = trailer.signed.check_signatures(&checkpoint, expect).map_err(&here)?;
    let size = state.size();
    if let Some(known) = expect.checkpoints.iter().find(|known| !(2..=size).contains(&known.size()))
    {
        let reason = format!(
            "the history has {size} entries, and the given checkpoint covers {}",
            known.size()
        );
        let conflict = (known.size() > size && is_of(known, &state)).then_some(Conflict::Rollback);
        return Err(Fault { conflict, ..here(Invalid::new(reason)) }.into());
    }
    let identity = state.identity().clone();
    Ok(Verified {
        scope: HISTORY,
        did: identity.did,
        owner: identity.owner,
        owner_key: identity.owner_key,
        entries: size,
        epochs: state.leases().iter().map(Epoch::of).collect(),
        witnesses,
        payloads: header.payloads.len(),
    })
}

/// Whether `known` is a checkpoint of this computer. Only the signature of an epoch that the
/// history has reached can be checked.
fn is_of(known: &Checkpoint, state: &State) -> bool {
    let did = &state.identity().did;
    let epoch = known.origin().rsplit('/').next().and_then(|epoch| epoch.parse().ok());
    epoch.filter(|epoch| known.origin() == checkpoint::origin(did, *epoch)).is_some_and(|epoch| {
        state.leases().iter().filter(|lease| lease.epoch == epoch).all(|lease| {
            checkpoint::LogKey::of(did, lease).and_then(|key| known.verify_signature(&key)).is_ok()
        })
    })
}

fn check_end(state: &State, header: &Header, trailer: &Trailer) -> Result<Checkpoint, Fault> {
    let size = state.size();
    let here = || on_line(size + 2);
    let checkpoint = Checkpoint::parse(&trailer.signed.checkpoint).map_err(here())?;
    if let Err(reason) = checkpoint.verify(state) {
        return Err(if size < checkpoint.size() && size < header.entries {
            at_entry(size)(Invalid::new(format!("it is missing: {reason}")))
        } else if trailer.head != state.head() {
            at_entry(size - 1)(Invalid::new(format!("it was changed or added: {reason}")))
        } else {
            here()(reason)
        });
    }
    if trailer.head != state.head() {
        return Err(here()(Invalid::new("the closing line was changed")));
    }
    if header.entries != size {
        return Err(on_line(1)(Invalid::new(format!(
            "the header announces {} entries, and {size} are signed",
            header.entries
        ))));
    }
    Ok(checkpoint)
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

//! Proofs of chosen entries, which reveal no others and show only that the host signed these.

use std::io::BufRead;

use serde::{Deserialize, Serialize};
use tlog_tiles::{Hash, check_record, record_hash};

use super::lines::{Lines, on_line, read_exact, to_line};
use super::{
    Anchor, Anchored, Epoch, Error, Expect, Head, Header, INCLUSION, Lineage, Reading, Verified,
};
use crate::checkpoint::Checkpoint;
use crate::{Digest, Entry, Invalid, Subtrees, ensure};

/// The second line.
#[derive(Serialize, Deserialize)]
struct Opening {
    anchor: Anchor,
    #[serde(flatten)]
    head: Head,
}

/// The RFC 6962 audit path of the entry on the line before, from the leaf up.
#[derive(Serialize, Deserialize)]
struct Audit {
    audit: Vec<Digest>,
}

/// The line after the header, given the signed head of the log that `lineage` is of.
pub fn opening(lineage: &Lineage, head: Head) -> Result<String, Invalid> {
    Ok(to_line(&Opening { anchor: lineage.anchor()?, head }) + "\n")
}

/// The line after the entry `seq`.
pub fn audit(tree: &impl Subtrees, seq: u64) -> Result<String, Invalid> {
    let audit = tree.inclusion(seq)?.into_iter().map(Digest).collect();
    Ok(to_line(&Audit { audit }) + "\n")
}

/// Checks what follows the header, up to the payloads.
pub(super) fn verify(
    lines: &mut Lines<impl BufRead>,
    header: &Header,
    expect: &Expect,
    reading: &mut Reading<'_>,
) -> Result<Verified, Error> {
    let Opening { anchor, head } =
        read_exact(lines.next(None)?, "a birth, a lease and a checkpoint").map_err(on_line(2))?;
    let (anchored, checkpoint) = check_opening(&anchor, &head, expect).map_err(on_line(2))?;
    let witnesses = head.check_signatures(&checkpoint, expect).map_err(on_line(2))?;
    let Anchored { identity, lease, keys, signer, .. } = anchored;
    if header.did != identity.did || header.entries == 0 {
        return Err(
            on_line(1)(Invalid::new("the header names another computer, or no entry")).into()
        );
    }
    let mut last = None;
    for _ in 0..header.entries {
        let here = on_line(lines.number + 1);
        let line = lines.next(None)?.to_vec();
        let entry = Entry::parse(&line).map_err(&here)?;
        let Audit { audit } =
            read_exact(lines.next(None)?, "an audit path").map_err(on_line(lines.number))?;
        let (seq, path) = (entry.seq, audit.into_iter().map(|hash| Hash(hash.0)).collect());
        let leaf = record_hash(&line);
        if last.replace(seq) >= Some(seq)
            || check_record(&path, checkpoint.size(), checkpoint.root(), seq, leaf).is_err()
        {
            return Err(here(Invalid::new(format!(
                "this is not entry {seq} of the signed history, or is out of order"
            )))
            .into());
        }
        if let Some(order) = &entry.order {
            order.signer(&identity.did, &keys).map_err(here)?;
        }
        reading.entry(&entry, &line);
    }
    Ok(Verified {
        scope: INCLUSION,
        did: identity.did,
        owner: identity.owner,
        owner_key: signer,
        entries: header.entries,
        epochs: vec![Epoch::of(&lease)],
        witnesses,
        payloads: header.payloads.len(),
    })
}

fn check_opening(
    anchor: &Anchor,
    head: &Head,
    expect: &Expect,
) -> Result<(Anchored, Checkpoint), Invalid> {
    let (anchored, checkpoint) = (anchor.verify()?, Checkpoint::parse(&head.checkpoint)?);
    expect.check_owner(&anchored.identity)?;
    checkpoint.verify_signature(&anchored.log_key()?)?;
    ensure!(checkpoint.size() > anchored.lease.size, "its checkpoint is from before its lease");
    ensure!(
        expect
            .checkpoints
            .iter()
            .all(|known| (known.size(), known.root()) == (checkpoint.size(), checkpoint.root())),
        "a proof of chosen entries can be held only to a checkpoint of its own {} entries",
        checkpoint.size()
    );
    Ok((anchored, checkpoint))
}

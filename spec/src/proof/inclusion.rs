//! Proofs of chosen entries, which reveal no others and show only that the host signed these.

use std::collections::BTreeMap;
use std::io::BufRead;

use serde::{Deserialize, Serialize};
use tlog_tiles::{Hash, check_record, node_hash, record_hash};

use super::{
    Epoch, Error, Expect, Header, INCLUSION, Lines, VERSION, Verified, on_line, read_exact, to_line,
};
use crate::checkpoint::Checkpoint;
use crate::identity::{Birth, Identity};
use crate::{Digest, Entry, Invalid, Lease, Order, SignedOrder, State, ensure};

/// Gathers a proof from the lines of a log. It holds 64 bytes for each.
pub struct Excerpt {
    chosen: BTreeMap<u64, Option<String>>,
    leaves: Vec<Hash>,
    birth: Option<Birth>,
    lease: Option<SignedOrder>,
}

/// What ties a checkpoint to an owner.
#[derive(Serialize, Deserialize)]
struct Anchor {
    birth: Birth,
    lease: SignedOrder,
    checkpoint: String,
}

/// The RFC 6962 audit path of the entry on the line before, from the leaf up.
#[derive(Serialize, Deserialize)]
struct Audit {
    audit: Vec<Digest>,
}

impl Excerpt {
    /// An excerpt of the entries with these numbers.
    pub fn new(chosen: impl IntoIterator<Item = u64>) -> Self {
        Self {
            chosen: chosen.into_iter().map(|seq| (seq, None)).collect(),
            leaves: Vec::new(),
            birth: None,
            lease: None,
        }
    }

    /// Takes the next line of the log that `state` has replayed whole.
    pub fn push(&mut self, line: &[u8], state: &State) -> Result<(), Invalid> {
        let seq = self.leaves.len() as u64;
        if seq == 0 {
            self.birth = Entry::parse(line)?.birth.map(|birth| *birth);
        } else if state.lease().is_some_and(|lease| lease.size == seq) {
            self.lease = Entry::parse(line)?.order.map(|order| *order);
        }
        if let Some(slot) = self.chosen.get_mut(&seq) {
            *slot = Some(String::from_utf8_lossy(line).into());
        }
        self.leaves.push(record_hash(line));
        Ok(())
    }

    /// The proof, given a checkpoint of all the lines.
    pub fn finish(self, state: &State, checkpoint: String) -> Result<String, Invalid> {
        let (birth, lease) =
            self.birth.zip(self.lease).ok_or_else(|| Invalid::new("the log has no lease"))?;
        // A last node without a sibling moves up as it is, which gives the tree of RFC 6962.
        let above = |level: &Vec<Hash>| {
            let parents = level.chunks(2).filter_map(|pair| pair.iter().copied().reduce(node_hash));
            (level.len() > 1).then(|| parents.collect())
        };
        let levels: Vec<Vec<Hash>> = std::iter::successors(Some(self.leaves), above).collect();
        let header = Header {
            arc_proof: VERSION,
            scope: INCLUSION.into(),
            did: state.identity().did.clone(),
            entries: self.chosen.len() as u64,
        };
        let mut lines = vec![to_line(&header), to_line(&Anchor { birth, lease, checkpoint })];
        for (seq, line) in self.chosen {
            lines.push(line.ok_or_else(|| Invalid::new(format!("there is no entry {seq}")))?);
            let sibling = |(height, level): (usize, &Vec<Hash>)| {
                level.get(usize::try_from((seq >> height) ^ 1).ok()?).map(|hash| Digest(hash.0))
            };
            lines.push(to_line(&Audit {
                audit: levels.iter().enumerate().filter_map(sibling).collect(),
            }));
        }
        Ok(lines.join("\n") + "\n")
    }
}

/// Checks all that follows the header.
pub(super) fn verify(
    mut lines: Lines<impl BufRead>,
    header: &Header,
    expect: &Expect,
) -> Result<Verified, Error> {
    let (identity, lease, checkpoint) =
        check_anchor(lines.next(None)?, expect).map_err(on_line(2))?;
    if header.did != identity.did || header.entries == 0 {
        return Err(
            on_line(1)(Invalid::new("the header names another computer, or no entry")).into()
        );
    }
    let mut last = None;
    for _ in 0..header.entries {
        let here = on_line(lines.number + 1);
        let line = lines.next(None)?;
        let (seq, leaf) = (Entry::parse(line).map_err(&here)?.seq, record_hash(line));
        let Audit { audit } =
            read_exact(lines.next(None)?, "an audit path").map_err(on_line(lines.number))?;
        let path: Vec<Hash> = audit.into_iter().map(|hash| Hash(hash.0)).collect();
        if last.replace(seq) >= Some(seq)
            || check_record(&path, checkpoint.size(), checkpoint.root(), seq, leaf).is_err()
        {
            return Err(here(Invalid::new(format!(
                "this is not entry {seq} of the signed history, or is out of order"
            )))
            .into());
        }
    }
    lines.expect_end()?;
    let epochs =
        vec![Epoch { epoch: lease.epoch, host: lease.host, from: lease.size, gap: lease.gap }];
    Ok(Verified {
        scope: INCLUSION,
        did: identity.did,
        owner: identity.owner,
        entries: header.entries,
        epochs,
    })
}

fn check_anchor(line: &[u8], expect: &Expect) -> Result<(Identity, Lease, Checkpoint), Invalid> {
    let Anchor { birth, lease: order, checkpoint: text } =
        read_exact(line, "a birth, a lease and a checkpoint")?;
    let (identity, checkpoint) = (birth.verify()?, Checkpoint::parse(&text)?);
    ensure!(
        expect.owner.as_ref().is_none_or(|owner| *owner == identity.owner),
        "the owner is {}, not the one that was given",
        identity.owner
    );
    order.verify(&identity)?;
    let Order::Lease(lease) = order.body else { return Err(Invalid::new("its order is no lease")) };
    checkpoint.verify_signature(&identity.did, &lease)?;
    // Three lines, an empty one and one signature: nothing can be added without notice.
    ensure!(
        text.lines().count() == 5 && checkpoint.size() > lease.size,
        "its checkpoint was changed, or is from before its lease"
    );
    ensure!(
        expect
            .checkpoints
            .iter()
            .all(|known| (known.size(), known.root()) == (checkpoint.size(), checkpoint.root())),
        "a proof of chosen entries can be held only to a checkpoint of its own {} entries",
        checkpoint.size()
    );
    Ok((identity, lease, checkpoint))
}

//! What ties a host's key to an owner, for a reader who does not get the history between them.

use serde::{Deserialize, Serialize};

use crate::checkpoint::LogKey;
use crate::identity::{Birth, Identity};
use crate::{Entry, Invalid, Lease, Order, PublicKey, SignedOrder, Time, ensure, webvh};

/// The most DID logs of the owner in one anchor. A log that a later one extends is left out.
const MAX_LOGS: usize = 8;

/// A computer's birth, its owner's later keys, and its last lease. Not yet checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    birth: Birth,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    owner_logs: Vec<Vec<String>>,
    lease: SignedOrder,
    /// The last rotation under that lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rotation: Option<SignedOrder>,
}

/// What a checked [`Anchor`] established.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Anchored {
    /// The computer, with the latest of its owner's keys.
    pub identity: Identity,
    /// The lease.
    pub lease: Lease,
    /// The latest of the owner's keys that vouches for it. Anyone can add a later DID log.
    pub signer: PublicKey,
    /// When that key was made.
    pub since: Time,
    /// All that the owner has had.
    pub keys: Vec<PublicKey>,
}

/// Finds an [`Anchor`], and the computer's DID log, in the lines of a valid log.
#[derive(Default)]
pub struct Lineage {
    birth: Option<Birth>,
    owner_logs: Vec<Vec<String>>,
    lease: Option<SignedOrder>,
    rotation: Option<SignedOrder>,
    computer_log: Vec<String>,
}

impl Lineage {
    /// Whether it takes anything from this line.
    pub fn needs(line: &[u8]) -> bool {
        // In an entry's one spelling, the action is the fifth field, and nothing before it is escaped.
        let action = line.split(|byte| *byte == b'"').nth(17).unwrap_or_default();
        matches!(action, b"computer.create" | b"lease.start" | b"owner.rotate" | b"did.update")
    }

    /// Takes the next line, or the next that it needs.
    pub fn push(&mut self, line: &[u8]) -> Result<(), Invalid> {
        if !Self::needs(line) {
            return Ok(());
        }
        let entry = Entry::parse(line)?;
        if let Some(birth) = entry.birth {
            self.computer_log.clone_from(&birth.computer_log);
            self.birth = Some(*birth);
        }
        match entry.order.as_deref() {
            Some(order @ SignedOrder { body: Order::Lease(lease), .. }) => {
                self.add_owner_log(&lease.owner_log);
                (self.lease, self.rotation) = (Some(order.clone()), None);
            }
            Some(order @ SignedOrder { body: Order::Rotate { owner_log, .. }, .. }) => {
                self.add_owner_log(owner_log);
                self.rotation = Some(order.clone());
            }
            Some(SignedOrder { body: Order::Mirror(line), .. }) => {
                self.computer_log.push(line.clone());
            }
            _ => {}
        }
        Ok(())
    }

    /// The computer's `did.jsonl`. Past its birth, no replay has checked it.
    pub fn computer_log(&self) -> String {
        self.computer_log.join("\n")
    }

    /// Whether a rotation has come since the last lease.
    pub fn is_rotated(&self) -> bool {
        self.rotation.is_some()
    }

    /// The anchor of the last lease.
    pub fn anchor(&self) -> Result<Anchor, Invalid> {
        let found = self.birth.clone().zip(self.lease.clone());
        let (birth, lease) = found.ok_or_else(|| Invalid::new("the log has no lease"))?;
        Ok(Anchor {
            birth,
            owner_logs: self.owner_logs.clone(),
            lease,
            rotation: self.rotation.clone(),
        })
    }

    fn add_owner_log(&mut self, lines: &[String]) {
        if !lines.is_empty() {
            self.owner_logs.retain(|old| !lines.starts_with(old));
            self.owner_logs.push(lines.to_vec());
        }
    }
}

impl Anchor {
    /// Checks that the computer's owner signed the lease, with any key that they have had.
    pub fn verify(&self) -> Result<Anchored, Invalid> {
        ensure!(self.owner_logs.len() <= MAX_LOGS, "it has more than {MAX_LOGS} DID logs");
        let mut identity = self.birth.verify()?;
        let mut dated = webvh::resolve(&self.birth.owner_log.join("\n"), None)?.keys;
        // A key that was replaced before the birth has no say.
        dated.retain(|(key, _)| *key == identity.owner_key);
        for log in &self.owner_logs {
            let (rotated, more) = identity.rotated(log)?;
            identity = rotated;
            dated.extend(more);
        }
        let Order::Lease(lease) = self.lease.body.clone() else {
            return Err(Invalid::new("its order is no lease"));
        };
        let keys: Vec<PublicKey> = dated.iter().map(|(key, _)| key.clone()).collect();
        let mut signer = self.lease.signer(&identity.did, &keys)?;
        if let Some(rotation) = &self.rotation {
            ensure!(
                matches!(&rotation.body, Order::Rotate { host, epoch, .. } if (host, *epoch) == (&lease.host, lease.epoch)),
                "its rotation is not under its lease"
            );
            signer = rotation.signer(&identity.did, &keys)?;
        }
        let since = dated.iter().filter(|(key, _)| key == signer).map(|(_, time)| *time).min();
        Ok(Anchored {
            identity,
            lease,
            signer: signer.clone(),
            since: since.unwrap_or_default(),
            keys,
        })
    }
}

impl Anchored {
    /// The key that signs the checkpoints of the lease's epoch.
    pub fn log_key(&self) -> Result<LogKey, Invalid> {
        LogKey::of(&self.identity.did, &self.lease)
    }
}

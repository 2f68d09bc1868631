//! C2SP `tlog-witness` and `tlog-cosignature`: a third party's word that it has seen no other
//! history than this one.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::Signature;
use tlog_tiles::{EMPTY_HASH, Hash, check_tree};

use crate::checkpoint::{Checkpoint, split_key};
use crate::{Invalid, PublicKey, SecretKey, Time, ensure, stored_as_string};

/// The signed-note algorithm byte of an Ed25519 cosignature.
const COSIGNATURE: u8 = 4;
const MAX_NAME: usize = 255;
/// The most hashes in a consistency proof.
const MAX_PROOF: usize = 63;

/// A witness's name and public key, spelled as a signed note's verifier key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WitnessKey {
    name: String,
    key: PublicKey,
}

/// The body of an `add-checkpoint` call.
pub struct Submission {
    /// The size at which the log believes the witness to be.
    pub old: u64,
    /// Leads from there to the checkpoint.
    pub proof: Vec<[u8; 32]>,
    /// What is to be cosigned.
    pub checkpoint: Checkpoint,
}

impl WitnessKey {
    /// The key of the witness `name`.
    pub fn new(name: &str, key: PublicKey) -> Result<Self, Invalid> {
        ensure!(
            signed_note::is_key_name_valid(name)
                && name.len() <= MAX_NAME
                && !name.contains(char::is_control),
            "a witness's name has 1 to {MAX_NAME} bytes, and no space or plus sign"
        );
        Ok(Self { name: name.into(), key })
    }

    /// The witness's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The signature line with which this witness, whose secret is `key`, vouches for `checkpoint`.
    pub fn cosign(&self, checkpoint: &Checkpoint, key: &SecretKey, now: Time) -> String {
        let seconds = now.seconds().max(1).unsigned_abs();
        let signature = key.sign(&message(checkpoint, seconds));
        let bytes = [&self.id().to_be_bytes()[..], &seconds.to_be_bytes(), &signature].concat();
        format!("— {} {}\n", self.name, BASE64_STANDARD.encode(bytes))
    }

    /// The line among `lines` that is this witness's valid cosignature of `checkpoint`, and its time.
    pub fn find<'a>(&self, checkpoint: &Checkpoint, lines: &'a str) -> Option<(&'a str, Time)> {
        lines.lines().find_map(|line| {
            let found = Signature::from_bytes(line.as_bytes()).ok()?;
            let (seconds, signature) = found.signature().split_first_chunk()?;
            let seconds = u64::from_be_bytes(*seconds);
            let is_valid = (found.name(), found.id()) == (self.name(), self.id())
                && self.key.signed(&message(checkpoint, seconds), signature);
            Some((line, Time::from_seconds(seconds.try_into().ok()?))).filter(|_| is_valid)
        })
    }

    fn tagged(&self) -> Vec<u8> {
        [&[COSIGNATURE][..], self.key.as_bytes()].concat()
    }

    fn id(&self) -> u32 {
        signed_note::key_id(&self.name, &self.tagged())
    }
}

impl Submission {
    /// Reads a request's body.
    pub fn parse(body: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid::new("it is not an old size, a proof and a checkpoint");
        let (head, checkpoint) = body.split_once("\n\n").ok_or_else(malformed)?;
        let mut lines = head.split('\n');
        let digits =
            lines.next().and_then(|line| line.strip_prefix("old ")).ok_or_else(malformed)?;
        let old = digits.parse().ok().filter(|old: &u64| old.to_string() == digits);
        let hash = |line| BASE64_STANDARD.decode(line).ok()?.try_into().ok();
        let proof = lines.map(hash).collect::<Option<Vec<_>>>();
        let (old, proof) =
            old.zip(proof.filter(|proof| proof.len() <= MAX_PROOF)).ok_or_else(malformed)?;
        Ok(Self { old, proof, checkpoint: Checkpoint::parse(checkpoint)? })
    }

    /// Whether the checkpoint extends the `latest` one that the witness cosigned.
    pub fn extends(&self, latest: Option<&Checkpoint>) -> bool {
        let (size, root) = (self.checkpoint.size(), self.checkpoint.root());
        let proof: Vec<Hash> = self.proof.iter().copied().map(Hash).collect();
        match latest.filter(|latest| latest.size() > 0) {
            None => proof.is_empty() && (size > 0 || root == EMPTY_HASH),
            Some(old) => check_tree(&proof, size, root, old.size(), old.root()).is_ok(),
        }
    }
}

impl fmt::Display for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "old {}", self.old)?;
        self.proof.iter().try_for_each(|hash| writeln!(f, "{}", BASE64_STANDARD.encode(hash)))?;
        write!(f, "\n{}", self.checkpoint.text())
    }
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:08x}+{}", self.name, self.id(), BASE64_STANDARD.encode(self.tagged()))
    }
}

impl FromStr for WitnessKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = || Invalid::new("it is not the verifier key of an Ed25519 cosigner");
        let (name, key) = split_key(text, COSIGNATURE).ok_or_else(wrong)?;
        Self::new(name, key)
    }
}

stored_as_string!(WitnessKey);

fn message(checkpoint: &Checkpoint, seconds: u64) -> Vec<u8> {
    [format!("cosignature/v1\ntime {seconds}\n").as_bytes(), checkpoint.body()].concat()
}

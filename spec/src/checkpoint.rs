//! C2SP signed checkpoints: a host's word on the size and root of a log.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest as _, Sha256};
use signed_note::{Note, StandardSigner, StandardVerifier, VerifierList};
use zeroize::Zeroizing;

use crate::{Did, Invalid, Lease, PublicKey, SecretKey, State, ensure, stored_as_string};

/// The most bytes in a checkpoint, with all its signatures.
pub const MAX_CHECKPOINT: usize = 64 << 10;
/// The signed-note algorithm byte for Ed25519.
const ED25519: u8 = 1;

/// A checkpoint whose signature has not been checked.
pub struct Checkpoint {
    text: String,
    note: Note,
    body: tlog_tiles::Checkpoint,
}

/// The key that signs a log's checkpoints, named after their origin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogKey {
    origin: String,
    key: PublicKey,
}

/// Signs the head of the log that `state` has replayed.
pub fn sign(state: &State, host_key: &SecretKey) -> Result<String, Invalid> {
    let (signer, tree) = (LogKey::current(state)?, state.tree());
    ensure!(signer.key == host_key.public(), "this host does not hold the computer's lease");
    let origin = signer.origin();
    let body = tlog_tiles::Checkpoint::new(origin, tree.size(), tlog_tiles::Hash(tree.root()), "")
        .map_err(Invalid::new)?;
    let seed = Zeroizing::new([&[ED25519][..], host_key.seed()].concat());
    let seed = Zeroizing::new(BASE64_STANDARD.encode(&seed));
    let secret = Zeroizing::new(format!("PRIVATE+KEY+{origin}+{:08x}+{}", signer.id(), *seed));
    let mut note = Note::new(&body.to_bytes(), &[]).map_err(Invalid::new)?;
    note.add_sigs(&[&StandardSigner::new(&secret).map_err(Invalid::new)?]).map_err(Invalid::new)?;
    String::from_utf8(note.to_bytes()).map_err(Invalid::new)
}

/// The origin line of one epoch of `computer`.
pub fn origin(computer: &Did, epoch: u64) -> String {
    format!("{}/{epoch}", computer.scid().unwrap_or_default())
}

/// What a witness calls `origin` in a URL.
pub fn origin_hash(origin: &str) -> String {
    hex::encode(Sha256::digest(origin))
}

impl LogKey {
    /// That of the epoch in which `state` is.
    pub fn current(state: &State) -> Result<Self, Invalid> {
        let lease = state.lease().ok_or_else(|| Invalid::new("no host holds a lease"))?;
        Self::of(&state.identity().did, lease)
    }

    /// That of one lease of `computer`.
    pub fn of(computer: &Did, lease: &Lease) -> Result<Self, Invalid> {
        Ok(Self { origin: origin(computer, lease.epoch), key: lease.host.key()? })
    }

    /// The origin of its checkpoints.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    fn tagged(&self) -> Vec<u8> {
        [&[ED25519][..], self.key.as_bytes()].concat()
    }

    fn id(&self) -> u32 {
        signed_note::key_id(&self.origin, &self.tagged())
    }
}

impl Checkpoint {
    /// Reads a signed note.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        ensure!(text.len() <= MAX_CHECKPOINT, "a checkpoint is longer than {MAX_CHECKPOINT} bytes");
        let note = Note::from_bytes(text.as_bytes())
            .map_err(|_| Invalid::new("it is not a signed note"))?;
        let body = tlog_tiles::Checkpoint::from_bytes(note.text())
            .map_err(|_| Invalid::new("it is not a checkpoint"))?;
        Ok(Self { text: text.into(), note, body })
    }

    /// The note, with all its signatures.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The log that it is of.
    pub fn origin(&self) -> &str {
        self.body.origin()
    }

    /// How many entries it covers.
    pub fn size(&self) -> u64 {
        self.body.size()
    }

    /// Checks that the host which holds the lease signed exactly the log that `state` has replayed.
    pub fn verify(&self, state: &State) -> Result<(), Invalid> {
        self.verify_signature(&LogKey::current(state)?)?;
        let tree = state.tree();
        ensure!(
            self.size() == tree.size(),
            "the checkpoint covers {} entries, but there are {}",
            self.size(),
            tree.size()
        );
        ensure!(
            self.body.hash().0 == tree.root(),
            "the host signed other entries than these {}",
            tree.size()
        );
        Ok(())
    }

    /// Checks that `key` signed this, for its own origin. Returns the note with that signature alone.
    pub fn verify_signature(&self, key: &LogKey) -> Result<String, Invalid> {
        ensure!(
            self.origin() == key.origin,
            "the checkpoint is of {:?}, not of {}",
            self.origin(),
            key.origin
        );
        let verifier = StandardVerifier::new(&key.to_string()).map_err(Invalid::new)?;
        let unsigned =
            |_| Invalid::new("the checkpoint is not signed by the host that holds the lease");
        let (good, _) =
            self.note.verify(&VerifierList::new(vec![Box::new(verifier)])).map_err(unsigned)?;
        let note = Note::new(self.body(), &good).map_err(Invalid::new)?;
        String::from_utf8(note.to_bytes()).map_err(Invalid::new)
    }

    pub(crate) fn root(&self) -> tlog_tiles::Hash {
        *self.body.hash()
    }

    /// The lines that are signed.
    pub(crate) fn body(&self) -> &[u8] {
        self.note.text()
    }
}

impl fmt::Display for LogKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:08x}+{}", self.origin, self.id(), BASE64_STANDARD.encode(self.tagged()))
    }
}

impl FromStr for LogKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = split_key(text, ED25519).map(|(name, key)| Self { origin: name.into(), key });
        found.ok_or_else(|| Invalid::new("it is not the verifier key of an Ed25519 log"))
    }
}

stored_as_string!(LogKey);

/// The name and the key in a verifier key of this algorithm.
pub(crate) fn split_key(text: &str, algorithm: u8) -> Option<(&str, PublicKey)> {
    let (name, rest) = text.split_once('+')?;
    let (id, key) = rest.split_once('+')?;
    let tagged = BASE64_STANDARD.decode(key).ok()?;
    let key = PublicKey::from_bytes(tagged.strip_prefix(&[algorithm])?.try_into().ok()?)?;
    let fits = signed_note::is_key_name_valid(name)
        && id == format!("{:08x}", signed_note::key_id(name, &tagged));
    fits.then_some((name, key))
}

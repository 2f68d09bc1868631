//! C2SP signed checkpoints: a host's word on the size and root of a log.

use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::{Note, StandardSigner, StandardVerifier, VerifierList};
use zeroize::Zeroizing;

use crate::{Did, Invalid, Lease, PublicKey, SecretKey, State, ensure};

/// The most bytes in a checkpoint, with all its signatures.
pub const MAX_CHECKPOINT: usize = 64 << 10;
/// The signed-note algorithm byte for Ed25519.
const ED25519: u8 = 1;

/// A checkpoint whose signature has not been checked.
pub struct Checkpoint {
    note: Note,
    body: tlog_tiles::Checkpoint,
}

/// Signs the head of the log that `state` has replayed.
pub fn sign(state: &State, host_key: &SecretKey) -> Result<String, Invalid> {
    let (origin, host) = signer(&state.identity().did, current(state)?)?;
    ensure!(host == host_key.public(), "this host does not hold the computer's lease");
    let tree = state.tree();
    let body = tlog_tiles::Checkpoint::new(&origin, tree.size(), tlog_tiles::Hash(tree.root()), "")
        .map_err(Invalid::new)?;
    let seed = Zeroizing::new([&[ED25519][..], host_key.seed()].concat());
    let seed = Zeroizing::new(BASE64_STANDARD.encode(&seed));
    let secret =
        Zeroizing::new(format!("PRIVATE+KEY+{origin}+{:08x}+{}", key_id(&origin, &host), *seed));
    let mut note = Note::new(&body.to_bytes(), &[]).map_err(Invalid::new)?;
    note.add_sigs(&[&StandardSigner::new(&secret).map_err(Invalid::new)?]).map_err(Invalid::new)?;
    String::from_utf8(note.to_bytes()).map_err(Invalid::new)
}

/// The key that checks this epoch's checkpoints, as other signed-note tools take it.
pub fn verifier_key(state: &State) -> Result<String, Invalid> {
    key_of(&state.identity().did, current(state)?)
}

fn key_of(computer: &Did, lease: &Lease) -> Result<String, Invalid> {
    let (origin, host) = signer(computer, lease)?;
    Ok(format!("{origin}+{:08x}+{}", key_id(&origin, &host), BASE64_STANDARD.encode(tagged(&host))))
}

impl Checkpoint {
    /// Reads a signed note.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        ensure!(text.len() <= MAX_CHECKPOINT, "a checkpoint is longer than {MAX_CHECKPOINT} bytes");
        let note = Note::from_bytes(text.as_bytes())
            .map_err(|_| Invalid::new("it is not a signed note"))?;
        let body = tlog_tiles::Checkpoint::from_bytes(note.text())
            .map_err(|_| Invalid::new("it is not a checkpoint"))?;
        Ok(Self { note, body })
    }

    /// How many entries it covers.
    pub fn size(&self) -> u64 {
        self.body.size()
    }

    /// Checks that the host which holds the lease signed exactly the log that `state` has replayed.
    pub fn verify(&self, state: &State) -> Result<(), Invalid> {
        self.verify_signature(&state.identity().did, current(state)?)?;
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

    /// Checks that the host of `lease` signed this, for that epoch of `computer`.
    pub(crate) fn verify_signature(&self, computer: &Did, lease: &Lease) -> Result<(), Invalid> {
        let (origin, _) = signer(computer, lease)?;
        ensure!(
            self.body.origin() == origin,
            "the checkpoint is of {:?}, not of {origin}",
            self.body.origin()
        );
        let verifier = StandardVerifier::new(&key_of(computer, lease)?).map_err(Invalid::new)?;
        ensure!(
            self.note.verify(&VerifierList::new(vec![Box::new(verifier)])).is_ok(),
            "the checkpoint is not signed by the host that holds the lease"
        );
        Ok(())
    }

    pub(crate) fn root(&self) -> tlog_tiles::Hash {
        *self.body.hash()
    }
}

fn current(state: &State) -> Result<&Lease, Invalid> {
    state.lease().ok_or_else(|| Invalid::new("no host holds a lease"))
}

/// The origin line and the key of an epoch.
fn signer(computer: &Did, lease: &Lease) -> Result<(String, PublicKey), Invalid> {
    Ok((format!("{}/{}", computer.scid().unwrap_or_default(), lease.epoch), lease.host.key()?))
}

fn key_id(origin: &str, key: &PublicKey) -> u32 {
    signed_note::key_id(origin, &tagged(key))
}

fn tagged(key: &PublicKey) -> Vec<u8> {
    [&[ED25519][..], key.as_bytes()].concat()
}

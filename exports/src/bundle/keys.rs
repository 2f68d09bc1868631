//! What locks and opens a bundle: age's post-quantum keys, or a passphrase.

use age::secrecy::ExposeSecret;
use zeroize::Zeroizing;

use crate::error::{Error, Result};

/// Who can open a bundle.
pub enum Lock {
    /// Any of up to 32 `age1pq1…` recipients.
    Recipients(Vec<String>),
    /// Whoever knows this.
    Passphrase(Zeroizing<String>),
}

/// What to open a bundle with.
pub enum Key {
    /// `AGE-SECRET-KEY-PQ-1…` identities, of which one must fit.
    Identities(Vec<Zeroizing<String>>),
    /// A passphrase.
    Passphrase(Zeroizing<String>),
}

/// A random identity, and its recipient.
pub fn new_identity() -> (Zeroizing<String>, String) {
    spell(&age::pq::Identity::generate())
}

/// The identity that is this seed, and its recipient. Use the seed for nothing else.
pub fn identity_from_seed(seed: &[u8; 32]) -> (Zeroizing<String>, String) {
    // age has no constructor from bytes. The capacity avoids leaving a copy behind on growth.
    let mut text = Zeroizing::new(String::with_capacity(128));
    let prefix = bech32::Hrp::parse_unchecked("AGE-SECRET-KEY-PQ-");
    bech32::encode_upper_to_fmt::<bech32::Bech32, _>(&mut *text, prefix, seed)
        .expect("32 bytes fit Bech32");
    spell(&text.parse().expect("any 32 bytes are an identity"))
}

/// The recipient whose bundles `identity` opens.
pub fn recipient_of(identity: &str) -> Result<String> {
    Ok(parse_identity(identity)?.to_public().to_string())
}

pub(super) fn parse_identity(text: &str) -> Result<age::pq::Identity> {
    text.trim().parse().map_err(|why| Error::Invalid(format!("not an age pq identity: {why}")))
}

pub(super) fn parse_recipient(text: &str) -> Result<age::pq::Recipient> {
    text.trim().parse().map_err(|why| Error::Invalid(format!("not an age pq recipient: {why}")))
}

fn spell(identity: &age::pq::Identity) -> (Zeroizing<String>, String) {
    let secret = Zeroizing::new(identity.to_string().expose_secret().to_owned());
    (secret, identity.to_public().to_string())
}

//! Ed25519 keys, spelled as W3C Multikeys.

use std::fmt;
use std::str::FromStr;

use didwebvh_rs::prelude::Secret;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use multibase::Base;
use ssi_multicodec::{ED25519_PRIV, ED25519_PUB, MultiEncoded, MultiEncodedBuf};
use zeroize::Zeroizing;

use crate::{Did, Invalid, stored_as_string};

/// A key that signs. It is wiped when dropped, and never printed.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

/// A key that checks signatures.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl SecretKey {
    /// The key for 32 random bytes.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// Reads what [`Self::expose`] wrote.
    pub fn from_exposed(multikey: &str) -> Result<Self, Invalid> {
        let seed = decode(multikey, ED25519_PRIV);
        seed.map(|seed| Self::from_seed(&seed))
            .ok_or_else(|| Invalid::new("it is not an Ed25519 secret key"))
    }

    /// The secret itself, to store.
    pub fn expose(&self) -> Zeroizing<String> {
        Zeroizing::new(encode(ED25519_PRIV, self.seed()))
    }

    /// Its public half.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    /// Its `did:key`.
    pub fn did(&self) -> Did {
        Did::from(&self.public())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }

    pub(crate) fn seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// This key as the Data Integrity libraries take it, known as verification method `id`.
    pub(crate) fn signer(&self, id: &str) -> Secret {
        Secret::generate_ed25519(Some(id), Some(self.seed()))
    }
}

impl PublicKey {
    /// Whether this key signed `message`. Malleable signatures and weak keys fail.
    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }

    /// Anyone can sign for a key of small order, and not every library refuses such a signature.
    pub(crate) fn from_bytes(bytes: &[u8; 32]) -> Option<Self> {
        VerifyingKey::from_bytes(bytes).ok().filter(|key| !key.is_weak()).map(Self)
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }
}

fn encode(codec: u64, key: &[u8; 32]) -> String {
    let tagged = Zeroizing::new(MultiEncodedBuf::encode_bytes(codec, key).into_bytes());
    multibase::encode(Base::Base58Btc, &tagged)
}

fn decode(multikey: &str, codec: u64) -> Option<Zeroizing<[u8; 32]>> {
    // Base 58 takes quadratic time, and a key has 48 characters.
    let digits = multikey.strip_prefix('z').filter(|digits| digits.len() < 64)?;
    let tagged = Zeroizing::new(Base::Base58Btc.decode(digits).ok()?);
    let (found, key) = MultiEncoded::new(&tagged).ok()?.parts();
    key.try_into().ok().filter(|_| found == codec).map(Zeroizing::new)
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey(for {})", self.public())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode(ED25519_PUB, self.as_bytes()))
    }
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(multikey: &str) -> Result<Self, Invalid> {
        decode(multikey, ED25519_PUB)
            .and_then(|bytes| Self::from_bytes(&bytes))
            .ok_or_else(|| Invalid::new(format!("{multikey:?} is not an Ed25519 public key")))
    }
}

stored_as_string!(PublicKey);

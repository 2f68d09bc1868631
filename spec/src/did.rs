//! Decentralised identifiers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Invalid, PublicKey, ensure, stored_as_string};

const SCID_PREFIX: &str = "did:scid:vh:1:";
const KEY_PREFIX: &str = "did:key:";
const MAX_DID: usize = 512;

/// A well-formed DID. Owners and computers are `did:scid`; hosts and sub-agents are `did:key`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Did(Arc<str>);

impl Did {
    /// The form of a `did:webvh` that does not change when it moves to another domain.
    pub(crate) fn from_scid(scid: &str) -> Result<Self, Invalid> {
        format!("{SCID_PREFIX}{scid}").parse()
    }

    /// The DID itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The self-certifying identifier of a `did:scid`.
    pub fn scid(&self) -> Option<&str> {
        self.0.strip_prefix(SCID_PREFIX)
    }

    /// The key that a `did:key` spells.
    pub fn key(&self) -> Result<PublicKey, Invalid> {
        let key = self.0.strip_prefix(KEY_PREFIX);
        key.ok_or_else(|| Invalid::new(format!("{self} is not a did:key")))?.parse()
    }
}

impl From<&PublicKey> for Did {
    fn from(key: &PublicKey) -> Self {
        Self(format!("{KEY_PREFIX}{key}").into())
    }
}

impl fmt::Display for Did {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Did {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        ensure!(text.len() <= MAX_DID, "a DID is longer than {MAX_DID} bytes");
        ensure!(ssi_dids_core::DID::new(text).is_ok(), "{text:?} is not a DID");
        Ok(Self(text.into()))
    }
}

stored_as_string!(Did);

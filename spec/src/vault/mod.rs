//! Vaults, and the evidence on which an owner releases a vault's key. `vaults.md` gives the bytes.

mod tpm;

use serde::{Deserialize, Serialize};

pub use self::tpm::{Quote, Tpm};
use crate::{Did, Digest, Invalid, ensure};

/// How a vault's source starts.
pub const SCHEME: &str = "vault:";
const MAX_NAME: usize = 63;
const MAX_TRUSTED: usize = 64;
/// The most bytes in a sealed key, a recipient or a part of a quote, as text.
const MAX_TEXT: usize = 16 << 10;

/// A vault, as its owner last set it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vault {
    /// Its name.
    pub name: String,
    /// Tells its key from any other.
    pub check: Digest,
    /// That key, in an age file for the owner, in base64.
    pub key: String,
    /// The hosts that may be given it. With none, the owner may release it on no evidence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trust: Vec<Trust>,
}

/// What a host must show. Another kind of hardware is one more variant here and in [`Evidence`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Trust {
    /// One TPM, with these measurements.
    Tpm2(Tpm),
}

/// A piece of hardware's signed word on 32 bytes, and on what it has measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Evidence {
    /// A TPM's.
    Tpm2(Quote),
}

/// A host's answer to the owner's nonce.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    /// An age recipient whose identity is only in a keeper's memory, and serves once.
    pub recipient: String,
    /// Its hardware's word on that and the nonce.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

/// The owner gives a keeper a vault's key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// The vault's name.
    pub vault: String,
    /// What the owner chose at random.
    pub nonce: Digest,
    /// What the host answered.
    pub offer: Offer,
    /// The key, in an age file for the offer's recipient, in base64.
    pub key: String,
}

/// Reads `vault:NAME`, or `NAME`, which is then safe as a folder's.
pub fn name(source: &str) -> Result<&str, Invalid> {
    let name = source.strip_prefix(SCHEME).unwrap_or(source);
    ensure!(
        name.len() <= MAX_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "a vault's name is up to {MAX_NAME} letters, digits, `-`, `_` and `.`"
    );
    Ok(name)
}

impl Vault {
    /// The bytes that a host's hardware must sign, to get this vault's key for `recipient`.
    pub fn binding(&self, computer: &Did, nonce: Digest, recipient: &str) -> [u8; 32] {
        let text = format!("arc vault release 1\n{computer}\n{}\n{nonce}\n{recipient}", self.name);
        Digest::of(text.as_bytes()).0
    }

    /// Whether the key may go to a host that gave `offer` for `nonce`.
    pub fn admits(&self, computer: &Did, nonce: Digest, offer: &Offer) -> Result<(), Invalid> {
        ensure!(offer.recipient.len() <= MAX_TEXT, "the one-time key is too long");
        let Some(evidence) = &offer.evidence else {
            ensure!(self.trust.is_empty(), "the host gave no evidence");
            return Ok(());
        };
        let binding = self.binding(computer, nonce, &offer.recipient);
        match evidence {
            Evidence::Tpm2(quote) => {
                quote.verify(&binding, self.trust.iter().map(|Trust::Tpm2(tpm)| tpm))
            }
        }
    }

    pub(crate) fn check_form(&self) -> Result<(), Invalid> {
        ensure!(name(&self.name)? == self.name, "a vault's name has no scheme");
        ensure!(self.key.len() <= MAX_TEXT, "a vault's key is longer than {MAX_TEXT} bytes");
        ensure!(self.trust.len() <= MAX_TRUSTED, "a vault trusts at most {MAX_TRUSTED} hosts");
        self.trust.iter().try_for_each(Trust::check_form)
    }
}

impl Trust {
    /// Refuses one that no host could meet, or that any state of one would.
    pub fn check_form(&self) -> Result<(), Invalid> {
        match self {
            Self::Tpm2(tpm) => tpm.check_form(),
        }
    }
}

impl Release {
    pub(crate) fn check(&self, vault: &Vault, computer: &Did) -> Result<(), Invalid> {
        ensure!(self.key.len() <= MAX_TEXT, "a vault's key is longer than {MAX_TEXT} bytes");
        vault.admits(computer, self.nonce, &self.offer)
    }
}

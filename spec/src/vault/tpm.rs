//! TPM 2.0 quotes, by a P-256 key, of the SHA-256 bank.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tpm2_protocol::TpmUnmarshal;
use tpm2_protocol::data::{TpmAlgId, TpmsAttest, TpmsQuoteInfo, TpmuAttest};

use super::MAX_TEXT;
use crate::{Digest, Invalid, ensure};

/// One TPM, and what it must have measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tpm {
    /// Its attestation key: a SEC 1 point, in hex.
    pub key: String,
    /// The value of each register that counts.
    pub pcrs: BTreeMap<u8, Digest>,
}

/// What `TPM2_Quote` returned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quote {
    /// The `TPMS_ATTEST`, in base64.
    pub attest: String,
    /// ECDSA's `r` and `s`, of 32 bytes each, in base64.
    pub signature: String,
}

impl Tpm {
    /// How many registers a TPM has.
    pub(crate) const REGISTERS: u8 = 24;

    pub(super) fn check_form(&self) -> Result<(), Invalid> {
        ensure!(self.verifying_key().is_some(), "the TPM's key is no P-256 point in hex");
        ensure!(
            self.pcrs.last_key_value().is_some_and(|(last, _)| *last < Self::REGISTERS),
            "`pcrs` must name one or more of the registers 0 to 23"
        );
        Ok(())
    }

    fn verifying_key(&self) -> Option<VerifyingKey> {
        VerifyingKey::from_sec1_bytes(&hex::decode(&self.key).ok()?).ok()
    }

    fn has_measured(&self, TpmsQuoteInfo { pcr_select, pcr_digest }: &TpmsQuoteInfo) -> bool {
        let [bank] = &pcr_select[..] else { return false };
        let is_chosen = |register: &u8| {
            let byte = bank.pcr_select.get(usize::from(register / 8));
            byte.is_some_and(|byte| byte >> (register % 8) & 1 == 1)
        };
        let values: Vec<u8> = self.pcrs.values().flat_map(|value| value.0).collect();
        bank.hash == TpmAlgId::Sha256
            && (0..=u8::MAX).filter(is_chosen).eq(self.pcrs.keys().copied())
            && pcr_digest[..] == Sha256::digest(values)[..]
    }
}

impl Quote {
    /// Whether one of the `trusted` signed it, over `binding`, in the state that is expected.
    pub(super) fn verify<'a>(
        &self,
        binding: &[u8; 32],
        trusted: impl Iterator<Item = &'a Tpm>,
    ) -> Result<(), Invalid> {
        let decode = |text: &str| {
            ensure!(text.len() <= MAX_TEXT, "the quote is too long");
            BASE64_STANDARD.decode(text).map_err(|_| malformed())
        };
        let bytes = decode(&self.attest)?;
        let signature =
            Signature::from_slice(&decode(&self.signature)?).map_err(|_| malformed())?;
        let has_signed = |tpm: &&Tpm| {
            tpm.verifying_key().is_some_and(|key| key.verify(&bytes, &signature).is_ok())
        };
        let signers: Vec<_> = trusted.filter(has_signed).collect();
        ensure!(!signers.is_empty(), "the quote is not from a TPM that the vault trusts");
        // This also checks the first four bytes, without which a TPM signs whatever it is given.
        let Ok((TpmsAttest { extra_data, attested: TpmuAttest::Quote(info), .. }, [])) =
            TpmsAttest::unmarshal(&bytes)
        else {
            return Err(malformed());
        };
        ensure!(extra_data[..] == *binding, "the quote is for another nonce or one-time key");
        ensure!(
            signers.iter().any(|tpm| tpm.has_measured(&info)),
            "the TPM's measurements are not those that the vault trusts"
        );
        Ok(())
    }
}

fn malformed() -> Invalid {
    Invalid::new("the evidence is no TPM 2.0 quote")
}

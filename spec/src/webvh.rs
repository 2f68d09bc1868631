//! `did:webvh` logs: making the first entry, and resolving a whole log offline.

use affinidi_data_integrity::{DataIntegrityProof, SignOptions};
use didwebvh_rs::DIDWebVHState;
use didwebvh_rs::log_entry::LogEntryMethods;
use didwebvh_rs::parameters::Parameters;
use serde_json::{Value, json};

use crate::{Did, Invalid, PublicKey, SecretKey, Time, ensure};

/// The most entries in a DID log.
const MAX_ENTRIES: usize = 1000;

/// What a valid DID log says at its last entry.
#[derive(Debug, Clone)]
pub struct Resolved {
    /// The DID's lasting form.
    pub did: Did,
    /// The DID document.
    pub document: Value,
    /// Whether the last entry ended the DID.
    pub deactivated: bool,
}

/// A new DID.
pub(crate) struct Draft<'a> {
    /// The key that alone may add to the log.
    pub update_key: &'a SecretKey,
    /// The key that signs as this DID.
    pub signing_key: &'a PublicKey,
    /// Whom it belongs to, if not to itself.
    pub controller: Option<&'a Did>,
    /// Tells apart DIDs that are made with the same keys in the same second.
    pub label: [u8; 8],
    pub time: Time,
}

/// Validates a `did.jsonl`, with its `did-witness.json` if it has witnesses.
pub fn resolve(log: &str, witness_proofs: Option<&str>) -> Result<Resolved, Invalid> {
    ensure!(log.lines().count() <= MAX_ENTRIES, "a DID log has more than {MAX_ENTRIES} entries");
    let invalid = |error| Invalid::new(format!("a DID log is not valid: {error}"));
    let mut state = DIDWebVHState::default();
    *state.log_entries_mut() = DIDWebVHState::parse_log_entries(log).map_err(invalid)?;
    if let Some(proofs) = witness_proofs {
        state.set_witness_proofs(DIDWebVHState::parse_witness_proofs(proofs).map_err(invalid)?);
    }
    // `validate` alone would accept the good start of a bad log.
    state.validate().map_err(invalid)?.assert_complete().map_err(invalid)?;
    let last = state.log_entries().last().ok_or_else(|| Invalid::new("a DID log is empty"))?;
    Ok(Resolved {
        did: Did::from_scid(state.scid())?,
        document: last.get_state().clone(),
        deactivated: state.deactivated(),
    })
}

impl Resolved {
    /// The key that signs as this DID, and the ID of its verification method.
    pub fn signing_key(&self) -> Result<(PublicKey, &str), Invalid> {
        ensure!(!self.deactivated, "{} is deactivated", self.did);
        let missing =
            || Invalid::new(format!("the DID document of {} has no signing key", self.did));
        let id = self.document["assertionMethod"][0].as_str().ok_or_else(missing)?;
        let methods = self.document["verificationMethod"].as_array().ok_or_else(missing)?;
        let method = methods.iter().find(|method| method["id"] == id).ok_or_else(missing)?;
        Ok((method["publicKeyMultibase"].as_str().ok_or_else(missing)?.parse()?, id))
    }
}

impl Draft<'_> {
    /// The one line of the new log.
    pub(crate) fn sign(&self) -> Result<String, Invalid> {
        let did = format!("did:webvh:{{SCID}}:arc.invalid:{}", hex::encode(self.label));
        // UCAN libraries look for the key whose fragment is the issuer's method-specific ID.
        let method = format!("{did}#vh:1:{{SCID}}");
        let mut document = json!({
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"],
            "id": did,
            "alsoKnownAs": ["did:scid:vh:1:{SCID}"],
            "controller": self.controller.map_or(did.as_str(), Did::as_str),
            "verificationMethod": [
                {"id": method, "type": "Multikey", "controller": did, "publicKeyMultibase": self.signing_key}
            ],
            "authentication": [method],
            "assertionMethod": [method],
            "capabilityDelegation": [method],
        });
        document.sort_all_objects();
        let update_key = self.update_key.public().to_string();
        let signer = self.update_key.signer(&format!("did:key:{update_key}#{update_key}"));
        let parameters =
            Parameters::new().with_update_keys(vec![update_key]).with_portable(true).build();
        let time = chrono::DateTime::from_timestamp(self.time.seconds(), 0).unwrap_or_default();
        let mut state = DIDWebVHState::default();
        let entry =
            state.create_log_entry(Some(time.fixed_offset()), &document, &parameters, &signer);
        let mut entry = pollster::block_on(entry).map_err(Invalid::new)?.log_entry.clone();
        // The library dates its proof by the system's clock, whatever time it is given.
        entry.clear_proofs();
        let options = SignOptions::new().with_created(time);
        let proof = pollster::block_on(DataIntegrityProof::sign(&entry, &signer, options));
        entry.add_proof(proof.map_err(Invalid::new)?);
        serde_json::to_string(&entry).map_err(Invalid::new)
    }
}

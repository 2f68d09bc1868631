//! `did:webvh` logs: making and adding entries, and resolving a whole log offline.

use affinidi_data_integrity::{DataIntegrityProof, SignOptions};
use didwebvh_rs::DIDWebVHState;
use didwebvh_rs::log_entry::LogEntryMethods;
use didwebvh_rs::log_entry_state::LogEntryState;
use didwebvh_rs::parameters::Parameters;
use serde_json::{Value, json};

use crate::{Did, Invalid, PublicKey, SecretKey, Time, ensure};

/// The most entries in a DID log.
const MAX_ENTRIES: usize = 1000;
/// The domain of a DID that is not published.
const NOWHERE: &str = "arc.invalid";

/// What a valid DID log says at its last entry.
#[derive(Debug, Clone)]
pub struct Resolved {
    /// The DID's lasting form.
    pub did: Did,
    /// The DID document.
    pub document: Value,
    /// Whether the last entry ended the DID.
    pub deactivated: bool,
    /// When the last entry was made, in whole seconds.
    pub time: Time,
    /// The Ed25519 keys that may add the next entry.
    pub update_keys: Vec<PublicKey>,
    /// The key that each entry names, with the entry's time, oldest first.
    pub(crate) keys: Vec<(PublicKey, Time)>,
}

/// What one of arc's DID documents says.
#[derive(Debug, Clone, PartialEq)]
pub struct Version {
    /// The domain and the path, as they follow the SCID in the DID.
    pub place: String,
    /// The key that signs as this DID.
    pub signing_key: PublicKey,
    /// The keys that may add to the log.
    pub update_keys: Vec<PublicKey>,
    /// Whom it belongs to, if not to itself.
    pub controller: Option<Did>,
}

/// Validates a `did.jsonl`, with its `did-witness.json` if it has witnesses.
pub fn resolve(log: &str, witness_proofs: Option<&str>) -> Result<Resolved, Invalid> {
    let state = validate(log, witness_proofs)?;
    let last = state.log_entries().last().ok_or_else(|| Invalid::new("a DID log is empty"))?;
    let time =
        |entry: &LogEntryState| Time::from_seconds(entry.log_entry.get_version_time().timestamp());
    let key = |entry: &LogEntryState| Some((signing_key(entry.get_state())?.0, time(entry)));
    Ok(Resolved {
        did: Did::from_scid(state.scid())?,
        document: last.get_state().clone(),
        deactivated: state.deactivated(),
        time: time(last),
        update_keys: last
            .validated_parameters
            .active_update_keys
            .iter()
            .flat_map(|k| k.as_str().parse())
            .collect(),
        keys: state.log_entries().iter().filter_map(key).collect(),
    })
}

impl Resolved {
    /// The key that signs as this DID, and the ID of its verification method.
    pub fn signing_key(&self) -> Result<(PublicKey, &str), Invalid> {
        ensure!(!self.deactivated, "{} is deactivated", self.did);
        signing_key(&self.document).ok_or_else(|| {
            Invalid::new(format!("the DID document of {} has no signing key", self.did))
        })
    }

    /// The `did:webvh` that it now has.
    pub fn web_did(&self) -> &str {
        self.document["id"].as_str().unwrap_or_default()
    }

    /// What the last entry says, to change for the next.
    pub fn version(&self) -> Result<Version, Invalid> {
        let controller = self.document["controller"].as_str().filter(|did| *did != self.web_did());
        Ok(Version {
            place: self.web_did().splitn(4, ':').nth(3).unwrap_or_default().into(),
            signing_key: self.signing_key()?.0,
            update_keys: self.update_keys.clone(),
            controller: controller.map(str::parse).transpose()?,
        })
    }
}

impl Version {
    /// A place that resolves nowhere. `label` tells apart DIDs that are made with the same keys in
    /// the same second.
    pub(crate) fn nowhere(label: [u8; 8]) -> String {
        format!("{NOWHERE}:{}", hex::encode(label))
    }

    /// The line that adds this version to `log`, which is empty for a new DID. `time` must be in a
    /// later second than the log's last entry.
    pub fn sign(&self, log: &str, update_key: &SecretKey, time: Time) -> Result<String, Invalid> {
        let mut state =
            if log.is_empty() { DIDWebVHState::default() } else { validate(log, None)? };
        let before = state.log_entries().last().map(|last| last.get_state()["id"].clone());
        let document = self.document(if log.is_empty() { "{SCID}" } else { state.scid() }, before);
        let name = update_key.public();
        let signer = update_key.signer(&format!("did:key:{name}#{name}"));
        let parameters = Parameters::new()
            .with_update_keys(self.update_keys.iter().map(ToString::to_string).collect())
            .with_portable(true)
            .build();
        let time = chrono::DateTime::from_timestamp(time.seconds(), 0).unwrap_or_default();
        let entry =
            state.create_log_entry(Some(time.fixed_offset()), &document, &parameters, &signer);
        let mut entry = pollster::block_on(entry).map_err(Invalid::new)?.log_entry.clone();
        // The library dates its proof by the system's clock, whatever time it is given.
        entry.clear_proofs();
        let options = SignOptions::new().with_created(time);
        let proof = pollster::block_on(DataIntegrityProof::sign(&entry, &signer, options));
        entry.add_proof(proof.map_err(Invalid::new)?);
        let line = serde_json::to_string(&entry).map_err(Invalid::new)?;
        // It signs some entries that no resolver takes.
        if !log.is_empty() {
            validate(&format!("{}\n{line}", log.trim_end()), None)?;
        }
        Ok(line)
    }

    fn document(&self, scid: &str, before: Option<Value>) -> Value {
        let did = format!("did:webvh:{scid}:{}", self.place);
        // UCAN libraries look for the key whose fragment is the issuer's method-specific ID.
        let method = format!("{did}#vh:1:{scid}");
        let aliases = [json!(format!("did:scid:vh:1:{scid}"))];
        let mut document = json!({
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"],
            "id": did,
            "alsoKnownAs": aliases.into_iter().chain(before.filter(|old| *old != did)).collect::<Value>(),
            "controller": self.controller.as_ref().map_or(did.as_str(), Did::as_str),
            "verificationMethod": [
                {"id": method, "type": "Multikey", "controller": did, "publicKeyMultibase": self.signing_key}
            ],
            "authentication": [method],
            "assertionMethod": [method],
            "capabilityDelegation": [method],
        });
        document.sort_all_objects();
        document
    }
}

fn validate(log: &str, witness_proofs: Option<&str>) -> Result<DIDWebVHState, Invalid> {
    ensure!(log.lines().count() <= MAX_ENTRIES, "a DID log has more than {MAX_ENTRIES} entries");
    let invalid = |error| Invalid::new(format!("a DID log is not valid: {error}"));
    let mut state = DIDWebVHState::default();
    *state.log_entries_mut() = DIDWebVHState::parse_log_entries(log).map_err(invalid)?;
    if let Some(proofs) = witness_proofs {
        state.set_witness_proofs(DIDWebVHState::parse_witness_proofs(proofs).map_err(invalid)?);
    }
    // `validate` alone would accept the good start of a bad log.
    state.validate().map_err(invalid)?.assert_complete().map_err(invalid)?;
    Ok(state)
}

fn signing_key(document: &Value) -> Option<(PublicKey, &str)> {
    let id = document["assertionMethod"][0].as_str()?;
    let method = document["verificationMethod"].as_array()?.iter().find(|one| one["id"] == id)?;
    Some((method["publicKeyMultibase"].as_str()?.parse().ok()?, id))
}

//! W3C credentials, secured with `eddsa-jcs-2022`.

use affinidi_data_integrity::crypto_suites::CryptoSuite;
use affinidi_data_integrity::{DataIntegrityProof, SignOptions, VerifyOptions};
use serde_json::Value;

use crate::{Invalid, PublicKey, SecretKey, Time, ensure};

pub(crate) const CONTEXT: [&str; 2] = [
    "https://www.w3.org/ns/credentials/v2",
    "https://www.w3.org/ns/credentials/undefined-terms/v2",
];

/// Adds a proof to `credential`, by `key` as verification method `method`.
pub fn sign(
    mut credential: Value,
    key: &SecretKey,
    method: &str,
    time: Time,
) -> Result<Value, Invalid> {
    let context = serde_json::from_value(credential["@context"].clone()).map_err(Invalid::new)?;
    let options = SignOptions::new()
        .with_context(context)
        .with_created(chrono::DateTime::from_timestamp(time.seconds(), 0).unwrap_or_default());
    let proof =
        pollster::block_on(DataIntegrityProof::sign(&credential, &key.signer(method), options));
    credential["proof"] =
        serde_json::to_value(proof.map_err(Invalid::new)?).map_err(Invalid::new)?;
    // Whether a JSON object keeps its order depends on Cargo features. Sorted, it reads alike in both.
    credential.sort_all_objects();
    Ok(credential)
}

/// Checks that `key`, as verification method `method`, asserted `credential`.
pub fn verify(credential: &Value, key: &PublicKey, method: &str) -> Result<(), Invalid> {
    let mut unsigned = credential.clone();
    let proof = unsigned.as_object_mut().and_then(|fields| fields.remove("proof"));
    let proof: DataIntegrityProof = serde_json::from_value(proof.unwrap_or_default())
        .map_err(|error| Invalid::new(format!("a credential has no usable proof: {error}")))?;
    ensure!(
        proof.verification_method == method && proof.proof_purpose == "assertionMethod",
        "a credential is not an assertion by {method}"
    );
    let options = VerifyOptions::new().with_allowed_suites(vec![CryptoSuite::EddsaJcs2022]);
    proof
        .verify_with_public_key(&unsigned, key.as_bytes(), options)
        .map_err(|error| Invalid::new(format!("a credential's signature does not hold: {error}")))
}

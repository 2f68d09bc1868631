//! The verifier behind the auditor's page: `arc-spec`, and the wording of what it finds.
//!
//! Questions and answers cross to the script as JSON. Every figure in an answer is a string, since
//! a proof can hold numbers that JavaScript would round.

mod account;
mod check;
mod fact;
mod record;
mod verdict;
mod words;

use serde::Serialize;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen::prelude::wasm_bindgen;

use crate::record::Record;

/// One proof or credential, and the file that it may have signed.
#[cfg_attr(target_arch = "wasm32", wasm_bindgen)]
#[derive(Default)]
pub struct Audit {
    signed: Option<blake3::Hasher>,
    /// Empty unless the last check found the whole proof valid.
    record: Record,
}

#[cfg_attr(target_arch = "wasm32", wasm_bindgen)]
impl Audit {
    /// One that has checked nothing.
    pub fn start() -> Self {
        Self::default()
    }

    /// Takes the next bytes of the file that a credential must be for.
    pub fn signed(&mut self, bytes: &[u8]) {
        self.signed.get_or_insert_default().update(bytes);
    }

    /// Verifies `input` against what the reader `expected`, and gives the verdict.
    pub fn check(&mut self, input: &[u8], expected: &str) -> Result<String, String> {
        let expected = serde_json::from_str(expected).map_err(|error| error.to_string())?;
        let signed = self.signed.take().map(|hasher| arc_spec::Digest(hasher.finalize().into()));
        let found = check::check(input, &expected, signed);
        let verdict = verdict::of(&found, input, &expected, signed.is_some());
        self.record = found.map(|valid| valid.record).unwrap_or_default();
        to_json(&verdict)
    }

    /// One page of the entries that pass a filter.
    pub fn timeline(&self, filter: &str) -> Result<String, String> {
        let filter = serde_json::from_str(filter).map_err(|error| error.to_string())?;
        to_json(&self.record.page(&filter))
    }

    /// One entry, whole.
    pub fn entry(&self, seq: &str) -> Result<String, String> {
        to_json(&self.record.whole(self.record.find(seq)?)?)
    }

    /// Its account, as `arc why` gives it.
    pub fn why(&self, seq: &str) -> Result<String, String> {
        to_json(&account::of(&self.record, self.record.find(seq)?)?)
    }

    /// The disclosed payload with this hash.
    pub fn payload(&self, hash: &str) -> Result<Vec<u8>, String> {
        let found = hash.parse().ok().and_then(|hash| self.record.payloads.get(&hash));
        found.cloned().ok_or_else(|| "the proof does not disclose that payload".into())
    }
}

fn to_json(answer: &impl Serialize) -> Result<String, String> {
    serde_json::to_string(answer).map_err(|error| error.to_string())
}

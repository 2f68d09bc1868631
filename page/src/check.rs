//! The checks of `arc verify`, less the one that goes online.

use std::fmt::Display;

use arc_spec::checkpoint::Checkpoint;
use arc_spec::proof::{self, Expect, Fault, Verified};
use arc_spec::work::{self, MAX_CREDENTIAL, Work};
use arc_spec::{Digest, PublicKey};
use serde::Deserialize;
use serde_json::Value;

use crate::record::Record;

/// What the reader typed. A blank field asks for nothing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Expected {
    pub owner: String,
    pub owner_key: String,
    pub checkpoint: String,
    /// One key on each line.
    pub witnesses: String,
}

pub(crate) struct Valid {
    pub verified: Verified,
    pub work: Option<Work>,
    pub record: Record,
}

pub(crate) enum Refusal {
    /// The reader's own input is wrong, which says nothing of the proof.
    Input(String),
    Fault(Fault),
    Other(String),
}

pub(crate) fn check(
    input: &[u8],
    expected: &Expected,
    signed: Option<Digest>,
) -> Result<Valid, Refusal> {
    let checkpoint = |text: &str| Checkpoint::parse(&format!("{}\n", text.replace("\r\n", "\n")));
    let witnesses =
        expected.witnesses.lines().filter_map(|key| field("witness's key", key, str::parse));
    let expect = Expect {
        owner: field("owner", &expected.owner, str::parse).transpose()?,
        checkpoints: Vec::from_iter(
            field("checkpoint", &expected.checkpoint, checkpoint).transpose()?,
        ),
        witnesses: witnesses.collect::<Result<_, _>>()?,
    };
    let key: Option<PublicKey> =
        field("owner's key", &expected.owner_key, str::parse).transpose()?;

    let valid = match credential(input) {
        Some(credential) => read_credential(&credential, &expect),
        None => read_proof(input, &expect),
    }?;
    let found = &valid.verified.owner_key;
    if let Some(wanted) = key.filter(|wanted| wanted != found) {
        return Err(Refusal::Other(format!("the owner's key in it is {found}, not {wanted}")));
    }
    match (signed, &valid.work) {
        (Some(_), None) => {
            Err(Refusal::Input("a signed file goes with a credential, and not a proof".into()))
        }
        (Some(hash), Some(work)) if hash != work.content => {
            Err(Refusal::Other("the given file is not the file that was signed".into()))
        }
        _ => Ok(valid),
    }
}

fn field<T, E: Display>(
    name: &str,
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Option<Result<T, Refusal>> {
    let wrong = |reason| Refusal::Input(format!("the expected {name} cannot be read: {reason}"));
    Some(text.trim()).filter(|text| !text.is_empty()).map(|text| parse(text).map_err(wrong))
}

fn credential(input: &[u8]) -> Option<Value> {
    let text = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    let whole = (input.len() <= MAX_CREDENTIAL).then(|| serde_json::from_slice::<Value>(text))?;
    whole.ok().filter(|whole| whole.get("@context").is_some())
}

fn read_credential(credential: &Value, expect: &Expect) -> Result<Valid, Refusal> {
    let (_, work) = work::verify(credential, expect)
        .map_err(|reason| Refusal::Other(format!("the credential does not hold: {reason}")))?;
    let evidence = credential["evidence"]["inclusion"].as_str().unwrap_or_default();
    Ok(Valid { work: Some(work), ..read_proof(evidence.as_bytes(), expect)? })
}

fn read_proof(input: &[u8], expect: &Expect) -> Result<Valid, Refusal> {
    let mut record = Record::default();
    match proof::read(input, expect, |item| record.add(item)) {
        Ok(verified) => {
            record.verified = Some(verified.clone());
            Ok(Valid { verified, work: None, record })
        }
        Err(proof::Error::Fault(fault)) => Err(Refusal::Fault(fault)),
        Err(proof::Error::Io(error)) => Err(Refusal::Input(error.to_string())),
    }
}

//! A computer's credential that it made a file, with the proof that its log says so too.

use serde::Serialize;
use serde_json::{Value, json};

use crate::proof::{self, Expect, Item, Verified};
use crate::{Action, Did, Digest, Entry, Invalid, SecretKey, Text, Time, credential, ensure};

/// The most bytes in such a credential.
pub const MAX_CREDENTIAL: usize = 1 << 20;
const KIND: &str = "ComputerWorkCredential";

/// What a valid credential says.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Work {
    /// The file's last name, as the computer gave it.
    pub name: Text,
    /// Its hash.
    pub content: Digest,
    /// The `seq` of its `file.sign` entry.
    pub seq: u64,
    /// That entry's time.
    pub time: Time,
}

/// The credential for a `file.sign` entry. `inclusion` is a proof of that entry alone.
pub fn sign(entry: &Entry, inclusion: &str, host_key: &SecretKey) -> Result<Value, Invalid> {
    let unsigned = claim(&entry.actor, &Work::of(entry)?, inclusion);
    credential::sign(unsigned, host_key, &method(&entry.actor), entry.time)
}

/// Checks a credential: its proof, and the signature of the host that the proof's lease names.
pub fn verify(signed: &Value, expect: &Expect) -> Result<(Verified, Work), Invalid> {
    let inclusion = signed["evidence"]["inclusion"].as_str().unwrap_or_default();
    let mut work = Err(Invalid::new("it has no entry"));
    let note = |item: Item<'_>| {
        if let Item::Entry(entry, _) = item {
            work = Work::of(entry);
        }
    };
    let verified = proof::read(inclusion.as_bytes(), expect, note)
        .map_err(|error| Invalid::new(format!("its evidence does not hold: {error}")))?;
    let (work, mut unsigned) = (work?, signed.clone());
    unsigned.as_object_mut().map(|fields| fields.remove("proof"));
    let [epoch] = &verified.epochs[..] else { return Err(Invalid::new("it has several epochs")) };
    ensure!(
        (verified.scope, verified.entries) == (proof::INCLUSION, 1)
            && unsigned == claim(&verified.did, &work, inclusion),
        "it does not say what its entry says"
    );
    credential::verify(signed, &epoch.host.key()?, &method(&verified.did))?;
    Ok((verified, work))
}

impl Work {
    fn of(entry: &Entry) -> Result<Self, Invalid> {
        match (entry.action, &entry.source, entry.content) {
            (Action::FileSign, Some(name), Some(content)) => {
                Ok(Self { name: name.clone(), content, seq: entry.seq, time: entry.time })
            }
            _ => Err(Invalid::new("its entry is no `file.sign`")),
        }
    }
}

fn claim(computer: &Did, work: &Work, inclusion: &str) -> Value {
    json!({
        "@context": credential::CONTEXT,
        "type": ["VerifiableCredential", KIND],
        "issuer": computer,
        "validFrom": work.time,
        "credentialSubject": {"name": work.name, "blake3": work.content, "madeBy": computer},
        "evidence": {"type": "ArcInclusionProof", "seq": work.seq, "inclusion": inclusion},
    })
}

fn method(computer: &Did) -> String {
    format!("{computer}#vh:1:{}", computer.scid().unwrap_or_default())
}

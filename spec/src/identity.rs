//! Who a computer is and whose it is: the content of its first entry.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::webvh::{self, Version};
use crate::{Did, Invalid, PublicKey, SecretKey, Time, credential, ensure};

/// The version of the log format, which covers entries, orders and grants.
const VERSION: u32 = 1;
const OWNERSHIP: &str = "ComputerOwnershipCredential";
/// The most bytes in a birth. It bounds the work that the DID libraries do on a stranger's data.
const MAX_BIRTH: usize = 256 << 10;

/// What a stranger needs to learn a computer's DID and its owner's key. Not yet checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Birth {
    version: u32,
    /// The lines of the owner's DID log.
    pub owner_log: Vec<String>,
    /// The lines of the computer's DID log.
    pub computer_log: Vec<String>,
    /// The owner's statement that the computer is theirs.
    pub credential: Value,
}

/// What a checked [`Birth`] established.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// The computer.
    pub did: Did,
    /// Its owner.
    pub owner: Did,
    /// The owner's everyday key.
    pub owner_key: PublicKey,
    /// The time of the last entry of the owner's DID log, as far as that has reached the computer.
    pub owner_time: Time,
}

/// The DID log of a new owner: `everyday` signs, and only `recovery` can add to the log.
pub fn new_owner(
    everyday: &PublicKey,
    recovery: &SecretKey,
    label: [u8; 8],
    time: Time,
) -> Result<String, Invalid> {
    let (place, update_keys) = (Version::nowhere(label), vec![recovery.public()]);
    Version { place, signing_key: everyday.clone(), update_keys, controller: None }
        .sign("", recovery, time)
}

impl Birth {
    /// Makes a computer's DID, whose document mirrors `host`'s key, and its ownership credential.
    pub fn new(
        owner_log: &str,
        owner_key: &SecretKey,
        host: &PublicKey,
        label: [u8; 8],
        time: Time,
    ) -> Result<Self, Invalid> {
        let owner = webvh::resolve(owner_log, None)?;
        let (key, method) = owner.signing_key()?;
        ensure!(
            key == owner_key.public(),
            "the owner's key is not the one that the owner's DID log names"
        );
        let computer_log = Version {
            place: Version::nowhere(label),
            signing_key: host.clone(),
            update_keys: [key].into_iter().chain(owner.update_keys.clone()).collect(),
            controller: Some(owner.did.clone()),
        }
        .sign("", owner_key, time)?;
        let unsigned = json!({
            "@context": credential::CONTEXT,
            "type": ["VerifiableCredential", OWNERSHIP],
            "issuer": owner.did,
            "validFrom": time,
            "credentialSubject": {"id": webvh::resolve(&computer_log, None)?.did, "owner": owner.did},
        });
        Ok(Self {
            version: VERSION,
            owner_log: owner_log.lines().map(String::from).collect(),
            computer_log: vec![computer_log],
            credential: credential::sign(unsigned, owner_key, method, time)?,
        })
    }

    /// Checks both DID logs and the credential.
    pub fn verify(&self) -> Result<Identity, Invalid> {
        ensure!(
            self.version == VERSION,
            "the log has format version {}, and this arc reads {VERSION}",
            self.version
        );
        let size = serde_json::to_vec(self).map_err(Invalid::new)?.len();
        ensure!(size <= MAX_BIRTH, "the identity takes more than {MAX_BIRTH} bytes");
        let owner = webvh::resolve(&self.owner_log.join("\n"), None)?;
        let computer = webvh::resolve(&self.computer_log.join("\n"), None)?;
        let (owner_key, method) = owner.signing_key()?;
        credential::verify(&self.credential, &owner_key, method)?;
        let credential = &self.credential;
        ensure!(
            credential["type"] == json!(["VerifiableCredential", OWNERSHIP])
                && credential["issuer"] == owner.did.as_str()
                && credential["credentialSubject"]
                    == json!({"id": computer.did, "owner": owner.did}),
            "the credential does not say that {} owns {}",
            owner.did,
            computer.did
        );
        // Without this, anyone could claim another's computer by issuing a credential about it.
        ensure!(
            computer.document["controller"] == owner.did.as_str(),
            "the computer's DID document does not name {} as its controller",
            owner.did
        );
        Ok(Identity { did: computer.did, owner: owner.did, owner_key, owner_time: owner.time })
    }
}

impl Identity {
    /// The same computer once `owner_log` has reached it, and every key that that log has named.
    ///
    /// Only the recovery key can make a later entry. The log need not extend the one before, since
    /// an owner who recovers may have lost its end.
    pub(crate) fn rotated(
        &self,
        owner_log: &[String],
    ) -> Result<(Self, Vec<(PublicKey, Time)>), Invalid> {
        ensure!(
            owner_log.iter().map(String::len).sum::<usize>() <= MAX_BIRTH,
            "the owner's DID log takes more than {MAX_BIRTH} bytes"
        );
        let owner = webvh::resolve(&owner_log.join("\n"), None)?;
        ensure!(owner.did == self.owner, "the DID log is not that of {}", self.owner);
        ensure!(
            owner.time > self.owner_time,
            "the owner's DID log is no later than the one before"
        );
        let owner_key = owner.signing_key()?.0;
        Ok((Self { owner_key, owner_time: owner.time, ..self.clone() }, owner.keys))
    }
}

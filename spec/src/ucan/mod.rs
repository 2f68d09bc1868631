//! UCAN 1.0 delegations, signed with Ed25519.

mod policy;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use ipld_core::cid::Cid;
use ipld_core::cid::multihash::Multihash;
use ipld_core::ipld::Ipld;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

pub use self::policy::Policy;
pub(crate) use self::policy::escape_pattern;
use crate::{Did, Invalid, PublicKey, SecretKey, Time, ensure, stored_as_string};

/// The most bytes in a token.
const MAX_TOKEN: usize = 64 << 10;
/// The Varsig header for Ed25519 over DAG-CBOR.
const HEADER: [u8; 8] = [0x34, 0x01, 0xed, 0x01, 0xed, 0x01, 0x13, 0x71];
const DELEGATION: &str = "ucan/dlg@1.0.0";
const DAG_CBOR: u64 = 0x71;
const SHA2_256: u64 = 0x12;

/// A token's envelope, whose signature has not been checked.
#[derive(Debug, Clone, PartialEq)]
pub struct Token {
    bytes: Vec<u8>,
    signature: ByteBuf,
    tag: String,
    payload: Ipld,
}

/// A token's CID.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TokenId([u8; 32]);

/// The payload of a delegation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delegation {
    /// Who delegates.
    pub iss: Did,
    /// To whom.
    pub aud: Did,
    /// Whose resource it is about. `None` passes on whatever the issuer holds.
    pub sub: Option<Did>,
    /// The command, and all beneath it.
    pub cmd: String,
    /// Statements that an action's arguments must satisfy.
    pub pol: Vec<Ipld>,
    /// Makes the token unique.
    pub nonce: ByteBuf,
    /// Signed, but without authority.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub meta: BTreeMap<String, Ipld>,
    /// When it starts, in Unix seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nbf: Option<i64>,
    /// When it ends, in Unix seconds.
    pub exp: Option<i64>,
}

impl Token {
    /// Opens an envelope. Only canonical DAG-CBOR is taken, so that one token has one ID.
    pub fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        ensure!(bytes.len() <= MAX_TOKEN, "a UCAN is larger than {MAX_TOKEN} bytes");
        let envelope: (ByteBuf, BTreeMap<String, Ipld>) = serde_ipld_dagcbor::from_slice(bytes)
            .map_err(|error| Invalid::new(format!("a UCAN is malformed: {error}")))?;
        ensure!(encode(&envelope)? == bytes, "a UCAN is not in canonical DAG-CBOR");
        let (signature, mut fields) = envelope;
        ensure!(
            fields.remove("h") == Some(Ipld::Bytes(HEADER.into())),
            "a UCAN is not signed with Ed25519"
        );
        let (Some((tag, payload)), true) = (fields.pop_first(), fields.is_empty()) else {
            return Err(Invalid::new("a UCAN must hold exactly one payload"));
        };
        Ok(Self { bytes: bytes.into(), signature, tag, payload })
    }

    /// Checks the signature.
    pub fn verify(&self, key: &PublicKey) -> Result<(), Invalid> {
        // What is signed follows the byte that opens the envelope, and the signature.
        let signed = &self.bytes[1 + encode(&self.signature)?.len()..];
        ensure!(key.signed(signed, &self.signature), "a UCAN's signature is not its issuer's");
        Ok(())
    }

    /// The payload, if this is a delegation.
    pub fn delegation(&self) -> Result<Delegation, Invalid> {
        ensure!(self.tag == DELEGATION, "a UCAN is a {:?}, not a {DELEGATION}", self.tag);
        // Serde would read a list as a struct, and a missing field as a null.
        ensure!(
            matches!(&self.payload, Ipld::Map(fields) if fields.contains_key("sub") && fields.contains_key("exp")),
            "a delegation must have `sub` and `exp`, even if they are null"
        );
        let delegation: Delegation = ipld_core::serde::from_ipld(self.payload.clone())
            .map_err(|error| Invalid::new(format!("a delegation is malformed: {error}")))?;
        ensure!(
            delegation.nbf.iter().chain(&delegation.exp).all(|time| time.unsigned_abs() < 1 << 53),
            "a delegation's time does not fit in 53 bits"
        );
        Ok(delegation)
    }

    /// The payload, of whatever kind.
    pub fn payload(&self) -> &Ipld {
        &self.payload
    }

    /// The token's CID.
    pub fn id(&self) -> TokenId {
        TokenId(Sha256::digest(&self.bytes).into())
    }

    /// The token as it travels.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Delegation {
    /// Signs this as its issuer.
    pub fn sign(&self, key: &SecretKey) -> Result<Token, Invalid> {
        let payload = ipld_core::serde::to_ipld(self).map_err(Invalid::new)?;
        let fields = BTreeMap::from([("h", Ipld::Bytes(HEADER.into())), (DELEGATION, payload)]);
        let signature = ByteBuf::from(key.sign(&encode(&fields)?));
        Token::decode(&encode(&(signature, fields))?)
    }

    /// Checks that this may follow `parent` in a chain about `subject`, or start it.
    pub fn follows(&self, parent: Option<&Self>, subject: &Did) -> Result<(), Invalid> {
        ensure!(
            self.sub.as_ref().map_or(parent.is_some(), |sub| sub == subject),
            "a delegation's subject is not {subject}"
        );
        let holder = parent.map_or(subject, |parent| &parent.aud);
        ensure!(
            self.iss == *holder,
            "a delegation is issued by {}, but {holder} holds the authority",
            self.iss
        );
        Ok(())
    }

    /// Whether `time` is within the token's life.
    pub fn is_active(&self, time: Time) -> bool {
        self.nbf.is_none_or(|start| start <= time.seconds())
            && self.exp.is_none_or(|end| time.seconds() < end)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, Invalid> {
    serde_ipld_dagcbor::to_vec(value).map_err(Invalid::new)
}

impl fmt::Display for TokenId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        thread_local! {
            /// Entry after entry names the same grant.
            static LAST: RefCell<Option<(TokenId, String)>> = const { RefCell::new(None) };
        }
        let text = match LAST.take() {
            Some((id, text)) if id == *self => text,
            _ => {
                let hash = Multihash::wrap(SHA2_256, &self.0).map_err(|_| fmt::Error)?;
                Cid::new_v1(DAG_CBOR, hash).to_string()
            }
        };
        let written = f.pad(&text);
        LAST.set(Some((*self, text)));
        written
    }
}

impl FromStr for TokenId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The CID parser takes many spellings, some in quadratic time.
        let cid = (text.len() == 59).then(|| Cid::try_from(text).ok()).flatten();
        let id = cid.and_then(|cid| cid.hash().digest().try_into().ok()).map(Self);
        id.filter(|id| id.to_string() == text)
            .ok_or_else(|| Invalid::new(format!("{text:?} is not a grant's ID")))
    }
}

stored_as_string!(TokenId);

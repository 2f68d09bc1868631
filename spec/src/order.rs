//! Orders: what only the owner may put in a log.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::vault::{Release, Vault};
use crate::{
    Did, Digest, Grant, GrantId, Invalid, Loan, PublicKey, SecretKey, Site, SourceKind, Text, Tool,
    Tree, WorldPath, ensure,
};

/// Keeps an order's signature from meaning anything in another protocol.
const CONTEXT: &str = "arc order 1\n";

/// A change of authority.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Order {
    /// Lets a host run the computer.
    Lease(Lease),
    /// Attaches a source. It grants nothing.
    Mount(Mount),
    /// Detaches the mount with this ID, and ends its grants.
    Unmount(String),
    /// Gives the computer a grant.
    Grant(Grant),
    /// Ends a grant and all that were derived from it.
    Revoke(GrantId),
    /// Says yes to the request whose line has this hash.
    Approve(Digest),
    /// Says no to it, or takes back a yes that has not been used.
    Deny(Digest),
    /// Says what became of a request whose outcome was unknown.
    Settle {
        /// The `seq` of its first entry.
        began: u64,
        /// Whether it took effect.
        happened: bool,
    },
    /// Lifts the mark that the entry with this `seq` made.
    Unmark(u64),
    /// Puts the key that the owner's DID log now names in place of the one before. That new key
    /// signs this.
    Rotate {
        /// The lines of that log.
        owner_log: Vec<String>,
        /// As in a [`Lease`].
        recipients: Vec<String>,
        /// The host of the lease that is in force, which the new key thus vouches for.
        host: Did,
        /// Its epoch.
        epoch: u64,
    },
    /// Adds a line to the computer's DID log, for outside resolvers. It decides nothing.
    Mirror(String),
    /// Lets the browser with this `did:key` approve, deny and revoke, until the next lease or
    /// rotation.
    Pair(Did),
    /// Ends that.
    Unpair(Did),
    /// Makes a vault, or says anew which hosts may open it.
    Vault(Vault),
    /// Gives the keeper a vault's key.
    Release(Release),
}

/// A host's right to write the log from a given point on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lease {
    /// The `did:key` that signs this epoch's checkpoints.
    pub host: Did,
    /// Counts leases, from 1.
    pub epoch: u64,
    /// How many entries come before it.
    pub size: u64,
    /// Their Merkle root, in base64.
    pub root: String,
    /// The last checkpoint of the host before, unless this is the first lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// Whether the owner took over, so that what the host before did after that checkpoint is lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gap: bool,
    /// The owner's age recipients, to which the host encrypts bundles.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    /// The owner's DID log, if this lease brings a [rotation](Order::Rotate) with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owner_log: Vec<String>,
}

/// A source at a path in the world.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// Random, and named by grants.
    pub id: String,
    /// Where it is.
    pub path: WorldPath,
    /// What is there: any [`SourceKind`].
    pub source: Text,
    /// The run that it ends with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// How it is used.
    #[serde(default, skip_serializing_if = "Options::is_plain")]
    pub options: Options,
}

/// What the owner says of a mount, beyond where it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The name of the secret that its requests may carry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// More roots to believe for its upstream, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// The `ADDR:PORT` to dial in place of its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect_to: Option<String>,
    /// Whether seeing it marks the computer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
    /// Whether a marked computer may still send and write to it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cleared: bool,
    /// Whether the host stores what was read and sent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// Whether writes to a host folder are staged until the owner accepts them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub review: bool,
    /// Patterns for the names in a host folder that are kept on the session's disk instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<String>,
    /// Variables that runs get while it is granted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// All of the world that its server sees, if it starts one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<Loan>,
    /// The host programs that this server sees.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
}

/// An order, bound to one computer and to one place in the sequence of its owner's orders, so
/// that a host can neither repeat it nor keep a later one without it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedOrder {
    /// Counts the orders that the owner signed for this computer, from 1. A browser's order repeats
    /// the serial of its pairing, so that it can never take the place of one of the owner's.
    pub serial: u64,
    /// What is ordered.
    pub body: Order,
    /// The paired browser that signed it, if the owner did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Browser>,
    signature: String,
}

/// A browser that the owner paired, with what it takes to show that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Browser {
    /// Its `did:key`.
    pub key: Did,
    /// The owner's signature on the order that paired it.
    pub pairing: String,
}

impl Order {
    /// Signs this as order number `serial` of `computer`.
    pub fn sign(
        self,
        computer: &Did,
        serial: u64,
        owner_key: &SecretKey,
    ) -> Result<SignedOrder, Invalid> {
        let signature = BASE64_STANDARD.encode(owner_key.sign(&self.message(computer, serial)?));
        Ok(SignedOrder { serial, body: self, by: None, signature })
    }

    fn message(&self, computer: &Did, serial: u64) -> Result<Vec<u8>, Invalid> {
        let fields = json!({"computer": computer, "serial": serial, "body": self});
        let canonical = serde_json_canonicalizer::to_vec(&fields).map_err(Invalid::new)?;
        Ok([CONTEXT.as_bytes(), &canonical].concat())
    }
}

impl Mount {
    /// What its source is.
    pub fn kind(&self) -> SourceKind {
        SourceKind::of(self.source.as_str())
    }

    /// Whether its source is reached through the gateway.
    pub fn is_site(&self) -> bool {
        self.kind() == SourceKind::Site
    }

    /// Its source, if that is on the network.
    pub fn site(&self) -> Option<Site> {
        self.is_site().then(|| self.source.as_str().parse().ok())?
    }
}

impl Options {
    /// Whether nothing is said.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

impl Lease {
    /// The lease that starts `epoch` right after the entries of `tree`.
    pub fn new(host: Did, epoch: u64, tree: &Tree) -> Self {
        Self {
            host,
            epoch,
            size: tree.size(),
            root: BASE64_STANDARD.encode(tree.root()),
            checkpoint: None,
            gap: false,
            recipients: Vec::new(),
            owner_log: Vec::new(),
        }
    }
}

impl SignedOrder {
    /// The browser that this pairs, if it is the owner's order to.
    pub(crate) fn paired(&self) -> Option<Browser> {
        let Order::Pair(key) = &self.body else { return None };
        Some(Browser { key: key.clone(), pairing: self.signature.clone() })
    }

    /// The one of `keys` that signed this for `computer`, or that paired the browser which did.
    pub(crate) fn signer<'a>(
        &self,
        computer: &Did,
        keys: &'a [PublicKey],
    ) -> Result<&'a PublicKey, Invalid> {
        let find = |order: &Order, signature: &str, keys: &[PublicKey]| {
            let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
            let message = order.message(computer, self.serial)?;
            Ok::<_, Invalid>(keys.iter().rposition(|key| key.signed(&message, &signature)))
        };
        let Some(Browser { key, pairing }) = &self.by else {
            let signer = find(&self.body, &self.signature, keys)?.and_then(|at| keys.get(at));
            return signer.ok_or_else(|| Invalid::new("the owner did not sign this order"));
        };
        ensure!(
            matches!(self.body, Order::Approve(_) | Order::Deny(_) | Order::Revoke(_)),
            "a browser may only approve, deny and revoke"
        );
        ensure!(
            find(&self.body, &self.signature, &[key.key()?])?.is_some(),
            "the browser did not sign this order"
        );
        let signer = find(&Order::Pair(key.clone()), pairing, keys)?.and_then(|at| keys.get(at));
        signer.ok_or_else(|| Invalid::new("the owner's key did not pair this browser"))
    }
}

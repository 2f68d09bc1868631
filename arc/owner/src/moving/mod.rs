//! Takes a computer from one host to another, as one encrypted bundle.

mod export;
mod import;
mod known;

use std::collections::BTreeMap;
use std::path::Path;

use arc_aos::secrets::{Secret, Secrets};
use arc_aos::{Error, Result};
use arc_exports::bundle;
use arc_spec::{Did, SecretKey, SignedOrder};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use self::export::{Export, Packing};
pub use self::import::{Import, Imported};
use crate::{Home, Settings, read_text};

const CARD_VERSION: u32 = 1;
const LOG: &str = "log.jsonl";
const CHECKPOINT: &str = "checkpoint";
const DISKS: &str = "disks/";

/// A host's public keys, for an owner to lease to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    arc_host_card: u32,
    /// The key that signs its checkpoints.
    pub host: Did,
    /// The age recipient that its bundles are encrypted to.
    pub recipient: String,
}

/// What a bundle's manifest says. It is never written to disk in the clear.
#[derive(Serialize, Deserialize)]
struct About {
    name: String,
    architecture: String,
    settings: Settings,
    secrets: BTreeMap<String, Secret>,
    /// The next lease, if the owner has signed it already.
    lease: Option<SignedOrder>,
    owner: Option<OwnerKeys>,
}

/// All of an owner but the recovery key.
#[derive(Serialize, Deserialize)]
pub(crate) struct OwnerKeys {
    pub log: String,
    pub key: Zeroizing<String>,
    pub recovery_recipient: String,
}

impl Card {
    /// Reads a card that was saved to a file.
    pub fn read(path: &Path) -> Result<Self> {
        let card = serde_json::from_str(&read_text(path)?).ok().filter(|card: &Self| {
            card.arc_host_card == CARD_VERSION
                && card.host.key().is_ok()
                && is_recipient(&card.recipient)
        });
        card.ok_or_else(|| {
            Error::input(format!("{} is not a host's card", path.display()))
                .fix("make one there with `arc host card`")
        })
    }
}

impl Home {
    /// This host's card. Its keys are made at first use, and no owner is.
    pub fn card(&self) -> Result<Card> {
        let host = self.host_key()?.did();
        let recipient = bundle::recipient_of(&Secrets::host_identity(self.path())?)
            .map_err(crate::faults::of_exports)?;
        Ok(Card { arc_host_card: CARD_VERSION, host, recipient })
    }

    /// The age identity that opens the owner's bundles.
    pub fn age_key(&self) -> Result<Zeroizing<String>> {
        Ok(age_key_of(&self.owner_key()?).0)
    }
}

fn is_recipient(text: &str) -> bool {
    let lock = bundle::Lock::Recipients(vec![text.into()]);
    bundle::Writer::new(std::io::sink(), &lock, bundle::Size::default(), |_, _| ()).is_ok()
}

/// The age identity and recipient that go with one of the owner's keys.
pub(crate) fn age_key_of(key: &SecretKey) -> (Zeroizing<String>, String) {
    bundle::identity_from_seed(&Zeroizing::new(blake3::derive_key(
        "arc 2026-12 owner age identity",
        key.expose().as_bytes(),
    )))
}

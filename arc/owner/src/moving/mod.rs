//! Takes a computer from one host to another, as one encrypted bundle or through a backup.

mod arrival;
mod backup;
mod carried;
mod contents;
mod draft;
mod export;
mod import;
mod known;
mod leasing;
mod migration;
mod pending;
mod place;
mod remains;
mod served;
mod standing;
mod succession;

use std::collections::BTreeMap;
use std::path::Path;

use arc_aos::secrets::{Secret, Secrets};
use arc_aos::witnesses::Witness;
use arc_aos::{Error, Result};
pub use arc_exports::backup::S3;
use arc_exports::bundle;
use arc_spec::{Did, SignedOrder};
use serde::{Deserialize, Serialize};

pub use self::backup::{Backup, Backups, Label, Made};
pub use self::export::{Export, Packing};
pub use self::import::{Import, Imported};
pub(crate) use self::known::Known;
pub use self::migration::{Migrated, Migration};
pub use self::place::Place;
pub use self::remains::Remains;
use crate::keys::OwnerKeys;
use crate::{Home, Settings, read_text};

const CARD_VERSION: u32 = 1;
const LOG: &str = "log.jsonl";
const CHECKPOINT: &str = "checkpoint";
const MOUNTS: &str = "mounts/";
const DISKS: &str = "disks/";
const IMAGE: &str = "image";
const NOTES: &str = "notes";
const VAULTS: &str = "vaults";
const TRIGGERS: &str = "triggers.jsonl";
const MAIL: &str = "mail/";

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
    witnesses: Vec<Witness>,
    /// The next lease and what follows it, if the owner has signed it already.
    orders: Vec<SignedOrder>,
    owner: Option<OwnerKeys>,
}

impl Card {
    /// Reads a card that was saved to a file.
    pub fn read(path: &Path) -> Result<Self> {
        let unfit = |reason: String| {
            Error::input(format!("{} is not a host's card: {reason}", path.display()))
                .fix("make one there with `arc host card`")
        };
        // Mail breaks long lines, and no value has a space in it.
        let text: String = read_text(path)?.split_whitespace().collect();
        let card: Self = serde_json::from_str(&text).map_err(|error| unfit(error.to_string()))?;
        match card.arc_host_card {
            _ if card.is_sound() => Ok(card),
            CARD_VERSION => Err(unfit("a key in it is damaged".into())),
            other => Err(unfit(format!("it has version {other}")).fix("upgrade arc")),
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.arc_host_card == CARD_VERSION
            && self.host.key().is_ok()
            && is_recipient(&self.recipient)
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
}

fn is_recipient(text: &str) -> bool {
    let lock = bundle::Lock::Recipients(vec![text.into()]);
    bundle::Writer::new(std::io::sink(), &lock, bundle::Size::default(), |_, _| ()).is_ok()
}

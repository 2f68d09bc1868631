//! What a computer leaves outside its own folder, and `arc rm` does not delete.

use std::collections::BTreeSet;
use std::path::PathBuf;

use arc_aos::log::{History, Lines};
use arc_aos::{Result, Store, files};
use arc_spec::{Action, Did, Digest, Entry};
use serde::{Deserialize, Serialize};

use crate::{Home, volumes};

/// A fork gets its disk among this many first entries.
const FORK_ENTRIES: usize = 16;
const NOTED: &str = "noted.json";

/// What outlives a computer, as far as this host knows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Remains {
    /// The places that this host sent its backups to, or took one from.
    pub backups: Vec<String>,
    /// The folders of the mounts that came with it.
    pub mounts: Vec<String>,
    /// The volumes that it has mounted.
    pub volumes: Vec<String>,
    /// The computers here that were forked from it.
    pub forks: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Noted {
    pub backups: BTreeSet<String>,
    /// Names in [`Store::carried`].
    pub mounts: BTreeSet<String>,
}

impl Home {
    /// What would outlive the computer in `store`. Its files may be damaged, and then say less.
    pub fn remains(&self, store: &Store) -> Remains {
        let Some(did) = first_entries(store).first().and_then(did_at_birth) else {
            return Remains::default();
        };
        let Noted { backups, mounts } = self.noted(&did).unwrap_or_default();
        let mounts = mounts.iter().map(|name| Store::carried(self.path()).join(name));
        let is_planted = |entry: &Entry| {
            entry.action == Action::DiskRestore
                && entry.source.as_ref().is_some_and(|source| source.as_str() == did.as_str())
        };
        let mut forks = self.names().unwrap_or_default();
        forks.retain(|name| first_entries(&Store::new(self.path(), name)).iter().any(is_planted));
        let history = History::open(store).ok();
        let volumes = history.iter().flat_map(|history| volumes::bound(history.state()));
        let volumes: BTreeSet<_> = volumes.map(|(volume, _)| volume).collect();
        Remains {
            volumes: volumes.iter().map(|volume| volume.name().into()).collect(),
            backups: backups.into_iter().collect(),
            mounts: mounts
                .filter(|path| path.exists())
                .map(|it| it.display().to_string())
                .collect(),
            forks,
        }
    }

    /// The caller has the [lock](Home::lock).
    pub(super) fn note_remains(&self, did: &Did, more: impl FnOnce(&mut Noted)) -> Result<()> {
        let mut noted = self.noted(did)?;
        more(&mut noted);
        files::make_folder(&self.remains_folder(did))?;
        files::save(&self.remains_folder(did).join(NOTED), &noted)
    }

    /// Holds the notes, and the caches of its backups. It goes by DID, as those outlive any name.
    pub(super) fn remains_folder(&self, did: &Did) -> PathBuf {
        self.path().join("remains").join(Digest::of(did.as_str().as_bytes()).to_string())
    }

    fn noted(&self, did: &Did) -> Result<Noted> {
        files::load(&self.remains_folder(did).join(NOTED)).map(Option::unwrap_or_default)
    }
}

fn first_entries(store: &Store) -> Vec<Entry> {
    let Ok(mut lines) = Lines::open(store, 0) else { return Vec::new() };
    let next = || serde_json::from_slice(lines.next_line().ok()??).ok();
    std::iter::from_fn(next).take(FORK_ENTRIES).collect()
}

fn did_at_birth(first: &Entry) -> Option<Did> {
    Some(first.birth.as_ref()?.verify().ok()?.did)
}

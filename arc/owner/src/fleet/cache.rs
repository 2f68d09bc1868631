//! What a node keeps of a computer beside its folder, and of that folder once it has let it go.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arc_aos::tether::Tether;
use arc_aos::{Context, Result, Store, files};
use arc_exports::Root;
use arc_exports::replica::{Grove, Journal, Rack};
use serde::{Deserialize, Serialize};

use super::{Head, layout};
use crate::Home;
use crate::computer::{remove_tree, try_lock};
use crate::faults::Explained;

/// Of how many computers that it does not have a node keeps the files.
const KEPT: usize = 256;

pub(super) struct Cache {
    folder: PathBuf,
    /// Keeps it from being pruned.
    _lock: File,
}

/// Says that the folder which was let go has exactly these trees.
#[derive(Default, Serialize, Deserialize)]
struct Clean {
    roots: BTreeMap<String, Root>,
}

impl Cache {
    pub(super) fn open(home: &Home, id: &str) -> Result<Self> {
        let folder = all(home).join(id);
        files::make_folder(&folder)?;
        let lock = File::open(&folder).and_then(|lock| lock.lock_shared().map(|()| lock));
        Ok(Self { _lock: lock.cannot("lock", folder.display())?, folder })
    }

    /// Deletes those that have gone unused for longest, past the limit.
    pub(super) fn prune(home: &Home, in_use: usize) -> Result<()> {
        let found = fs::read_dir(all(home)).into_iter().flatten().flatten();
        let mut found: Vec<_> = found.map(|it| it.path()).collect();
        let excess = found.len().saturating_sub(KEPT + in_use);
        if excess > 0 {
            found.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
        }
        let free = |path: PathBuf| Some((try_lock(&path).ok()?, path));
        found.into_iter().filter_map(free).take(excess).try_for_each(|(_lock, path)| discard(&path))
    }

    pub(super) fn discard(&self) -> Result<()> {
        discard(&self.folder)
    }

    pub(super) fn grove(&self) -> Result<Grove> {
        Grove::open(&self.folder.join("grove")).explained()
    }

    pub(super) fn journal_file(&self) -> PathBuf {
        self.folder.join("journal")
    }

    /// Where the computer's folder is while this node does not have it.
    pub(super) fn shelved(&self) -> Store {
        Store::new(&self.folder, "shelved")
    }

    /// Fetches the journal of `head`.
    pub(super) fn journal(&self, rack: Rack<'_>, head: &Head) -> Result<Journal> {
        head.papers.fetch(rack, &self.journal_file()).explained()?;
        Journal::open(&self.journal_file()).explained()
    }

    /// Makes the shelved folder what `head` says, with all that is of use in what it was.
    pub(super) fn fetch(&self, rack: Rack<'_>, head: &Head, journal: &Journal) -> Result<()> {
        let (store, roots) = (self.shelved(), &head.forest.roots);
        let (folder, clean) = (store.folder(), self.folder.join("clean.json"));
        let had = files::load::<Clean>(&clean).ok().flatten().unwrap_or_default().roots;
        let _ = fs::remove_file(&clean);
        files::make_folder(&folder)?;
        head.log.fetch(rack, &store.log()).explained()?;
        let is_kept =
            |name: &String| had.get(name).is_some_and(|root| roots.get(name) == Some(root));
        for (name, _) in layout::trees(&store).iter().filter(|(name, _)| !is_kept(name)) {
            remove_tree(&folder.join(name))?;
        }
        for session in store.sessions() {
            let start = format!("sessions/{session}/");
            if !roots.keys().any(|name| name.starts_with(&start)) {
                remove_tree(&store.session(&session))?;
            }
        }
        for name in layout::papers(&folder) {
            let name = name.cannot("list", folder.display())?;
            if !journal.has(&name) {
                fs::remove_file(folder.join(&name)).cannot("remove", &name)?;
            }
        }
        journal.replay(&folder).explained()?;
        let mut grove = self.grove()?;
        grove.fetch(rack, &head.forest).explained()?;
        for (name, root) in roots.iter().filter(|(name, _)| !folder.join(name).exists()) {
            let dest = folder.join(name);
            files::make_folder(dest.parent().unwrap_or(&folder))?;
            grove.restore(*root, &dest).explained()?;
        }
        Ok(())
    }

    /// Moves the computer's folder here. With `roots`, its trees are known to be those.
    pub(super) fn shelve(
        &self,
        store: &Store,
        roots: Option<BTreeMap<String, Root>>,
    ) -> Result<()> {
        let (from, to) = (store.folder(), self.shelved().folder());
        remove_tree(&to)?;
        files::make_folder(&Store::all(&self.folder))?;
        fs::rename(&from, &to).cannot("move", from.display())?;
        roots.map_or(Ok(()), |roots| files::save(&self.folder.join("clean.json"), &Clean { roots }))
    }
}

/// What vouches for the rest goes first.
fn discard(folder: &Path) -> Result<()> {
    let _ = fs::remove_file(folder.join("clean.json"));
    remove_tree(folder)
}

fn all(home: &Home) -> PathBuf {
    Tether::folder(home.path()).join("cache")
}

//! Large trees: snapshots in a local [`Store`], each of whose packs is one object.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Object, Rack};
use crate::error::{At, Error, Result};
use crate::transfers::Transfers;
use crate::{Root, Store, Take, remove_tree};

/// How many packs, and how many bytes besides as many again, may be added between collections.
const MORE_PACKS: usize = 32;
const MORE_BYTES: u64 = 64 << 20;

/// Some trees beneath one folder, as they are stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Forest {
    /// By their paths from that folder.
    pub roots: BTreeMap<String, Root>,
    packs: BTreeMap<[u8; 32], Object>,
    /// How many packs and bytes there were after the last collection.
    collected: (usize, u64),
}

/// This machine's side of a [`Forest`].
pub struct Grove {
    folder: PathBuf,
    store: Store,
}

impl Forest {
    /// Those that it needs.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.packs.values().copied()
    }
}

impl Grove {
    /// Opens the one in `folder`, or makes it. All in it is a cache.
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || Store::open(&folder.join("store"));
        let store = open().or_else(|_| remove_tree(folder).and_then(|()| open()))?;
        Ok(Self { folder: folder.into(), store })
    }

    /// Reads the tree `name` beneath `top`, as far as it has changed.
    pub fn read(&mut self, top: &Path, name: &str) -> Result<Root> {
        let cache = self.folder.join(format!("seen-{}", blake3::hash(name.as_bytes())));
        let how = Take { exclude: Vec::new(), cache: Some(cache) };
        Ok(self.store.snapshot(&top.join(name), &how)?.root)
    }

    /// Stores what trees that were read have, and `old` has not.
    pub fn send(
        &mut self,
        rack: Rack<'_>,
        old: &Forest,
        roots: BTreeMap<String, Root>,
    ) -> Result<Forest> {
        if roots == old.roots {
            return Ok(old.clone());
        }
        let size = |store: &Store| store.packs().fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.2));
        let ((packs, bytes), mut collected) = (size(&self.store), old.collected);
        if packs > collected.0 + MORE_PACKS || bytes > 2 * collected.1 + MORE_BYTES {
            self.store.gc(&Vec::from_iter(roots.values().copied()))?;
            collected = size(&self.store);
        }
        let (kept, new): (Vec<_>, Vec<_>) =
            self.store.packs().partition(|(name, ..)| old.packs.contains_key(name));
        let mut packs: BTreeMap<_, _> = kept.iter().map(|it| (it.0, old.packs[&it.0])).collect();
        let mut jobs = new
            .into_iter()
            .map(|(name, path, _)| move || Ok((name, rack.put(std::fs::read(&path).at(&path)?)?)));
        std::thread::scope(|scope| {
            let mut transfers = Transfers::new(scope);
            while let Some((name, object)) = transfers.next_of(&mut jobs)? {
                packs.insert(name, object);
            }
            Ok(Forest { roots, packs, collected })
        })
    }

    /// Fetches the packs of `forest` that it lacks, and drops all others.
    pub fn fetch(&mut self, rack: Rack<'_>, forest: &Forest) -> Result<()> {
        let here: BTreeSet<_> = self.store.packs().map(|(name, ..)| name).collect();
        let lacking = forest.packs.iter().filter(|(name, _)| !here.contains(*name));
        let mut jobs = lacking.map(|(name, object)| move || Ok((*name, rack.get(*object)?)));
        std::thread::scope(|scope| {
            let mut transfers = Transfers::new(scope);
            while let Some((name, bytes)) = transfers.next_of(&mut jobs)? {
                self.store.add_pack(name, &bytes)?;
            }
            Ok::<_, Error>(())
        })?;
        let roots: Vec<_> = forest.roots.values().copied().collect();
        self.store.resemble(|name| forest.packs.contains_key(name), &roots)
    }

    /// Writes a tree that was fetched to `dest`, which must not exist.
    pub fn restore(&self, root: Root, dest: &Path) -> Result<()> {
        self.store.restore(root, dest, None)
    }
}

//! The content-addressed store. `spec/store.md` gives its bytes and its write order.

mod cache;
mod folder;
mod gc;
mod listing;
mod objects;
mod pack;
mod read;
mod take;

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::tree::remove_tree;
use folder::Folder;
use objects::Objects;

/// The hash that names a snapshot.
pub type Root = [u8; 32];

/// The BLAKE3 of an object's bytes.
type Id = [u8; 32];

/// How to take a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Take {
    /// Paths to leave out, relative to the source.
    pub exclude: Vec<PathBuf>,
    /// A file that remembers this source, so that unchanged files are not read again. It is
    /// trusted, so keep it outside the source. Losing it costs only time.
    pub cache: Option<PathBuf>,
}

/// What a snapshot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// Equal trees have equal roots, on any host.
    pub root: Root,
    /// Entries other than folders.
    pub files: u64,
    /// The length of its regular files, each inode once.
    pub bytes: u64,
    /// Compressed bytes that the store did not have before.
    pub added: u64,
}

/// Snapshots in a folder, locked for as long as this value lives.
pub struct Store {
    objects: Objects,
}

/// The root that a snapshot of `source` would have. Reads every file, and stores nothing.
pub fn tree_root(source: &Path, exclude: &[PathBuf]) -> Result<Root> {
    Ok(take::take(None, None, source, exclude)?.root)
}

impl Store {
    /// Opens the store, or creates it. Waits while another `Store`, in any process, has it open.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { objects: Objects::load(Folder::open(path)?)? })
    }

    /// Whether the store holds all of this snapshot.
    pub fn has(&self, root: Root) -> bool {
        self.objects.folder.has_root(root)
    }

    /// Stores the tree at `source`. The snapshot is durable when this returns.
    ///
    /// It shows one moment only if nothing writes to the tree meanwhile.
    pub fn snapshot(&mut self, source: &Path, options: &Take) -> Result<Snapshot> {
        let mut cache = options.cache.as_deref().map(cache::Cache::open).transpose()?;
        self.objects.change(|objects| {
            let snapshot = take::take(Some(objects), cache.as_mut(), source, &options.exclude)?;
            objects.seal()?;
            cache.map(cache::Cache::save).transpose()?;
            objects.folder.add_root(snapshot.root)?;
            Ok(snapshot)
        })
    }

    /// Writes a snapshot to `dest`, which must not exist, and gives it to `owner` (user, group).
    ///
    /// A failure removes what was written. [`sync_tree`](crate::sync_tree) makes it durable.
    pub fn restore(&self, root: Root, dest: &Path, owner: Option<(u32, u32)>) -> Result<()> {
        self.require(root)?;
        let exists = io::ErrorKind::AlreadyExists;
        if dest.symlink_metadata().is_ok() {
            return Err(Error::Io { path: dest.to_owned(), error: exists.into() });
        }
        read::restore(&self.objects, root, dest, owner).inspect_err(|error| {
            // Whatever took the name since the check above is not ours to remove.
            if !matches!(error, Error::Io { path, error } if path == dest && error.kind() == exists)
            {
                let _ = remove_tree(dest);
            }
        })
    }

    /// Finds each needle in contents, paths, link targets and attributes. Returns the needle's
    /// index and the entry's path, each pair once.
    ///
    /// Content with several names is reported under the first. An empty needle matches nothing.
    pub fn search(&self, root: Root, needles: &[&[u8]]) -> Result<Vec<(usize, PathBuf)>> {
        self.require(root)?;
        read::search(&self.objects, root, needles)
    }

    /// Adds a snapshot to another store, durably, checking each object that it copies.
    pub fn copy_to(&self, root: Root, other: &mut Self) -> Result<()> {
        self.require(root)?;
        let mut reader = self.objects.reader()?;
        other.objects.change(|other| {
            read::each_object(&self.objects, root, |id| {
                if other.has(id) { Ok(()) } else { other.put_stored(id, &reader.stored(id)?) }
            })?;
            other.seal()?;
            other.folder.add_root(root)
        })
    }

    /// Drops every snapshot but `keep`, and every object that those do not use. Returns the bytes
    /// freed. If one of `keep` is missing or incomplete, it fails and drops nothing.
    pub fn gc(&mut self, keep: &[Root]) -> Result<u64> {
        keep.iter().try_for_each(|root| self.require(*root))?;
        self.objects.change(|objects| gc::collect(objects, keep))
    }

    /// Calls `hook` before each write, sync, rename and removal. Its error fails that step, which
    /// lets a test stop the store at every point where a full disk or a kill could.
    pub fn before_each_write(&mut self, hook: impl Fn() -> io::Result<()> + Send + Sync + 'static) {
        self.objects.folder.hook = Box::new(hook);
    }

    /// The name, the file and the length of each pack.
    pub(crate) fn packs(&self) -> impl Iterator<Item = (Id, PathBuf, u64)> {
        let Objects { packs, folder, .. } = &self.objects;
        packs.iter().map(|pack| (pack.name, folder.pack_path(pack.name), pack.bytes))
    }

    /// Adds a pack of another store, which counts after [`Self::resemble`].
    pub(crate) fn add_pack(&self, name: Id, bytes: &[u8]) -> Result<()> {
        let folder = &self.objects.folder;
        let mut draft = folder.draft()?;
        folder.append(&mut draft, bytes)?;
        folder.publish(&draft, &folder.pack_path(name))
    }

    /// Leaves it with the packs that `keeps` names, and with these `roots`, which those hold.
    pub(crate) fn resemble(&mut self, keeps: impl Fn(&Id) -> bool, roots: &[Root]) -> Result<()> {
        let folder = &self.objects.folder;
        folder.keep_roots(roots)?;
        let mut others = folder.packs()?.into_iter().filter(|name| !keeps(name));
        others.try_for_each(|name| folder.remove(&folder.pack_path(name)))?;
        roots
            .iter()
            .filter(|root| !self.has(**root))
            .try_for_each(|root| folder.add_root(*root))?;
        self.objects.reload()
    }

    fn require(&self, root: Root) -> Result<()> {
        if self.has(root) { Ok(()) } else { Err(Error::NoSnapshot(root)) }
    }
}

//! The store's files. Every change to them passes through here.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Id, Root};
use crate::error::{At, Error, Result};

const VERSION: u32 = 1;

pub(super) struct Folder {
    pub(super) hook: Box<dyn Fn() -> io::Result<()> + Send + Sync>,
    path: PathBuf,
    lock: File,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
        let lock = File::open(path).at(path)?;
        lock.lock().at(path)?;
        let folder = Self { hook: Box::new(|| Ok(())), path: path.to_owned(), lock };
        let format = path.join("format");
        match fs::read(&format) {
            Err(error) if error.kind() == ErrorKind::NotFound => folder.create(&format)?,
            text => check_format(&text.at(&format)?)?,
        }
        // Copies through Git or object storage lose empty folders.
        for name in ["packs", "roots"] {
            if !path.join(name).is_dir() {
                DirBuilder::new().mode(0o700).create(path.join(name)).at(path.join(name))?;
                folder.sync(path)?;
            }
        }
        folder.discard_draft()?;
        Ok(folder)
    }

    pub(super) fn pack_path(&self, name: Id) -> PathBuf {
        self.named("packs", name)
    }

    pub(super) fn packs(&self) -> Result<Vec<Id>> {
        self.list("packs")
    }

    pub(super) fn has_root(&self, root: Root) -> bool {
        self.named("roots", root).is_file()
    }

    /// Starts the one file that is being written.
    pub(super) fn draft(&self) -> Result<File> {
        self.step(&self.draft_path(), create)
    }

    pub(super) fn append(&self, draft: &mut File, bytes: &[u8]) -> Result<()> {
        self.step(&self.draft_path(), |_| draft.write_all(bytes))
    }

    /// Gives the draft its name, once its bytes are durable.
    pub(super) fn publish(&self, draft: &File, path: &Path) -> Result<()> {
        self.step(&self.draft_path(), |_| draft.sync_all())?;
        self.step(path, |path| fs::rename(self.draft_path(), path))
    }

    pub(super) fn discard_draft(&self) -> Result<()> {
        let path = self.draft_path();
        if path.exists() { self.remove(&path) } else { Ok(()) }
    }

    pub(super) fn sync_packs(&self) -> Result<()> {
        self.sync(&self.path.join("packs"))
    }

    pub(super) fn add_root(&self, root: Root) -> Result<()> {
        // Also when nothing was added: a killed writer may have left packs named but not synced.
        self.sync_packs()?;
        let path = self.named("roots", root);
        let marker = self.step(&path, create)?;
        self.step(&path, |_| marker.sync_all())?;
        self.sync(&self.path.join("roots"))
    }

    pub(super) fn keep_roots(&self, keep: &[Root]) -> Result<()> {
        for root in self.list("roots")?.into_iter().filter(|root| !keep.contains(root)) {
            self.remove(&self.named("roots", root))?;
        }
        self.sync(&self.path.join("roots"))
    }

    pub(super) fn remove(&self, path: &Path) -> Result<()> {
        self.step(path, |path| fs::remove_file(path))
    }

    fn create(&self, format: &Path) -> Result<()> {
        for entry in fs::read_dir(&self.path).at(&self.path)? {
            if entry.at(&self.path)?.file_name() != "draft" {
                return Err(Error::Invalid(format!("{:?} is not a store, or empty", self.path)));
            }
        }
        let mut draft = self.draft()?;
        self.append(&mut draft, format!("arc-store {VERSION}\n").as_bytes())?;
        self.publish(&draft, format)?;
        self.sync(&self.path)?;
        self.sync(&self.path.join(".."))
    }

    fn list(&self, kind: &str) -> Result<Vec<Id>> {
        let path = self.path.join(kind);
        let mut names = Vec::new();
        for entry in fs::read_dir(&path).at(&path)? {
            let name = entry.at(&path)?.file_name();
            names.extend(blake3::Hash::from_hex(name.as_encoded_bytes()).map(Id::from));
        }
        names.sort_unstable();
        Ok(names)
    }

    fn named(&self, kind: &str, name: Id) -> PathBuf {
        self.path.join(kind).join(blake3::Hash::from_bytes(name).to_hex().as_str())
    }

    fn draft_path(&self) -> PathBuf {
        self.path.join("draft")
    }

    fn sync(&self, folder: &Path) -> Result<()> {
        self.step(folder, |folder| File::open(folder)?.sync_all())
    }

    fn step<T>(&self, path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        (self.hook)().and_then(|()| act(path)).at(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Creates or empties a private file.
pub(super) fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn check_format(text: &[u8]) -> Result<()> {
    let version = |text: &str| text.strip_prefix("arc-store ")?.strip_suffix('\n')?.parse().ok();
    match str::from_utf8(text).ok().and_then(version) {
        Some(VERSION) => Ok(()),
        Some(found) if found > VERSION => {
            Err(Error::Newer { what: "the store".into(), found, known: VERSION })
        }
        _ => Err(Error::damaged("the store's format file is unreadable")),
    }
}

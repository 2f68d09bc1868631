//! The `vault` source: each file is an age file, and is in the clear only in memory.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use age::x25519::Identity;
use arc_afs::provider::{Edit, Form, Found, New, Rename};
use arc_afs::records::{About, MAX_RECORD, Named, Records};
use arc_afs::{Folder, Path, Provider, Shelf};

use super::{Opening, Source};
use crate::{Context, Error, Result, Store, files};

pub(super) const GUIDE: &str = "\
### Vaults

A `vault` holds files that are encrypted wherever they are stored. A file is stored whole when you close it.
Your home and `/tmp` are not encrypted, so do not copy a vault's files there.
";

const MAX_DEPTH: usize = 64;
/// More than the header of an age file with one recipient.
const MAX_HEADER: usize = 1024;
/// What follows the start of a header's last line: its MAC and newline, and the payload's nonce.
const AFTER_HEADER: usize = "\n--- ".len() + 43 + 1 + 16;
const CHUNK: u64 = 64 << 10;
const TAG: u64 = 16;

struct Opened(Arc<Shelf>);

struct Safe {
    /// The folder of all the computer's vaults, whose lock keeps a change and a copy apart.
    folder: PathBuf,
    /// The same. It may have come in a bundle, and this follows no link.
    files: Folder,
    top: Path,
    key: Identity,
}

pub(super) fn open(
    Opening { mount, store, door, keyring, .. }: Opening,
) -> Result<Arc<dyn Source>> {
    let vault = door.read(|state, _| state.vault(mount.source.as_str()).cloned());
    let (vault, folder) = (vault.map_err(Error::input)?, store.vaults());
    files::make_folder(&folder.join(&vault.name))?;
    let key = keyring.key_of(&vault).ok_or_else(|| {
        Error::new(crate::ErrorKind::NoAuthority, format!("the vault {} is locked", vault.name))
            .fix(format!("as its owner, `arc vault open {} {}`", store.name(), vault.name))
    })?;
    let safe = Safe {
        files: Folder::open(&folder, &[]).cannot("open", &mount.source)?,
        top: Path::root().child(vault.name.as_bytes()).ok_or_else(|| Error::input("no vault"))?,
        key: key.expose().parse().map_err(Error::failed)?,
        folder,
    };
    Ok(Arc::new(Opened(Arc::new(Shelf::new(Arc::new(safe))))))
}

/// Gives the files of a computer's vaults second names in the new folder `to`, as they are at one
/// moment. None is ever changed in place. Returns whether it has any vaults.
pub fn copy_vaults(store: &Store, to: &std::path::Path) -> Result<bool> {
    fn share(from: &std::path::Path, to: &std::path::Path) -> io::Result<()> {
        if !from.symlink_metadata()?.is_dir() {
            return fs::hard_link(from, to);
        }
        fs::create_dir_all(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            share(&from.join(&name), &to.join(&name))
        })
    }
    let folder = store.vaults();
    let copy = || lock(&folder).and_then(|_still| share(&folder, to)).map(|()| true);
    if folder.exists() { copy().cannot("copy", "its vaults") } else { Ok(false) }
}

impl Source for Opened {
    fn files(&self) -> Arc<dyn Provider> {
        self.0.clone()
    }
}

impl Records for Safe {
    fn about(&self, path: &Path) -> io::Result<About> {
        let Found { object, stat } = self.files.find(&self.place(path)?)?;
        match stat.form {
            Form::Folder => Ok(About::Folder),
            Form::File => Ok(About::File {
                size: plain_length(&object.read(0, MAX_HEADER)?, stat.size),
                modified: Some(stat.modified),
                executable: false,
            }),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn get(&self, path: &Path) -> io::Result<Vec<u8>> {
        let Found { object, stat } = self.files.find(&self.place(path)?)?;
        let sealed = object.read(0, usize::try_from(stat.size).unwrap_or(0).min(2 * MAX_RECORD))?;
        age::decrypt(&self.key, &sealed)
            .map_err(|_| io::Error::other("it was damaged or replaced on the host"))
    }

    fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        let mut names = Vec::new();
        self.files.find(&self.place(folder)?)?.object.list(0, &mut |entry| {
            names.extend((after < Some(entry.name)).then(|| entry.name.to_vec()));
            ControlFlow::Continue(())
        })?;
        names.sort_unstable();
        let named = |name: Vec<u8>| self.about(&folder.child(&name)?).ok().map(|it| (name, it));
        Ok(names.into_iter().filter_map(named).take(limit).collect())
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let sealed = age::encrypt(&self.key.to_public(), bytes).map_err(io::Error::other)?;
        // No vault has this name.
        let draft = Path::root().child(b".draft").ok_or(ErrorKind::InvalidInput)?;
        self.change(path, |place| {
            // There is one only if a keeper died here, or the disk was full.
            _ = self.files.remove(&draft, false);
            let file = self.files.make(&draft, New::File(0o600))?.object;
            file.edit(Edit::Write(0, &sealed))?;
            file.sync(false)?;
            self.files.rename(&draft, place, Rename::Replace)
        })
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.change(path, |place| self.files.make(place, New::Folder(0o700)).map(drop))
    }

    fn delete(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        self.change(path, |place| self.files.remove(place, is_folder))
    }

    fn rename(&self, from: &Path, to: &Path, is_folder: bool) -> io::Result<()> {
        // `mv` then copies, and so what is beneath it cannot end up too deep.
        if is_folder && to.names().count() > from.names().count() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        self.change(to, |place| self.files.rename(&self.place(from)?, place, Rename::Replace))
    }

    fn can_hold(&self, path: &Path) -> io::Result<()> {
        if path.names().count() > MAX_DEPTH {
            let reason = format!("a path in a vault has at most {MAX_DEPTH} names");
            return Err(io::Error::new(ErrorKind::InvalidFilename, reason));
        }
        Ok(())
    }
}

impl Safe {
    fn place(&self, path: &Path) -> io::Result<Path> {
        Ok(path.rebase(&Path::root(), &self.top).ok_or(ErrorKind::InvalidFilename)?)
    }

    /// Does `act` at the place of `path`, durably.
    fn change(&self, path: &Path, act: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        self.can_hold(path)?;
        let (place, _alone) = (self.place(path)?, lock(&self.folder)?);
        act(&place)?;
        let (above, _) = place.split().ok_or(ErrorKind::InvalidInput)?;
        self.files.find(&above)?.object.sync(false)
    }
}

fn lock(folder: &std::path::Path) -> io::Result<File> {
    File::open(folder).and_then(|folder| folder.lock().map(|()| folder))
}

/// The bytes in an age file of `length` that begins with `start`.
fn plain_length(start: &[u8], length: u64) -> Option<u64> {
    let payload = memchr::memmem::find(start, b"\n--- ")? + AFTER_HEADER;
    let payload = length.checked_sub(payload as u64)?;
    payload.checked_sub(payload.div_ceil(CHUNK + TAG) * TAG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(deprecated, reason = "it is a vault's kind of key")]
    fn a_length_is_known_without_decrypting() {
        let recipient = Identity::generate().to_public();
        for length in [0, 1, 65_535, 65_536, 65_537, 131_072] {
            let sealed = age::encrypt(&recipient, &vec![7; length]).unwrap();
            let start = &sealed[..sealed.len().min(MAX_HEADER)];
            assert_eq!(plain_length(start, sealed.len() as u64), Some(length as u64));
        }
    }
}

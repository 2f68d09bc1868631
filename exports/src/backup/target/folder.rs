//! Objects as files. They are encrypted, so the umask decides who else may read them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::error::{At, Result};
use crate::tree::at_most;

pub(super) fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    let (draft, folder) = (path.with_added_extension("draft"), path.parent().unwrap_or(path));
    make_folder(folder).at(folder)?;
    let write = || {
        let mut file = File::create_new(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync(folder)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).at(path)
}

/// At most the first `most` bytes.
pub(super) fn get(path: &Path, most: usize) -> Result<Option<Vec<u8>>> {
    // A FIFO put in an object's place must not block the open.
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let read = || {
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let mut bytes = Vec::with_capacity(at_most(file.metadata()?.len(), most));
        file.take(most as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    if_there(read()).at(path)
}

/// Goes on while `visit` returns true.
pub(super) fn list(folder: &Path, visit: &mut dyn FnMut(&str, u64) -> bool) -> Result<()> {
    for entry in if_there(fs::read_dir(folder)).at(folder)?.into_iter().flatten() {
        let entry = entry.at(folder)?;
        let file = if_there(entry.metadata()).at(entry.path())?.filter(fs::Metadata::is_file);
        if file.is_some_and(|file| !visit(&entry.file_name().to_string_lossy(), file.len())) {
            break;
        }
    }
    Ok(())
}

pub(super) fn remove(folder: &Path, paths: impl Iterator<Item = PathBuf>) -> Result<()> {
    // Whoever else writes to the target could otherwise point this at the caller's own files.
    if folder.is_symlink() {
        return Err(io::Error::from(ErrorKind::NotADirectory)).at(folder);
    }
    for path in paths {
        if_there(fs::remove_file(&path)).at(&path)?;
    }
    sync(folder).at(folder)
}

fn make_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    make_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync(&folder.join("..")),
    }
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

//! Host folders that never show, even inside a granted one.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::Path;
use crate::provider::Identity;

/// Known by path, in case one is made anew, and by inode, in case it is moved or bound elsewhere.
#[derive(Default)]
pub(super) struct Private {
    paths: Vec<Path>,
    folders: Vec<[u64; 2]>,
    ancestors: Vec<[u64; 2]>,
}

impl Private {
    pub(super) fn new(source: &std::path::Path, folders: &[PathBuf]) -> io::Result<Self> {
        let mut private = Self::default();
        for folder in folders {
            if let Ok(relative) = folder.strip_prefix(source) {
                private.paths.extend(Path::new(&[b"/", relative.as_os_str().as_bytes()].concat()));
            }
            private.folders.extend(inode(folder)?);
            for ancestor in folder.ancestors().skip(1) {
                private.ancestors.extend(inode(ancestor)?);
            }
        }
        Ok(private)
    }

    /// Whether `path` is private or inside something private.
    pub(super) fn covers(&self, path: &Path) -> bool {
        self.paths.iter().any(|private| path.is_within(private))
    }

    /// Whether something private is at `path` or beneath it.
    pub(super) fn lies_beneath(&self, path: &Path) -> bool {
        self.paths.iter().any(|private| private.is_within(path))
    }

    pub(super) fn is(&self, Identity([device, inode, _]): Identity) -> bool {
        self.folders.contains(&[device, inode])
    }

    /// Whether moving this would move something private.
    pub(super) fn pins(&self, identity @ Identity([device, inode, _]): Identity) -> bool {
        self.is(identity) || self.ancestors.contains(&[device, inode])
    }
}

fn inode(path: &std::path::Path) -> io::Result<Option<[u64; 2]>> {
    match std::fs::metadata(path) {
        Ok(found) => Ok(Some([found.dev(), found.ino()])),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::new(
            error.kind(),
            format!("cannot examine {path:?}, which must stay hidden: {error}"),
        )),
    }
}

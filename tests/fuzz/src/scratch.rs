//! A temporary folder for one input, with something in it that must stay as it is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn at(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Writes a file, and makes the folders above it.
    pub(crate) fn put(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(relative).parent().unwrap()).unwrap();
        fs::write(self.at(relative), content).unwrap();
    }

    /// Runs `work`, which must change none of these paths. A new name changes its folder.
    pub(crate) fn sparing<T>(&self, paths: &[&str], work: impl FnOnce() -> T) -> T {
        let look = || paths.iter().map(|path| describe(&self.at(path))).collect::<Vec<_>>();
        let (before, result) = (look(), work());
        assert_eq!(look(), before, "one of {paths:?} was changed");
        result
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Unlike `TempDir`, this gets into a folder of any mode.
        _ = arc_exports::remove_tree(self.0.path());
    }
}

/// The clock alone would not do: a change may come within its tick.
fn describe(path: &Path) -> (Vec<i64>, Vec<u8>, usize) {
    let stat = path.symlink_metadata().unwrap();
    let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()];
    let numbers = [stat.mode().into(), stat.nlink().cast_signed(), stat.ino().cast_signed()];
    let names = path.read_dir().map_or(0, Iterator::count);
    ([&times[..], &numbers].concat(), fs::read(path).unwrap_or_default(), names)
}

//! Follows a path as the kernel does, and notes each link, which a sandbox must have too.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

/// Linux gives up after this many.
const MAX_LINKS: usize = 40;

pub(super) struct Way {
    /// The canonical path.
    pub(super) real: PathBuf,
    /// Each link on the way, in a canonical folder, with its target.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
}

/// Traces an absolute path.
pub(super) fn trace(path: &Path) -> io::Result<Way> {
    let mut way = Way { real: PathBuf::new(), links: Vec::new() };
    way.follow(path)?;
    Ok(way)
}

impl Way {
    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                Component::RootDir | Component::Prefix(_) => self.real = "/".into(),
                Component::Normal(name) => self.enter(self.real.join(name))?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, next: PathBuf) -> io::Result<()> {
        match fs::read_link(&next) {
            Ok(_) if self.links.len() == MAX_LINKS => Err(io::Error::other("too many links")),
            Ok(target) => {
                self.links.push((next, target.clone()));
                self.follow(&target)
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.real = next;
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}

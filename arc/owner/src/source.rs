//! What can be mounted.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, Result};
use arc_spec::{Text, WorldPath};

use crate::Home;

/// A host folder or file that was found, and that may be mounted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source(PathBuf);

impl Source {
    /// Finds `typed`, starting from the folder `base`, for a computer of `home`.
    pub fn find(typed: &Path, base: &Path, home: &Home) -> Result<Self> {
        if typed.as_os_str().is_empty() {
            return Err(Error::input("a source is empty").fix("name a folder or a file, such as ."));
        }
        let path =
            base.join(typed).canonicalize().cannot("mount", typed.display()).map_err(|error| {
                let has_scheme = typed
                    .to_string_lossy()
                    .split('/')
                    .next()
                    .is_some_and(|first| first.contains(':'));
                let fix = if has_scheme {
                    "name a folder or a file: this arc mounts nothing else"
                } else {
                    "check the path"
                };
                error.of_input().fix(fix)
            })?;
        home.check_links(&base.join(typed).components().collect::<PathBuf>())?;
        arc_aos::check_source(&path, home.path())?;
        Ok(Self(path))
    }

    /// How a mount's order spells it.
    pub fn text(&self) -> Text {
        Text::from_bytes(self.0.as_os_str().as_bytes())
    }

    /// The paths to try for a mount that is named after this: `/notes.md`, `/notes-2.md` and so on.
    pub(crate) fn names(&self) -> impl Iterator<Item = WorldPath> {
        let stem = self.0.file_stem().map_or(&b"root"[..], OsStrExt::as_bytes);
        let extension = self
            .0
            .extension()
            .map_or(Vec::new(), |extension| [b".", extension.as_bytes()].concat());
        (1..=u16::MAX).filter_map(move |number| {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            WorldPath::from_bytes(&[b"/", stem, suffix.as_bytes(), &extension].concat()).ok()
        })
    }
}

/// The host path with these bytes.
pub(crate) fn host_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

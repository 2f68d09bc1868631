//! What can be mounted.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, Result};
use arc_spec::{Text, WorldPath};

/// A host folder or file that was found, and that may be mounted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source(PathBuf);

impl Source {
    /// Finds `typed`, starting from the folder `base`, for a computer of the canonical `home`.
    pub fn find(typed: &Path, base: &Path, home: &Path) -> Result<Self> {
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
        arc_aos::check_source(&path, home)?;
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

/// Whether the file system under `folder` finds a name in the wrong case, going by its first
/// entries. There, `.ENV` would open a hidden `.env`.
pub(crate) fn ignores_case(folder: &Path) -> bool {
    const TRIED: usize = 16;
    let listed =
        || folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    listed().take(TRIED).any(|name| {
        let (upper, lower) = (name.to_ascii_uppercase(), name.to_ascii_lowercase());
        let other = if upper == name { lower } else { upper };
        other != name
            && folder.join(&other).symlink_metadata().is_ok()
            && listed().all(|name| name != other)
    })
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

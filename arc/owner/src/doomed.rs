//! Removes a folder in two steps, so that its name is free at once, and no half of it is ever seen.

use std::fs::File;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Result, ambient, files};

use crate::computer::{abandoned, remove_tree, try_lock};

const PREFIX: &str = ".removed-";

/// A folder that has been set aside. Its lock tells other removals to leave it alone.
pub(crate) struct Doomed {
    path: PathBuf,
    _lock: Option<File>,
}

impl Doomed {
    /// Moves `folder`, if it is there, into `place`.
    pub(crate) fn set_aside(folder: &Path, place: &Path) -> Result<Self> {
        let path = place.join(format!("{PREFIX}{}", ambient::new_id()?));
        let lock = try_lock(folder).ok();
        if folder.exists() {
            files::rename(folder, &path).cannot("remove", folder.display())?;
        }
        Ok(Self { path, _lock: lock })
    }

    /// Deletes it, and any beside it whose removal was cut off.
    pub(crate) fn remove(self) -> Result<()> {
        if let Some(place) = self.path.parent() {
            for (name, _lock) in abandoned(place, PREFIX) {
                let _ = remove_tree(&place.join(name));
            }
        }
        remove_tree(&self.path)
    }
}

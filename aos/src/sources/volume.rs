//! Folders that a host keeps for any of its computers.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_afs::{Folder, Provider};

use super::{Opening, Source};
use crate::tether::Tether;
use crate::{Context, Error, Result, files};

pub(super) const GUIDE: &str = "\
### Volumes

A `volume` is an ordinary folder that outlives this computer. Other computers may be changing it at the same time, and do not see your locks: append, or write a new file and rename it.
";

const SCHEME: &str = "volume:";
const MAX_NAME: usize = 63;

/// A volume's name, which is safe as a folder's. It displays as a source.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Volume(String);

struct Opened(Arc<Folder>);

pub(super) fn open(opening: Opening) -> Result<Arc<dyn Source>> {
    let folder = Volume::of(opening.bound.as_str())?.open(opening.store.home())?;
    Ok(Arc::new(Opened(Arc::new(folder))))
}

impl Volume {
    /// Reads `volume:NAME`, or `NAME`. The log of an imported computer may say anything.
    pub fn of(source: &str) -> Result<Self> {
        let name = source.strip_prefix(SCHEME).unwrap_or(source);
        if name.len() <= MAX_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Ok(Self(name.into()));
        }
        Err(Error::input(format!("{name:?} is not a name for a volume")).fix(format!(
            "use up to {MAX_NAME} letters, digits, `-`, `_` and `.`, as in volume:shared"
        )))
    }

    /// Those that have been used in `home`, in no order.
    pub fn all(home: &Path) -> Vec<Self> {
        let entries = Self::shelf(home).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::of(entry.file_name().to_str()?).ok()).collect()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// Where its files are in `home`.
    pub fn folder(&self, home: &Path) -> PathBuf {
        Self::shelf(home).join(&self.0)
    }

    /// Refuses it on a node of a fleet.
    pub fn check_in(&self, home: &Path) -> Result<()> {
        if Tether::of(home).is_some() {
            return Err(Error::input(format!("{self} would be on one node of the fleet alone"))
                .fix("mount s3://BUCKET/PREFIX, or memory:"));
        }
        Ok(())
    }

    /// Makes it at first use. Opening follows no link and no `..`, so nothing else of the home is
    /// beneath it.
    pub(crate) fn open(&self, home: &Path) -> Result<Folder> {
        self.check_in(home)?;
        let folder = self.folder(home);
        files::make_folder(&folder)?;
        Folder::open(&folder, &[]).cannot("mount", self)
    }

    fn shelf(home: &Path) -> PathBuf {
        home.join("volumes")
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.0)
    }
}

impl Source for Opened {
    fn files(&self) -> Arc<dyn Provider> {
        self.0.clone()
    }
}

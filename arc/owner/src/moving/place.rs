//! Finds the folder or the bucket that holds backups.

use std::fmt;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, Result};
use arc_exports::backup::{S3, Target};

use crate::Home;

/// Where backups are kept.
pub struct Place {
    pub(super) target: Target,
    pub(super) folder: Option<PathBuf>,
}

impl Place {
    /// Whether `typed` names a place, as opposed to a bundle's file.
    pub fn is_named_by(typed: &Path) -> bool {
        url(typed).is_some() || typed.is_dir()
    }

    /// A bucket, or a folder that exists. `s3` is asked only for a bucket.
    pub fn find(typed: &Path, base: &Path, s3: impl FnOnce() -> Result<S3>) -> Result<Self> {
        let open = |text: &str, s3| Target::open(text, || s3).map_err(Error::input);
        if let Some(url) = url(typed) {
            let s3 = if url.starts_with("s3://") { s3()? } else { S3::default() };
            return Ok(Self { target: open(url.trim_end_matches('/'), s3)?, folder: None });
        }
        let folder = base.join(typed).canonicalize().cannot("find", typed.display());
        let folder = folder.map_err(Error::of_input)?;
        let text = folder.to_str().filter(|_| folder.is_dir()).ok_or_else(|| {
            Error::input(format!("{} is not a folder with a UTF-8 name", typed.display()))
        })?;
        Ok(Self { target: open(text, S3::default())?, folder: Some(folder) })
    }

    /// The same, for `home` to write to. A folder is made if it is missing.
    pub fn make(
        typed: &Path,
        base: &Path,
        home: &Home,
        s3: impl FnOnce() -> Result<S3>,
    ) -> Result<Self> {
        if url(typed).is_none() {
            let path: PathBuf = base.join(typed).components().collect();
            let nearest = path.ancestors().find_map(|above| above.canonicalize().ok());
            if nearest.is_some_and(|above| above.starts_with(home.path())) {
                return Err(Error::input(format!("{} is in arc's own state", typed.display()))
                    .fix("name a place that would outlive it"));
            }
            home.check_links(&path)?;
            std::fs::create_dir_all(&path).cannot("make", typed.display())?;
        }
        Self::find(typed, base, s3)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

fn url(typed: &Path) -> Option<&str> {
    typed
        .to_str()
        .filter(|text| text.split_once("://").is_some_and(|(start, _)| !start.contains('/')))
}

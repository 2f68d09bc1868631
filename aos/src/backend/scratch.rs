//! A throwaway session, for a probe to boot.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{Author, Limits, Outfit, Plan, Refusal};

/// A private folder, which is removed when this is dropped.
pub(super) struct Scratch(PathBuf);

impl Scratch {
    /// Makes it on the filesystem that `arc_home` is or will be on.
    pub(super) fn near(arc_home: &Path) -> Result<Self, Refusal> {
        let parent = arc_home.ancestors().find(|above| above.is_dir()).unwrap_or(arc_home);
        let name = format!(".arc-probe-{:x}", getrandom::u64().unwrap_or_default());
        make(parent.join(name)).map(Self)
    }

    pub(super) fn folder(&self, name: &str) -> Result<PathBuf, Refusal> {
        make(self.0.join(name))
    }

    /// A plan for the `host` image.
    pub(super) fn plan(&self) -> Result<Plan, Refusal> {
        Ok(Plan {
            hostname: "arc".into(),
            home: self.folder("home")?,
            part_of_home: None,
            outfit: Outfit::default(),
            layer: None,
            session: self.0.clone(),
            arc_home: self.0.clone(),
            private: Vec::new(),
            tools: Vec::new(),
            limits: Limits::default(),
            author: Author::default(),
            authority: String::new(),
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // An overlay leaves this one with no permissions.
        let _ = fs::remove_dir(self.0.join("overlay/work"));
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn make(path: PathBuf) -> Result<PathBuf, Refusal> {
    match DirBuilder::new().mode(0o700).create(&path) {
        Ok(()) => Ok(path),
        Err(error) => Err(Refusal {
            cause: format!("cannot make {}: {error}", path.display()),
            fix: "set ARC_HOME to a folder of your own".into(),
        }),
    }
}

//! A server's homes: its operator's, and beneath that one for each other owner.

use std::path::{Path, PathBuf};

use arc_aos::{Error, Result};
use arc_spec::{Did, Digest};

use crate::Home;

/// The label of the operator's own.
pub const OWN: &str = "home";
const LABEL_LENGTH: usize = 32;

/// The label of the home of `owner`.
pub fn label(operator: Option<&Did>, owner: &Did) -> String {
    let hash = || format!("{:.LABEL_LENGTH$}", Digest::of(owner.as_str().as_bytes()).to_string());
    if operator == Some(owner) { OWN.into() } else { hash() }
}

impl Home {
    /// The folder of the other owners' homes.
    pub fn owners(&self) -> PathBuf {
        self.path().join("owners")
    }

    /// This one, and then each beneath it.
    pub fn homes(&self) -> Vec<Self> {
        let others = std::fs::read_dir(self.owners()).into_iter().flatten().flatten();
        [self.clone()]
            .into_iter()
            .chain(others.filter_map(|it| Self::at(&it.path()).ok()))
            .collect()
    }

    /// The one of those that is for `owner`. It need not exist.
    pub fn home_of(&self, owner: &Did) -> Result<Self> {
        self.labelled(&label(self.operator_did()?.as_ref(), owner))
    }

    /// The one with this label.
    pub fn labelled(&self, label: &str) -> Result<Self> {
        match label {
            OWN => Ok(self.clone()),
            _ if label.len() == LABEL_LENGTH && label.bytes().all(|it| it.is_ascii_hexdigit()) => {
                Self::at(&self.owners().join(label))
            }
            _ => Err(Error::input(format!("{label:?} is not the label of a home"))),
        }
    }

    /// The label of the one at `path`.
    pub fn label_of(&self, path: &Path) -> String {
        let name = path.file_name().filter(|_| path != self.path());
        name.map_or(OWN.into(), |name| name.to_string_lossy().into())
    }
}

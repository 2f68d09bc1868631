//! What the sandbox of a mount's own server is given.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Allow, WorldPath};

/// A part of the computer's own grants that a server gets. It can always be read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loan {
    /// Where it is.
    pub path: WorldPath,
    /// Whether it may be changed.
    pub write: bool,
    /// Whether its tools may be called.
    pub exec: bool,
}

/// A host program's install, shown read-only at the paths that it has on the host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// What the user asked for.
    pub name: String,
    /// The files and folders to show. They are canonical.
    pub shown: Vec<PathBuf>,
    /// Symbolic links to make, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Files and folders within `shown` to cover, since they may hold credentials.
    pub covered: Vec<PathBuf>,
    /// Folders to put at the front of `PATH`.
    pub path: Vec<PathBuf>,
    /// Other variables that it needs.
    pub env: BTreeMap<String, String>,
}

impl Loan {
    /// Its actions.
    pub fn allow(&self) -> Allow {
        Allow { write: self.write, exec: self.exec }
    }
}

//! Providers that stand between a world and a host [`Folder`](crate::Folder).
//!
//! [`Review`] keeps changes from the host until they are accepted, [`Undoable`] keeps what they
//! replace, and [`Scratch`] keeps some names from both. `docs/review.md` states the semantics.

mod apply;
mod index;
mod journal;
mod merge;
mod review;
mod scratch;
mod state;
mod trees;
mod undo;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::apply::{Fate, Outcome, repository};
pub use self::review::{Difference, Review, Side, Stage};
pub use self::scratch::Scratch;
pub use self::state::{Effect, State};
pub use self::trees::MAX_PATHS;
pub use self::undo::{Archive, Record, SPACE, Undoable};
use crate::Path;

/// Says yes or no of a provider's path, given whether it is a folder's.
pub type Filter = Arc<dyn Fn(&Path, bool) -> bool + Send + Sync>;

/// Which folder a stage or a record is about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Its canonical path on the host.
    pub source: Path,
    /// Where it was last mounted.
    pub mount: Path,
}

impl Place {
    /// A file name that is the same wherever the folder is mounted.
    pub fn key(&self) -> String {
        blake3::hash(self.source.as_bytes()).to_hex()[..32].into()
    }
}

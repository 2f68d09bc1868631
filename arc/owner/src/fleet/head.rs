//! The one object of a computer that is ever replaced, and the reminders that point to it.

use std::collections::BTreeSet;
use std::fmt;

use arc_aos::ambient;
use arc_exports::replica::{Forest, Object, Ribbon, Tag};
use arc_spec::Time;
use serde::{Deserialize, Serialize};

use crate::reports::Shown;

/// Names a computer in the store, and does not give away its name or its owner.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub(super) String);

/// All of a computer that would outlive its node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The label of its home.
    pub home: String,
    /// Its name there.
    pub name: String,
    /// Tells it from any other that has had that name.
    pub(super) id: String,
    /// How often it has been taken.
    pub generation: u64,
    /// The node that has it.
    pub holder: Option<String>,
    /// Whether that is a front, which runs nothing, and from which any other node may take it.
    pub is_lent: bool,
    /// How often a node that can run it has taken it.
    pub(super) wakes: u64,
    /// When it next needs such a node, in Unix seconds, if none has it.
    pub(super) due: Option<i64>,
    /// Whether its lease is known to be used by no other head.
    pub(super) is_claimed: bool,
    /// Whether it has no object that nothing names.
    pub(super) is_tidy: bool,
    /// A head is emptied and never deleted, since a deletion cannot be conditional.
    pub(super) is_removed: bool,
    /// It as [`Shown`], in JSON.
    pub(super) card: String,
    /// The IDs of its triggers, so that a stranger cannot have it fetched.
    pub triggers: Vec<String>,
    pub(super) log: Ribbon,
    pub(super) papers: Ribbon,
    pub(super) forest: Forest,
    /// That of the object which this was, or is to replace.
    #[serde(skip)]
    pub(super) tag: Option<Tag>,
}

/// A reminder that a computer needs a node, unless one that can run it has taken it since.
#[derive(Debug, Clone)]
pub struct Due {
    pub(super) time: i64,
    pub(super) wakes: u64,
    /// The computer.
    pub key: Key,
}

impl Key {
    pub(super) fn path(&self) -> String {
        format!("heads/{self}")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Head {
    /// How the computer stood when its holder last said.
    pub fn shown(&self) -> Option<Shown> {
        serde_json::from_str(&self.card).ok()
    }

    /// Whether `node` has it.
    pub(crate) fn is_held_by(&self, node: &str) -> bool {
        self.holder.as_deref() == Some(node)
    }

    /// The node that has it and can run it.
    pub fn runner(&self) -> Option<&str> {
        self.holder.as_deref().filter(|_| !self.is_lent)
    }

    /// All times that have come are one, so that a computer has one reminder of them.
    pub(super) fn set_due(&mut self, due: Option<Time>) {
        self.due = due.map(|due| if due <= ambient::now() { 0 } else { due.seconds() });
    }

    pub(super) fn reminder(&self, key: &Key) -> Option<Due> {
        Some(Due { time: self.due?, wakes: self.wakes, key: key.clone() })
    }

    pub(super) fn objects(&self) -> BTreeSet<Object> {
        self.log.objects().chain(self.papers.objects()).chain(self.forest.objects()).collect()
    }
}

impl Due {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (time, rest) = name.split_once('-')?;
        let (wakes, key) = rest.split_once('-')?;
        Some(Self { time: time.parse().ok()?, wakes: wakes.parse().ok()?, key: Key(key.into()) })
    }

    /// A store lists these in the order of their times.
    pub(super) fn path(&self) -> String {
        format!("due/{:012}-{}-{}", self.time.max(0), self.wakes, self.key)
    }
}

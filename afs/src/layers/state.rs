//! What was at a path, in enough detail to tell whether it still is.

use std::io;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::index;
use super::trees::STEP;
use crate::provider::{Form, Found, Identity, Stat};

/// One version of a file, a folder or a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// What it is.
    pub form: Form,
    /// Its permission bits. A file's set-ID bits are left out, since no copy gets them.
    pub mode: u32,
    /// Its length in bytes.
    pub size: u64,
    pub(super) identity: Identity,
    /// In nanoseconds. It stands in for the hash where there is none.
    pub(super) modified: i128,
    pub(super) content: Option<[u8; 32]>,
    /// The hash of what it stages, if it has the form of a git index.
    pub(super) staged: Option<[u8; 32]>,
}

/// What a change does to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// There was nothing.
    Added,
    /// It has other bytes, another mode or another form.
    Modified,
    /// There is nothing.
    Deleted,
}

impl Effect {
    pub(super) fn between(old: Option<&State>, new: Option<&State>) -> Self {
        match (old, new) {
            (None, _) => Self::Added,
            (_, None) => Self::Deleted,
            _ => Self::Modified,
        }
    }
}

impl State {
    pub(super) fn of(stat: &Stat) -> Self {
        let Stat { identity, form, size, .. } = *stat;
        let modified = stat.modified.duration_since(UNIX_EPOCH).map_or_else(
            |before| -before.duration().as_nanos().cast_signed(),
            |since| since.as_nanos().cast_signed(),
        );
        let mode = stat.mode & if form == Form::Folder { 0o7777 } else { 0o1777 };
        Self { form, mode, size, identity, modified, content: None, staged: None }
    }

    /// With the hash of its bytes, if it has no more than `limit` and can be read.
    pub(super) fn hashed(found: &Found, limit: u64) -> Self {
        let content = || found.object.hash_written(found.stat.size).or_else(|| hash(found).ok());
        let content = (found.stat.size <= limit).then(content).flatten();
        Self { content, staged: index::staged(found), ..Self::of(&found.stat) }
    }

    /// With the hashes of `other`, if they are of these bytes.
    pub(super) fn with_hashes(self, other: &Self, are_its: bool) -> Self {
        let [content, staged] = [other.content, other.staged].map(|hash| hash.filter(|_| are_its));
        Self { content, staged, ..self }
    }

    /// Whether it is a folder's.
    pub fn is_folder(&self) -> bool {
        self.form == Form::Folder
    }

    pub(super) fn has_bytes(&self) -> bool {
        matches!(self.form, Form::File | Form::Symlink)
    }

    /// Whether both are one object that was not written in between, as far as attributes tell.
    pub(super) fn is_version(&self, other: &Self) -> bool {
        (self.identity, self.form) == (other.identity, other.form)
            && (self.is_folder() || (self.size, self.modified) == (other.size, other.modified))
    }

    /// Whether `found` is like this, be it another object.
    pub(super) fn describes(&self, found: &Found) -> io::Result<bool> {
        let now = Self::of(&found.stat);
        Ok(match self.content {
            _ if (self.form, self.mode) != (now.form, now.mode) => false,
            _ if !self.has_bytes() => true,
            _ if self.size != now.size => false,
            Some(content) => content == hash(found)?,
            None => self.modified == now.modified,
        })
    }
}

/// As [`State::describes`], where either may be nothing.
pub(super) fn holds(state: Option<&State>, found: Option<&Found>) -> io::Result<bool> {
    match (state, found) {
        (Some(state), Some(found)) => state.describes(found),
        _ => Ok(state.is_none() && found.is_none()),
    }
}

pub(super) fn same_bytes(one: &Found, other: &Found) -> io::Result<bool> {
    let shape = |found: &Found| (found.stat.form, found.stat.size);
    Ok(shape(one) == shape(other) && hash(one)? == hash(other)?)
}

fn hash(Found { object, stat }: &Found) -> io::Result<[u8; 32]> {
    let mut hasher = blake3::Hasher::new();
    match stat.form {
        Form::Symlink => _ = hasher.update(&object.target()?),
        Form::File => {
            for offset in (0..stat.size).step_by(STEP) {
                let left = usize::try_from(stat.size - offset).unwrap_or(STEP);
                hasher.update(&object.read(offset, left.min(STEP))?);
            }
        }
        _ => {}
    }
    Ok(hasher.finalize().into())
}

//! Keeps the parts of a folder that is in use in a bucket, so that another machine can go on with it.
//!
//! Each part is described by a small value: a [`Ribbon`] for a file that only grows, or for a
//! [`Journal`] of small files, and a [`Forest`] for large trees. Such a value names objects that never
//! change. So whoever replaces one object that holds the values, with [`Depot::swap`], moves the
//! whole folder on in one step.

mod depot;
mod forest;
mod journal;
mod ribbon;

use serde::{Deserialize, Serialize};

pub use self::depot::{Depot, Requests, Tag};
pub use self::forest::{Forest, Grove};
pub use self::journal::Journal;
pub use self::ribbon::Ribbon;
use crate::error::{Error, Result};

/// Where one writer puts the objects of one folder.
#[derive(Clone, Copy)]
pub struct Rack<'a> {
    /// The bucket.
    pub depot: &'a Depot,
    /// What tells the folder from every other.
    pub id: &'a str,
    /// What tells the writer from those before it.
    pub generation: u64,
}

/// The name of an object on a [`Rack`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Object {
    generation: u64,
    random: u64,
}

impl Rack<'_> {
    /// Deletes objects.
    pub fn remove(&self, objects: impl Iterator<Item = Object>) -> Result<()> {
        self.depot.remove(objects.map(|object| self.path(object)))
    }

    /// Deletes what earlier writers left, unless it is `needed`.
    pub fn sweep(&self, needed: impl Fn(&Object) -> bool) -> Result<()> {
        let parse = |(name, _): (String, Tag)| {
            let (generation, random) = name.split_once('-')?;
            let random = u64::from_str_radix(random, 16).ok()?;
            Some(Object { generation: generation.parse().ok()?, random })
        };
        let all = self.depot.list(&format!("data/{}/", self.id), |_| true)?;
        let all = all.into_iter().filter_map(parse);
        self.remove(all.filter(|object| object.generation < self.generation && !needed(object)))
    }

    fn put(&self, bytes: Vec<u8>) -> Result<Object> {
        let random = u64::from_le_bytes(crate::random()?);
        let object = Object { generation: self.generation, random };
        self.depot.put(&self.path(object), bytes).map(|()| object)
    }

    fn get(&self, object: Object) -> Result<Vec<u8>> {
        let path = self.path(object);
        let missing = || Error::damaged(format!("{} lacks the object {path}", self.depot));
        Ok(self.depot.get(&path)?.ok_or_else(missing)?.0)
    }

    fn path(&self, Object { generation, random }: Object) -> String {
        format!("data/{}/{generation}-{random:016x}", self.id)
    }
}

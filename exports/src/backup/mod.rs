//! Incremental backups: a bundle's tar, cut into chunks, of which only the new ones are sent.
//! `spec/backup.md` gives the bytes and the write order.
//!
//! The writer has only recipients, so it cannot read what it sent, and keeps a cache instead.

mod cache;
mod cut;
pub(crate) mod format;
mod prune;
mod read;
mod target;
mod write;

use std::path::Path;

use crate::error::Result;
pub use crate::s3::S3;
use format::{HEADS, Name, Place};
pub use read::{Listed, Listing, list, restore};
pub use target::Target;
pub use write::Written;

/// The backups of one thing from one host. A series touches no object of another.
pub struct Series<'a> {
    /// Where they go.
    pub target: &'a Target,
    /// Names the series, by its hash. It must stay the same, and be unknown to the target and to
    /// whoever chooses the contents.
    pub secret: &'a [u8],
    /// A file that remembers what this series sent to this target, and with `.lock` added keeps
    /// its writers apart. It is trusted, so keep it outside the source. Losing it costs an upload.
    pub cache: &'a Path,
}

impl Series<'_> {
    fn name(&self) -> Name {
        format::shorten(blake3::derive_key("arc backup 1 series", self.secret))
    }

    /// Oldest first.
    fn backups(&self) -> Result<Vec<Place>> {
        let (mut places, series) = (Vec::new(), self.name());
        self.target.list(HEADS, |path, _| {
            places.extend(Place::parse(path).filter(|place| place.series == series));
        })?;
        places.sort_unstable();
        Ok(places)
    }

    /// Each with the length of its object, sorted.
    fn packs(&self) -> Result<Vec<(Name, u32)>> {
        let mut packs = Vec::new();
        self.target.list(&hex::encode(self.name()), |path, length| {
            packs.extend(format::pack_name(path).zip(length.try_into().ok()));
        })?;
        packs.sort_unstable();
        packs.dedup_by_key(|(name, _)| *name);
        Ok(packs)
    }
}

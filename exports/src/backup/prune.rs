//! Drops old backups: their heads first, then whatever the rest do not need.

use super::format::{HEADS, MAX_BACKUPS, MAX_MAP, Map, Place, in_object, pack_name, pack_path};
use super::{Series, cache};
use crate::error::Result;

impl Series<'_> {
    /// Keeps the last `keep` backups of this series, and returns how many went. It also removes
    /// what killed runs left. If a map to keep is damaged, it fails and removes nothing.
    pub fn prune(&self, keep: usize) -> Result<usize> {
        let _alone = cache::lock(self.cache)?;
        let (folder, packs, backups) = (hex::encode(self.name()), self.packs()?, self.backups()?);
        let (dropped, kept) = backups.split_at(backups.len().saturating_sub(keep));
        let mut is_needed = vec![false; packs.len()];
        for path in kept.iter().map(Place::map) {
            // Without its map, a backup has no use for any pack.
            let Some(map) = self.target.get(&path, MAX_MAP)? else { continue };
            for pack in Map::parse(&map).map_err(in_object(&path))?.packs {
                if let Ok(at) = packs.binary_search_by_key(pack, |(name, _)| *name) {
                    is_needed[at] = true;
                }
            }
        }

        let own = format!("{HEADS}/{folder}-");
        self.target.remove(HEADS, dropped.iter().map(Place::head))?;
        self.sweep(HEADS, |path| path.starts_with(&own) && Place::parse(path).is_none())?;
        let mut maps: Vec<_> = kept.iter().map(|place| place.id).collect();
        maps.sort_unstable();
        self.sweep(&folder, |path| {
            pack_name(path).is_none()
                && Place::id_of_map(path).is_none_or(|id| maps.binary_search(&id).is_err())
        })?;
        let unused = packs.iter().zip(is_needed).filter(|(_, is_needed)| !is_needed);
        self.target.remove(&folder, unused.map(|((pack, _), _)| pack_path(self.name(), *pack)))?;
        Ok(dropped.len())
    }

    /// Removes a bounded number of a folder's objects. Any more wait for the next time.
    fn sweep(&self, folder: &str, is_stray: impl Fn(&str) -> bool) -> Result<()> {
        let mut strays = Vec::new();
        self.target.list(folder, |path, _| {
            strays.extend((strays.len() < MAX_BACKUPS && is_stray(path)).then(|| path.to_owned()));
        })?;
        self.target.remove(folder, strays.into_iter())
    }
}

//! Writes a backup: its packs, then its map, then its head.

use std::time::SystemTime;

use super::Series;
use super::cache::{self, Draft, Known, Pack};
use super::cut::{Cutter, Route, Sent};
use super::format::{Head, MAX_LABEL, Map, Name, Place, VERSION};
use crate::bundle::{Lock, Size, Writer, seal};
use crate::error::{Error, Result};
use crate::random;

/// A backup that is whole, and durable as far as the target promises.
#[derive(Debug)]
pub struct Written {
    /// What a list calls it.
    pub id: String,
    /// The bytes that were uploaded.
    pub sent: u64,
    /// The bytes of all the objects that it needs.
    pub stored: u64,
}

impl Series<'_> {
    /// Backs up the parts that `fill` writes. It must [finish](Writer::finish) the writer.
    ///
    /// `label` is at most 512 bytes. It is encrypted but not signed, and is there to choose a backup by.
    pub fn write(
        &self,
        recipients: &[String],
        label: &str,
        declared: Size,
        progress: impl FnMut(u64, u64),
        fill: impl FnOnce(Writer<'_>) -> Result<()>,
    ) -> Result<Written> {
        let _alone = cache::lock(self.cache)?;
        let (lock, key) = (Lock::Recipients(recipients.to_vec()), self.key(recipients));
        let head = head(label, declared, &lock)?;
        let route = Route { target: self.target, series: self.name(), lock: &lock, key: &key };
        let known = Known::load(self.cache, &key, self.is_there()?);
        let cache = Draft::new(self.cache, &key)?;
        let Sent { packs, extents, cache, bytes } = std::thread::scope(|scope| {
            let mut cutter = Cutter::new(scope, route, known, cache);
            fill(Writer::to(&mut cutter, declared, progress)?)?;
            cutter.into_sent()
        })?;
        cache.save(self.cache, &packs)?;

        let last = self.backups()?.last().map_or(0, |place| place.number);
        let place = Place { series: self.name(), number: last.saturating_add(1), id: random()? };
        let names: Vec<Name> = packs.iter().map(|pack| pack.name).collect();
        let map = Map::encode(&names, &extents, &lock)?;
        let own = (map.len() + head.len()) as u64;
        self.target.put(&place.map(), map)?;
        if !packs.iter().all(self.is_there()?) {
            return Err(self.target.fault("objects vanished while the backup was being written"));
        }
        self.target.put(&place.head(), head)?;
        let stored = own + packs.iter().map(|pack| u64::from(pack.stored)).sum::<u64>();
        Ok(Written { id: hex::encode(place.id), sent: own + bytes, stored })
    }

    /// Asks the target which packs it has now.
    fn is_there(&self) -> Result<impl Fn(&Pack) -> bool + use<>> {
        let packs = self.packs()?;
        Ok(move |pack: &Pack| packs.binary_search(&(pack.name, pack.stored)).is_ok())
    }

    /// Other recipients give another key, since they could not open the packs that were sent.
    fn key(&self, recipients: &[String]) -> [u8; 32] {
        let recipients: std::collections::BTreeSet<_> = recipients.iter().collect();
        let mut hasher = blake3::Hasher::new_derive_key("arc backup 1 cache");
        for recipient in recipients {
            hasher.update(recipient.as_bytes()).update(b"\n");
        }
        hasher.update(b"\n").update(self.secret).finalize().into()
    }
}

fn head(label: &str, declared: Size, lock: &Lock) -> Result<Vec<u8>> {
    if label.len() > MAX_LABEL {
        return Err(Error::Limit(format!("a backup's label is over {MAX_LABEL} bytes")));
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let microseconds = now.as_micros().try_into().unwrap_or(u64::MAX);
    let head =
        Head { arc_backup: VERSION, microseconds, bytes: declared.bytes, label: label.into() };
    seal(&serde_json::to_vec(&head).map_err(|error| Error::Invalid(error.to_string()))?, lock)
}

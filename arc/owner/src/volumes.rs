//! The volumes of a home, and who has them.

use std::collections::BTreeMap;

use arc_aos::client::Launcher;
use arc_aos::log::Custody;
use arc_aos::{Error, ErrorKind, Result, Volume};
use arc_exports::bundle;
use arc_spec::{SourceKind, State, WorldPath};
use serde::Serialize;

use crate::Home;
use crate::faults::of_exports;

/// A place where a volume is mounted.
#[derive(Debug, Serialize)]
pub struct VolumeUser {
    /// The computer.
    pub computer: String,
    /// The path in its world.
    pub path: WorldPath,
}

impl Home {
    /// Every volume that has files or a mount. A computer that cannot run here does not count.
    pub fn volumes(&self, launcher: Launcher) -> Result<BTreeMap<Volume, Vec<VolumeUser>>> {
        let mut all: BTreeMap<_, Vec<_>> =
            Volume::all(self.path()).into_iter().map(|volume| (volume, Vec::new())).collect();
        for name in self.names()? {
            let history = self.computer(&name).and_then(|computer| computer.history(launcher));
            let held = history.ok().filter(|history| history.custody() == Ok(Custody::Held));
            for (volume, path) in held.iter().flat_map(|history| bound(history.state())) {
                all.entry(volume).or_default().push(VolumeUser { computer: name.clone(), path });
            }
        }
        Ok(all)
    }

    /// The bytes in a volume's files, unless they are changing too fast to count.
    pub fn volume_size(&self, volume: &Volume) -> Option<u64> {
        let folder = volume.folder(self.path());
        if folder.exists() { Some(bundle::measure(&folder, &[]).ok()?.bytes) } else { Some(0) }
    }

    /// Deletes a volume that nothing has mounted, if `confirm` agrees.
    pub fn remove_volume(
        &self,
        volume: &Volume,
        launcher: Launcher,
        confirm: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let check = || match self.volumes(launcher)?.get(volume).map(|users| users.first()) {
            None => Err(Error::input(format!("there is no {volume}")).fix("see `arc volume ls`")),
            Some(Some(VolumeUser { computer, path })) => {
                Err(Error::new(ErrorKind::Busy, format!("{computer} has {volume} at {path}"))
                    .fix(format!("arc unmount {computer} {path}")))
            }
            Some(None) => Ok(()),
        };
        // It may have been mounted while the question stood.
        check().and_then(|()| confirm()).and_then(|()| check())?;
        arc_exports::remove_tree(&volume.folder(self.path())).map_err(of_exports)
    }
}

/// The volumes that a computer has on this host, and where.
pub(crate) fn bound(state: &State) -> impl Iterator<Item = (Volume, WorldPath)> {
    let mounts = state.mounts().iter().filter(|it| it.mount.kind() == SourceKind::Volume);
    mounts.filter_map(|it| {
        Some((Volume::of(it.bound.as_ref()?.as_str()).ok()?, it.mount.path.clone()))
    })
}

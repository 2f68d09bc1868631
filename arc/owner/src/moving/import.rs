//! Unpacks a bundle beside the computers, verifies all of it, and only then gives it a name.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use arc_aos::secrets::Secrets;
use arc_aos::{Error, Result};
use arc_exports::bundle::{self, Key, Unpacked};
use arc_spec::{State, WorldPath};
use zeroize::Zeroizing;

use super::arrival::Arrival;
use super::draft::Draft;
use super::{CHECKPOINT, DISKS, IMAGE, LOG, MOUNTS};
use crate::faults::of_exports;
use crate::{Computer, Home, Source};

/// The parts that this arc knows, with the highest version of each.
pub(super) const PARTS: &[(&str, u32)] =
    &[(LOG, 1), (CHECKPOINT, 1), (DISKS, 1), (MOUNTS, 1), (IMAGE, 1)];

/// How to install a bundle.
#[derive(Default)]
pub struct Import {
    /// The name to give it, if not the one that it had.
    pub name: Option<String>,
    /// This host's end of each of some mounts.
    pub binds: Vec<(WorldPath, Source)>,
    /// Whether to take the lease from a host that has not given it up.
    pub take_over: bool,
}

/// A computer that was installed.
pub struct Imported {
    /// It.
    pub computer: Computer,
    /// The mounts that came with it, and where their files now are.
    pub carried: Vec<(WorldPath, PathBuf)>,
    /// What the user should know.
    pub notices: Vec<Error>,
}

impl Home {
    /// Installs a bundle, whole or not at all. `passphrase` is asked only if the bundle has one.
    pub fn import(
        &self,
        input: impl Read + Send,
        how: &Import,
        passphrase: impl FnOnce() -> Option<Zeroizing<String>>,
        progress: impl FnMut(u64, u64),
    ) -> Result<Imported> {
        self.host_key()?;
        let host = Secrets::host_identity(self.path())?;
        let owners = self.owner_did()?.map(|_| self.age_keys()).transpose();
        let identities =
            [host].into_iter().chain(owners.iter().flatten().flatten().cloned()).collect();
        let keys = |is_passphrase: bool| {
            if is_passphrase {
                passphrase().map(Key::Passphrase)
            } else {
                Some(Key::Identities(identities))
            }
        };
        let unpack = |staging: &Path| {
            bundle::unpack(input, keys, staging, PARTS, progress).map_err(|fault| {
                match (fault, &owners) {
                    (arc_exports::Error::NotForTheseKeys, Err(locked)) => locked.clone(),
                    (fault, _) => of_exports(fault),
                }
            })
        };
        self.install(how, unpack, |_| Ok(()))
    }

    /// Installs what `unpack` puts in a folder. `accept` is given its verified history, under the
    /// home's lock.
    pub(super) fn install(
        &self,
        how: &Import,
        unpack: impl FnOnce(&Path) -> Result<Unpacked>,
        accept: impl FnOnce(&State) -> Result<()>,
    ) -> Result<Imported> {
        self.host_key()?;
        let draft = Draft::begin(self)?;
        let install = || {
            let unpacked = unpack(&draft.staging())?;
            draft.lay_out(&unpacked.parts)?;
            // One import at a time, or two could each take the next epoch.
            let _alone = self.lock()?;
            let mut arrival = Arrival::verify(self, &draft.store, unpacked)?;
            accept(&arrival.state)?;
            let keys = arrival.about.owner.take();
            let adopted = keys
                .map(|keys| self.adopt_owner(&keys, &arrival.state.identity().owner))
                .transpose()?
                .flatten();
            arrival.install(&draft, how).inspect_err(|_| drop(adopted.map(fs::remove_dir_all)))
        };
        let (imported, discarded) = (install(), draft.discard());
        imported.map(|mut imported: Imported| {
            imported.notices.extend(discarded.err());
            imported
        })
    }
}

//! Unpacks a bundle beside the computers, verifies all of it, and only then gives it a name.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;

use arc_aos::secrets::Secrets;
use arc_aos::{Error, ErrorKind, Result};
use arc_exports::bundle::{self, Key, Unpacked};
use arc_spec::{State, WorldPath};
use zeroize::Zeroizing;

use super::arrival::Arrival;
use super::draft::Draft;
use super::{CHECKPOINT, DISKS, IMAGE, LOG, MAIL, MOUNTS, NOTES, TRIGGERS, VAULTS};
use crate::faults::of_exports;
use crate::hosting::Tenant;
use crate::{Computer, Home, Source};

/// The parts that this arc knows, with the highest version of each.
pub(super) const PARTS: &[(&str, u32)] = &[
    (LOG, 1),
    (CHECKPOINT, 1),
    (DISKS, 1),
    (MOUNTS, 1),
    (IMAGE, 1),
    (NOTES, 1),
    (VAULTS, 1),
    (TRIGGERS, 1),
    (MAIL, 1),
];

/// How to install a bundle.
#[derive(Default)]
pub struct Import {
    /// The name to give it, if not the one that it had.
    pub name: Option<String>,
    /// This host's end of each of some mounts.
    pub binds: Vec<(WorldPath, Source)>,
    /// Whether to take the lease from a host that has not given it up.
    pub take_over: bool,
    /// Whether to take no lease, and so to allow a history that is not the latest.
    pub as_copy: bool,
    /// Who sent it, if a server installs it for somebody.
    pub tenant: Option<Tenant>,
}

/// A computer that was installed.
pub struct Imported {
    /// It.
    pub computer: Computer,
    /// The mounts that came with it, and where their files now are.
    pub carried: Vec<(WorldPath, Source)>,
    /// What the user should know.
    pub notices: Vec<Error>,
}

impl Home {
    /// Installs a bundle, whole or not at all. `passphrase` is asked only if the bundle has one.
    pub fn import(
        &self,
        input: impl Read + Send,
        how: &Import,
        passphrase: impl FnOnce() -> Result<Zeroizing<String>>,
        progress: impl FnMut(u64, u64),
    ) -> Result<Imported> {
        if let Some(link) = self.link() {
            return self.import_there(link, input, how);
        }
        self.host_key()?;
        let host = Secrets::host_identity(self.path())?;
        let owners =
            self.owner_did()?.filter(|_| how.tenant.is_none()).map(|_| self.age_keys()).transpose();
        let identities =
            [host].into_iter().chain(owners.iter().flatten().flatten().cloned()).collect();
        let asked = OnceLock::new();
        let keys = |is_passphrase: bool| {
            if is_passphrase {
                asked.get_or_init(passphrase).clone().ok().map(Key::Passphrase)
            } else {
                Some(Key::Identities(identities))
            }
        };
        let unpack = |staging: &Path| {
            let unpacked =
                bundle::unpack(input, keys, staging, PARTS, progress).map_err(|fault| {
                    match (fault, asked.get(), &owners) {
                        (_, Some(Err(unasked)), _) => unasked.clone(),
                        (arc_exports::Error::NotForTheseKeys, _, Err(locked)) => locked.clone(),
                        (fault @ arc_exports::Error::Limit(_), ..) => Error::input(fault),
                        (fault, ..) => of_exports(fault),
                    }
                })?;
            Ok((unpacked, asked.get().is_some()))
        };
        self.install(how, unpack, |_| Ok(()))
    }

    /// Installs what `unpack` puts in a folder. It also says whether a passphrase opened that. `accept` is given its verified history, under the
    /// home's lock.
    pub(super) fn install(
        &self,
        how: &Import,
        unpack: impl FnOnce(&Path) -> Result<(Unpacked, bool)>,
        accept: impl FnOnce(&State) -> Result<()>,
    ) -> Result<Imported> {
        self.host_key()?;
        let draft = Draft::begin(self)?;
        let install = || {
            let (unpacked, had_passphrase) = unpack(&draft.staging())?;
            draft.lay_out(&unpacked.parts)?;
            // One import at a time, or two could each take the next epoch.
            let _alone = self.lock()?;
            let mut arrival = Arrival::verify(self, &draft.store, unpacked)?;
            accept(&arrival.state)?;
            how.tenant.iter().try_for_each(|tenant| arrival.check_served(tenant))?;
            let keys = arrival.about.owner.take();
            // Anyone can encrypt to a host's card, and must not become its owner that way.
            if keys.is_some() && !had_passphrase {
                let cause = "the bundle brings an owner, which only one with a passphrase may";
                return Err(Error::new(ErrorKind::Unverified, cause));
            }
            let adopted = keys
                .map(|keys| self.adopt_owner(&keys, &arrival.state.identity().owner))
                .transpose()?
                .flatten();
            let owner = &arrival.state.identity().owner;
            let notice = adopted
                .as_ref()
                .map(|_| Error::failed(format!("this home's owner is now {owner}")));
            let imported =
                arrival.install(&draft, how).inspect_err(|_| drop(adopted.map(fs::remove_dir_all)));
            imported.map(|mut imported| {
                imported.notices.extend(notice);
                imported
            })
        };
        let (imported, discarded) = (install(), draft.discard());
        imported.map(|mut imported: Imported| {
            imported.notices.extend(discarded.err());
            imported
        })
    }
}

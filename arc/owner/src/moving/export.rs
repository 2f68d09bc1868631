//! Says what a bundle of a computer would hold, and writes it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use arc_aos::client::Launcher;
use arc_aos::log::{Custody, History};
use arc_aos::secrets::{Secret, Secrets};
use arc_aos::{Error, ErrorKind, Result};
use arc_exports::bundle::{Lock, Writer};
use arc_spec::{Mounted, SignedOrder, SourceKind, State, WorldPath};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use zeroize::Zeroizing;

use super::Card;
use super::carried::{Carried, file_id};
use super::contents::{measure, of_packing};
use crate::Computer;

/// How to pack a computer.
#[derive(Default)]
pub struct Export {
    /// Whether this host's lease ends.
    pub moving: bool,
    /// The host that gets the next one.
    pub to: Option<Card>,
    /// Locks the bundle in place of anybody's keys.
    pub passphrase: Option<Zeroizing<String>>,
    /// Whether the owner's everyday key goes along.
    pub with_owner: bool,
    /// Whether what its grants show of the mounted folders, files and volumes goes along.
    pub with_mounts: bool,
    /// Whether its image goes along.
    pub with_image: bool,
    /// The next lease and what follows it, if the owner has signed those elsewhere.
    pub lease: Vec<SignedOrder>,
}

/// What a bundle of a computer holds, and what it does not.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Packing {
    /// The bytes of its disks, its log, its notes and the mounts that go with it.
    pub bytes: u64,
    /// The names of the secrets that go with it.
    pub secrets: Vec<String>,
    /// The mounts whose files go with it.
    #[schema(value_type = Vec<String>)]
    pub carried: Vec<WorldPath>,
    /// What stays on this host.
    pub left: Vec<String>,
}

impl Computer {
    /// Checks that it can be packed in this way, and changes nothing.
    pub fn packing(&self, how: &Export, launcher: Launcher) -> Result<Packing> {
        let history = self.history(launcher)?;
        self.check_packable(&history, how)?;
        if let Some(link) = self.home().link() {
            return self.packing_there(link, how);
        }
        let (state, settings) = (history.state(), self.settings());
        let mounts =
            if how.with_mounts { Carried::all(self.home(), state, None)? } else { Vec::new() };
        let carried: Vec<_> = mounts.iter().map(|one| one.mount.path.clone()).collect();
        let image = self.packed_image(how)?;
        let mut left =
            Vec::from_iter(image.is_none().then(|| format!("the {} image", settings.image)));
        left.push("~/.cache".into());
        left.extend((!state.asleep().is_empty()).then(|| "its hibernated memory".into()));
        left.extend(settings.tools.iter().map(|tool| format!("the tool {tool}")));
        let others = state.mounts().iter().filter(|it| !carried.contains(&it.mount.path));
        left.extend(others.filter_map(staying));
        left.extend((!self.list_snapshots()?.is_empty()).then(|| "its snapshots".into()));
        let ports = self.triggers()?.len() - self.travelling_triggers()?.len();
        left.extend((ports > 0).then(|| "its triggers on ports".into()));
        // A running computer may delete a folder just as it is opened.
        let size = || {
            measure(&history, &self.disks()?, &mounts, [&image, &self.notes(), &self.vault_files()])
        };
        let bytes = size().or_else(|_| size()).or_else(|_| size())?.bytes;
        Ok(Packing { bytes, secrets: self.secrets(state)?.into_keys().collect(), carried, left })
    }

    /// Writes its bundle. `progress` is told how many bytes have been packed, of how many.
    pub fn export(
        &self,
        how: &Export,
        out: File,
        launcher: Launcher,
        progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        if let Some(link) = self.home().link() {
            return self.export_there(link, how, out);
        }
        self.pack(how, file_id(out.metadata()), launcher, |contents| {
            let next = how.to.as_ref().map(|card| card.recipient.clone());
            let recipients =
                || Lock::Recipients(contents.recipients().into_iter().chain(next).collect());
            let lock = how.passphrase.clone().map_or_else(recipients, Lock::Passphrase);
            let writer = Writer::new(out, &lock, contents.size, progress);
            writer.and_then(|writer| contents.fill(writer)).map_err(of_packing)
        })
    }

    /// The layout of its image, if that is to go along.
    pub(super) fn packed_image(&self, how: &Export) -> Result<Option<PathBuf>> {
        let hosts = || {
            Error::input("the host image is this machine's own programs, and cannot be packed")
                .fix("leave --with-image out")
        };
        how.with_image
            .then(|| self.home().image_layout(self.settings())?.ok_or_else(hosts))
            .transpose()
    }

    pub(super) fn check_packable(&self, history: &History, how: &Export) -> Result<()> {
        let state = history.state();
        if history.custody()? == Custody::Copy {
            return Err(Error::new(
                ErrorKind::NoAuthority,
                format!("{} is only a copy, which this host cannot sign for", self.name()),
            )
            .fix("pass on the bundle that it came in"));
        }
        if how.to.is_some() || how.with_owner {
            self.home().mandate(state)?;
        }
        if let Some(card) = &how.to {
            self.given_lease(state, card)?;
        }
        Ok(())
    }

    /// Its own secrets, and the shared ones that its mounts name.
    pub(crate) fn secrets(&self, state: &State) -> Result<BTreeMap<String, Secret>> {
        let named =
            state.mounts().iter().filter_map(|mounted| mounted.mount.options.secret.clone());
        let find = |name: String| {
            Some(Secrets::holding(self.store(), &name)?.get(&name).map(|secret| (name, secret)))
        };
        Secrets::of(self.store()).names().into_iter().chain(named).filter_map(find).collect()
    }
}

/// What of a mount stays on this host. A server is on no host, and memory and vaults travel.
fn staying(Mounted { mount, bound, .. }: &Mounted) -> Option<String> {
    let (source, path) = (bound.as_ref()?, &mount.path);
    match mount.kind() {
        SourceKind::Host | SourceKind::Sqlite | SourceKind::Volume => {
            Some(format!("{source}, which is {path}"))
        }
        SourceKind::Mcp => Some(format!("the program that serves {path}")),
        SourceKind::Site
        | SourceKind::Postgres
        | SourceKind::McpHttp
        | SourceKind::S3
        | SourceKind::Vault
        | SourceKind::Memory => None,
    }
}

//! Packs a computer. To move it: stop, seal the log durably, and only then write the bundle.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use arc_aos::client::Launcher;
use arc_aos::log::{self, Custody, History};
use arc_aos::secrets::{Secret, Secrets};
use arc_aos::{Context, Error, ErrorKind, Result, witnesses};
use arc_exports::bundle::{self, Lock, Part, Size, Writer};
use arc_spec::{Action, Entry, Outcome, SignedOrder, State, manifest};
use zeroize::Zeroizing;

use super::leasing::{Next, lease_in};
use super::{About, CHECKPOINT, Card, DISKS, LOG};
use crate::computer::{quiesce, remove_tree};
use crate::faults::of_exports;
use crate::snapshots::LEFT_OUT;
use crate::{Computer, Settings};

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
}

/// What a bundle of a computer holds, and what it does not.
#[derive(Debug)]
pub struct Packing {
    /// The bytes of its disks and its log.
    pub bytes: u64,
    /// The names of the secrets that go with it.
    pub secrets: Vec<String>,
    /// What stays on this host.
    pub left: Vec<String>,
}

impl Computer {
    /// Checks that it can be packed in this way, and changes nothing.
    pub fn packing(&self, how: &Export, launcher: Launcher) -> Result<Packing> {
        let history = self.history(launcher)?;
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
        let settings = self.settings();
        let mut left = vec![format!("the {} image", settings.image), "~/.cache".into()];
        left.extend(settings.tools.iter().map(|tool| format!("the tool {tool}")));
        let folders = state.mounts().iter().filter(|mounted| !mounted.mount.is_site());
        left.extend(folders.filter_map(|mounted| {
            Some(format!("{}, which is {}", mounted.bound.as_ref()?, mounted.mount.path))
        }));
        left.extend((!self.list_snapshots()?.is_empty()).then(|| "its snapshots".into()));
        let bytes = measure(&self.disks()?, &history)?.bytes;
        Ok(Packing { bytes, secrets: self.secrets(state)?.into_keys().collect(), left })
    }

    /// Writes its bundle. `progress` is told how many bytes have been packed, of how many.
    pub fn export(
        &self,
        how: Export,
        out: impl Write + Send,
        launcher: Launcher,
        progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        // With the keeper's lock, nothing can start under the reading.
        let lock =
            if how.moving { Some(quiesce(self.store())?) } else { self.store().try_lock()? };
        if how.moving && !History::open(self.store())?.state().is_sealed() {
            let end = |state: &State| {
                // A bundle carries no memory.
                let asleep = state.asleep().iter();
                let stops = asleep.flat_map(|session| state.never_woken(session, "it was moved"));
                let end = Entry::new(state.identity().did.clone(), Action::LeaseEnd, Outcome::Ok);
                Ok(stops.chain([end]).collect())
            };
            log::append(self.store(), end)?;
        }
        let copies = self.store().folder().join("exporting");
        let mut disks = self.disks()?;
        let mut snapshots = lock.is_none().then(|| self.snapshots(launcher)).transpose()?;
        if let Some(snapshots) = &mut snapshots {
            remove_tree(&copies).and_then(|()| arc_aos::files::make_folder(&copies))?;
            for (session, disk) in &mut disks {
                *disk = copies.join(session);
                snapshots
                    .take(session, None)
                    .and_then(|snapshot| snapshots.unpack(&snapshot, disk))?;
            }
        }
        let written = self.write_bundle(how, &disks, out, progress);
        snapshots.map_or(Ok(()), |_held| remove_tree(&copies)).and(written)
    }

    fn write_bundle(
        &self,
        how: Export,
        disks: &BTreeMap<String, PathBuf>,
        out: impl Write + Send,
        progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let (history, home) = (History::open(self.store())?, self.home());
        let (state, checkpoint) = (history.state(), history.checkpoint()?);
        // An import at this moment could otherwise lease the same epoch.
        let alone = home.lock()?;
        if state.is_sealed() {
            home.remember(self.name(), state, |_| ())?;
        }
        let about = About {
            name: self.name().into(),
            architecture: std::env::consts::ARCH.into(),
            settings: Settings { folder: None, ..self.settings().clone() },
            secrets: self.secrets(state)?,
            witnesses: witnesses::list(self.store())?,
            orders: self.next_lease(&history, &checkpoint, how.to.as_ref())?,
            owner: how.with_owner.then(|| home.owner_keys()).transpose()?,
        };
        drop(alone);
        let owners = state.lease().map(|lease| lease.recipients.clone()).unwrap_or_default();
        let recipients = || {
            Lock::Recipients(owners.into_iter().chain(how.to.map(|card| card.recipient)).collect())
        };
        let lock = how.passphrase.map_or_else(recipients, Lock::Passphrase);
        let log = File::open(self.store().log()).cannot("read", self.store().log().display())?;
        let (size, key, about) = (
            measure(disks, &history)?,
            home.host_key()?,
            serde_json::to_value(about).map_err(Error::failed)?,
        );
        let part = |name: &str| Part { name: name.to_owned(), version: 1, required: true };
        let pack = || {
            let mut writer = Writer::new(out, &lock, size, progress)?;
            writer.file(part(LOG), log, history.length())?;
            writer.bytes(part(CHECKPOINT), checkpoint.as_bytes())?;
            for (session, disk) in disks {
                writer.tree(part(&format!("{DISKS}{session}")), disk, &[LEFT_OUT.into()])?;
            }
            writer.finish(about, |manifest| manifest::sign(manifest, &key))
        };
        pack().map_err(of_exports)
    }

    /// The lease that follows a sealed history. Once one is signed, every bundle carries that one.
    fn next_lease(
        &self,
        history: &History,
        checkpoint: &str,
        to: Option<&Card>,
    ) -> Result<Vec<SignedOrder>> {
        let (state, home) = (history.state(), self.home());
        let Some(card) = to else { return self.lease_after(state) };
        let given = self.given_lease(state, card)?;
        if !given.is_empty() {
            return Ok(given);
        }
        let epoch = state.lease().map_or(0, |lease| lease.epoch) + 1;
        let next = Next { host: &card.host, epoch, checkpoint: checkpoint.into(), gap: false };
        // The import that last brought it here has said why its DID log is stuck, if it is.
        let (orders, _) = home.lease(history, &home.mandate(state)?, next)?;
        home.remember(self.name(), state, |known| {
            (known.epoch, known.given) = (epoch, orders.clone())
        })?;
        Ok(orders)
    }

    /// The lease that was signed for `card` before. Two for one epoch would be a fork.
    fn given_lease(&self, state: &State, card: &Card) -> Result<Vec<SignedOrder>> {
        let given = self.lease_after(state)?;
        let is_leased = self.home().known(&state.identity().did)?.epoch
            > state.lease().map_or(0, |lease| lease.epoch);
        match lease_in(&given) {
            Some(lease) if lease.host == card.host => Ok(given),
            _ if !is_leased => Ok(Vec::new()),
            _ => Err(Error::new(
                ErrorKind::NoAuthority,
                format!("{} has been leased to another host already", self.name()),
            )
            .fix("have that host export it to you, or import its last bundle with --take-over")),
        }
    }

    fn lease_after(&self, state: &State) -> Result<Vec<SignedOrder>> {
        let given = self.home().known(&state.identity().did)?.given;
        let follows = lease_in(&given).is_some_and(|lease| lease.size == state.size());
        Ok(if follows && state.is_sealed() { given } else { Vec::new() })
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

    fn disks(&self) -> Result<BTreeMap<String, PathBuf>> {
        self.store()
            .sessions()
            .into_iter()
            .map(|session| self.store().disk(&session).map(|disk| (session, disk)))
            .collect()
    }
}

fn measure(disks: &BTreeMap<String, PathBuf>, history: &History) -> Result<Size> {
    let mut size =
        Size { bytes: history.length() + arc_spec::checkpoint::MAX_CHECKPOINT as u64, entries: 2 };
    for disk in disks.values() {
        let more = bundle::measure(disk, &[LEFT_OUT.into()]).map_err(of_exports)?;
        size = Size { bytes: size.bytes + more.bytes, entries: size.entries + more.entries };
    }
    Ok(size)
}

//! What a bundle or a backup holds of a computer, held still for as long as it is read.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use arc_aos::client::Launcher;
use arc_aos::keeper::Memory;
use arc_aos::log::{self, History};
use arc_aos::{Context, Error, ErrorKind, Result, bell, copy_notes, copy_vaults, files, witnesses};
use arc_exports::bundle::{self, Part, Size, Writer};
use arc_spec::{Action, Entry, Outcome, SecretKey, State, manifest};

use super::carried::{Carried, FileId};
use super::pending::Written;
use super::{About, CHECKPOINT, DISKS, Export, IMAGE, LOG, NOTES, VAULTS};
use crate::computer::{quiesce, remove_tree};
use crate::faults::of_exports;
use crate::snapshots::LEFT_OUT;
use crate::{Computer, Settings};

/// The folder of each session's disk.
pub(super) type Disks = BTreeMap<String, PathBuf>;

pub(super) struct Contents<'a> {
    pub size: Size,
    history: &'a History,
    log: File,
    checkpoint: String,
    disks: &'a Disks,
    mounts: Vec<Carried<'a>>,
    image: Option<PathBuf>,
    notes: Option<PathBuf>,
    vaults: Option<PathBuf>,
    pending: Vec<Written>,
    about: serde_json::Value,
    key: SecretKey,
}

impl Computer {
    /// Hands `write` the contents. To move it: stop, seal the log durably, and only then write.
    pub(super) fn pack<T>(
        &self,
        how: &Export,
        output: Option<FileId>,
        launcher: Launcher,
        write: impl FnOnce(&Contents<'_>) -> Result<T>,
    ) -> Result<T> {
        self.check_packable(&self.history(launcher)?, how)?;
        // With the keeper's lock, nothing can start under the reading.
        let lock =
            if how.moving { Some(quiesce(self.store())?) } else { self.store().try_lock()? };
        if how.moving {
            self.end_lease()?;
        }
        let mut disks = self.disks()?;
        let write = |disks: &Disks, trees| {
            write(&self.contents(&History::open(self.store())?, disks, trees, how, output)?)
        };
        if lock.is_some() {
            return write(&disks, [self.notes(), self.vault_files()]);
        }
        let (mut snapshots, copies) =
            (self.snapshots(launcher)?, self.store().folder().join("exporting"));
        remove_tree(&copies).and_then(|()| files::make_folder(&copies))?;
        let copied = disks.iter_mut().try_for_each(|(session, disk)| {
            *disk = copies.join(session);
            snapshots.take(session, None).and_then(|snapshot| snapshots.unpack(&snapshot, disk))
        });
        // No session has these names.
        let [notes, vaults] = [".notes", ".vaults"].map(|name| copies.join(name));
        let written = copied.and_then(|()| {
            let notes = copy_notes(self.store(), &notes)?.then_some(notes);
            write(&disks, [notes, copy_vaults(self.store(), &vaults)?.then_some(vaults)])
        });
        remove_tree(&copies).and(written)
    }

    /// Seals the log, unless it is sealed. The caller has the keeper's lock.
    pub(super) fn end_lease(&self) -> Result<()> {
        if !History::open(self.store())?.state().is_sealed() {
            let end = |state: &State| {
                // A bundle carries no memory.
                let asleep = state.asleep().iter();
                let stops = asleep.flat_map(|session| state.never_woken(session, "it was moved"));
                let end = Entry::new(state.identity().did.clone(), Action::LeaseEnd, Outcome::Ok);
                Ok(stops.chain([end]).collect())
            };
            log::append(self.store(), end)?;
            self.store()
                .sessions()
                .iter()
                .for_each(|name| Memory::of(self.store(), name).discard());
            bell::ring(self.store());
        }
        Ok(())
    }

    pub(super) fn disks(&self) -> Result<Disks> {
        let disk = |session: String| self.store().disk(&session).map(|disk| (session, disk));
        self.store().sessions().into_iter().filter(|it| !self.is_spare(it)).map(disk).collect()
    }

    pub(super) fn notes(&self) -> Option<PathBuf> {
        Some(self.store().notes()).filter(|notes| notes.exists())
    }

    pub(super) fn vault_files(&self) -> Option<PathBuf> {
        Some(self.store().vaults()).filter(|vaults| vaults.exists())
    }

    fn contents<'a>(
        &self,
        history: &'a History,
        disks: &'a Disks,
        [notes, vaults]: [Option<PathBuf>; 2],
        how: &Export,
        output: Option<FileId>,
    ) -> Result<Contents<'a>> {
        let (state, checkpoint, home) = (history.state(), history.checkpoint()?, self.home());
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
            orders: match &how.lease[..] {
                [] => self.next_lease(history, &checkpoint, how.to.as_ref())?,
                signed => signed.into(),
            },
            owner: how.with_owner.then(|| home.owner_keys()).transpose()?,
        };
        drop(alone);
        let mounts = if how.with_mounts { Carried::all(home, state, output)? } else { Vec::new() };
        let image = self.packed_image(how)?;
        let pending = self.pending(disks.keys(), state)?;
        let size = measure(history, disks, &mounts, [&image, &notes, &vaults])?;
        Ok(Contents {
            size: pending.iter().fold(size, |sum, (_, it)| sum + Size::of_file(it.len() as u64)),
            pending,
            image,
            notes,
            vaults,
            history,
            log: File::open(self.store().log()).cannot("read", self.store().log().display())?,
            checkpoint,
            disks,
            mounts,
            about: serde_json::to_value(about).map_err(Error::failed)?,
            key: home.host_key()?,
        })
    }
}

impl Contents<'_> {
    pub(super) fn state(&self) -> &State {
        self.history.state()
    }

    /// The owner's, as the lease has them.
    pub(super) fn recipients(&self) -> Vec<String> {
        self.state().lease().map(|lease| lease.recipients.clone()).unwrap_or_default()
    }

    /// Writes every part, and signs. Call it once.
    pub(super) fn fill(&self, mut writer: Writer<'_>) -> arc_exports::Result<()> {
        let part = |name: &str| Part { name: name.to_owned(), version: 1, required: true };
        writer.file(part(LOG), &self.log, self.history.length())?;
        writer.bytes(part(CHECKPOINT), self.checkpoint.as_bytes())?;
        for (session, disk) in self.disks {
            writer.tree(part(&format!("{DISKS}{session}")), disk, &[LEFT_OUT.into()])?;
        }
        for (name, tree) in [(NOTES, &self.notes), (VAULTS, &self.vaults)] {
            tree.iter().try_for_each(|tree| writer.tree(part(name), tree, &[]).map(drop))?;
        }
        self.pending.iter().try_for_each(|(name, bytes)| writer.bytes(part(name), bytes))?;
        self.mounts.iter().try_for_each(|mount| mount.write(&mut writer))?;
        self.image.iter().try_for_each(|layout| writer.tree(part(IMAGE), layout, &[]).map(drop))?;
        writer.finish(self.about.clone(), |manifest| manifest::sign(manifest, &self.key))
    }
}

pub(super) fn measure(
    history: &History,
    disks: &Disks,
    mounts: &[Carried<'_>],
    trees: [&Option<PathBuf>; 3],
) -> Result<Size> {
    let own =
        Size { bytes: history.length() + arc_spec::checkpoint::MAX_CHECKPOINT as u64, entries: 2 };
    let disks = disks.values().map(|disk| bundle::measure(disk, &[LEFT_OUT.into()]));
    let trees = trees.into_iter().flatten().map(|tree| bundle::measure(tree, &[]));
    let mut all = disks.chain(mounts.iter().map(Carried::measure)).chain(trees);
    all.try_fold(own, |sum, more| more.map(|more| sum + more)).map_err(of_packing)
}

/// While packing, these two faults say that a host's program is writing, and not that data is bad.
pub(super) fn of_packing(fault: arc_exports::Error) -> Error {
    let cause = match fault {
        arc_exports::Error::PastDeclaredSize => "a folder grew while it was being packed".into(),
        arc_exports::Error::Changed(_) => fault.to_string(),
        fault => return of_exports(fault),
    };
    Error::new(ErrorKind::Busy, cause).fix("stop what writes there, and try again")
}

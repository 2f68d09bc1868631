//! The folder in which an import is put together, and the one step that makes it a computer.
//!
//! Until that step nothing that was here has changed, and the next import deletes what a killed
//! one left.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, ErrorKind, Result, Store, Volume, ambient, files};
use arc_exports::bundle::Part;
use arc_spec::checkpoint::MAX_CHECKPOINT;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{CHECKPOINT, DISKS, LOG, NOTES, VAULTS};
use crate::computer::{abandoned, quiesce, remove_tree, try_lock};
use crate::faults::of_exports;
use crate::{Home, words};

/// Starts the name of a draft, before its ID.
const PREFIX: &str = ".import-";
/// What stayed behind when a computer left, and is good again when it is back.
const INHERITED: [&str; 6] = ["store", "snapshots.json", "kept", "staged", "undo", "pool.json"];

pub(super) struct Draft {
    pub store: Store,
    _in_use: File,
}

/// What becomes of a computer that has the name already.
pub(super) enum Former {
    /// There is none.
    Absent,
    /// The draft has all of its history.
    Replaced,
    /// It is kept under this name.
    SetAside(String),
}

impl Draft {
    /// Makes and locks one, and deletes what killed imports left decrypted.
    pub(super) fn begin(home: &Home) -> Result<Self> {
        let _alone = home.lock()?;
        for (name, _in_use) in abandoned(&Store::all(home.path()), PREFIX) {
            Self { store: Store::new(home.path(), &name), _in_use }.discard()?;
        }
        let store = Store::new(home.path(), &format!("{PREFIX}{}", ambient::new_id()?));
        files::make_folder(&store.folder())?;
        let _in_use = try_lock(&store.folder()).cannot("lock", store.folder().display())?;
        Ok(Self { store, _in_use })
    }

    pub(super) fn id(&self) -> &str {
        &self.store.name()[PREFIX.len()..]
    }

    /// Where to unpack.
    pub(super) fn staging(&self) -> PathBuf {
        self.store.folder().join("parts")
    }

    /// Moves the log, the notes, the vaults and the disks to where a computer has them.
    pub(super) fn lay_out(&self, parts: &[Part]) -> Result<()> {
        self.take_part(LOG, Metadata::is_file, &self.store.log())?;
        // It is read whole, before any signature is checked.
        let is_small = |found: &Metadata| found.is_file() && found.len() <= MAX_CHECKPOINT as u64;
        self.take_part(CHECKPOINT, is_small, &self.store.checkpoint())?;
        if parts.iter().any(|part| part.name == NOTES) {
            self.store.notes().parent().map_or(Ok(()), files::make_folder)?;
            self.take_part(NOTES, Metadata::is_dir, &self.store.notes())?;
        }
        if parts.iter().any(|part| part.name == VAULTS) {
            self.take_part(VAULTS, Metadata::is_dir, &self.store.vaults())?;
        }
        for Part { name, .. } in parts {
            let Some(session) = name.strip_prefix(DISKS) else { continue };
            let disk = self.store.disk_path(&words::name(session).map_err(|_| malformed(name))?);
            disk.parent().map_or(Ok(()), files::make_folder)?;
            self.take_part(name, Metadata::is_dir, &disk)?;
        }
        Ok(())
    }

    /// Moves a part out of staging, if it is of a kind that `fits`.
    pub(super) fn take_part(
        &self,
        name: &str,
        fits: fn(&Metadata) -> bool,
        to: &Path,
    ) -> Result<()> {
        let from = self.staging().join(name);
        let found = from.symlink_metadata().ok().filter(fits).ok_or_else(|| malformed(name))?;
        let put = || {
            if !found.is_dir() || found.permissions().mode() & 0o200 != 0 {
                return rename(&from, to, RenameFlags::NOREPLACE);
            }
            // Moving a folder writes its `..`.
            fs::set_permissions(&from, Permissions::from_mode(0o700))?;
            rename(&from, to, RenameFlags::NOREPLACE)?;
            fs::set_permissions(to, found.permissions())
        };
        put().cannot("move", from.display())
    }

    /// Says that the carried mounts with this draft's ID go if the draft does. The claim leaves
    /// with the folder, in the step that installs it.
    pub(super) fn claim_carried(&self) -> Result<()> {
        files::write(&self.store.folder().join(self.claim()), b"")
    }

    /// Makes it the computer `store`. What fails after that step is only a notice.
    pub(super) fn install(&self, store: &Store, former: &Former) -> Result<Option<Error>> {
        let (from, to) = (self.store.folder(), store.folder());
        // Nothing else of a bundle is kept.
        remove_tree(&self.staging())?;
        let _held = (!matches!(former, Former::Absent)).then(|| hold(store)).transpose()?;
        if matches!(former, Former::Replaced) {
            for name in INHERITED.iter().filter(|name| to.join(name).exists()) {
                share(&to.join(name), &from.join(name)).cannot("keep", to.join(name).display())?;
            }
        }
        arc_exports::sync_tree(&from).map_err(of_exports)?;
        let installed = match former {
            Former::Absent => rename(&from, &to, RenameFlags::NOREPLACE),
            Former::Replaced => rename(&from, &to, RenameFlags::EXCHANGE),
            Former::SetAside(name) => {
                let aside = Store::new(store.home(), name).folder();
                rename(&to, &aside, RenameFlags::NOREPLACE)
                    .cannot("set aside", format_args!("{} as {name}", store.name()))?;
                rename(&from, &to, RenameFlags::NOREPLACE)
                    .inspect_err(|_| drop(rename(&aside, &to, RenameFlags::NOREPLACE)))
            }
        };
        installed.cannot("install", store.name())?;
        let _ = fs::remove_file(to.join(self.claim()));
        let all = Store::all(store.home());
        Ok(File::open(&all).and_then(|all| all.sync_all()).cannot("sync", all.display()).err())
    }

    /// Deletes what has the draft's name. After an exchange, that is the computer it replaced.
    pub(super) fn discard(self) -> Result<()> {
        if self.store.folder().join(self.claim()).exists() {
            remove_tree(&Store::carried(self.store.home()).join(self.id()))?;
            let (home, ending) = (self.store.home(), format!("-{}", self.id()));
            for volume in Volume::all(home).iter().filter(|it| it.name().ends_with(&ending)) {
                remove_tree(&volume.folder(home))?;
            }
        }
        remove_tree(&self.store.folder())
    }

    fn claim(&self) -> String {
        format!("carries-{}", self.id())
    }
}

pub(super) fn malformed(part: &str) -> Error {
    Error::new(ErrorKind::Unverified, format!("the bundle's part {part} is missing or malformed"))
        .fix("export it again")
}

/// Keeps a computer's keeper from starting, and its snapshots from changing.
fn hold(store: &Store) -> Result<[File; 2]> {
    let in_use = |_| {
        Error::new(ErrorKind::Busy, format!("the snapshots of {} are in use", store.name()))
            .fix("try again")
    };
    Ok([try_lock(&store.folder()).map_err(in_use)?, quiesce(store)?])
}

/// Gives files that nobody is changing a second name, so that they are in both trees at every moment.
fn share(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    if !found.is_dir() {
        return fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        share(&from.join(&name), &to.join(&name))
    })?;
    // A staged folder's mode is a part of the change.
    fs::set_permissions(to, found.permissions())
}

fn rename(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    Ok(renameat_with(CWD, from, CWD, to, flags)?)
}

//! Where one computer's files are.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use arc_spec::{Digest, SecretKey};

use crate::{Context, Error, ErrorKind, Result, files};

const DISK: &str = "disk";

/// The folder of one computer in a home.
#[derive(Debug, Clone)]
pub struct Store {
    home: PathBuf,
    name: String,
}

impl Store {
    pub(crate) const NOTES: &str = "notes";

    /// The computer `name` in the canonical folder `home`. It need not exist.
    pub fn new(home: &Path, name: &str) -> Self {
        Self { home: home.into(), name: name.into() }
    }

    /// The folder that holds every computer of `home`.
    pub fn all(home: &Path) -> PathBuf {
        home.join("computers")
    }

    /// The folder that has a folder of mounts for each bundle that brought some to `home`.
    pub fn carried(home: &Path) -> PathBuf {
        home.join("mounts")
    }

    /// The file of the key with which `home` signs checkpoints.
    pub fn host_key_file(home: &Path) -> PathBuf {
        home.join("host/key")
    }

    /// The computer's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The home that it is in.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Its folder.
    pub fn folder(&self) -> PathBuf {
        Self::all(&self.home).join(&self.name)
    }

    /// Takes the lock that a keeper holds for as long as it lives, unless somebody has it.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let path = self.folder().join("keeper.lock");
        let lock = files::options().create(true).open(&path).cannot("open", path.display())?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).cannot("lock", path.display()),
        }
    }

    pub(crate) fn host_key(&self) -> Result<SecretKey> {
        let path = Self::host_key_file(&self.home);
        files::load_key(&path)?.ok_or_else(|| {
            Error::new(
                ErrorKind::NoAuthority,
                format!("the host's key {} is missing", path.display()),
            )
            .fix("restore it from a backup")
        })
    }

    /// Its log.
    pub fn log(&self) -> PathBuf {
        self.folder().join("log.jsonl")
    }

    /// Its last signed head.
    pub fn checkpoint(&self) -> PathBuf {
        self.folder().join("checkpoint")
    }

    pub(crate) fn summary(&self) -> PathBuf {
        self.folder().join("summary")
    }

    pub(crate) fn witnesses(&self) -> PathBuf {
        self.folder().join("witnesses.json")
    }

    /// Where a payload is, if its mount kept it.
    pub fn kept(&self, content: Digest) -> PathBuf {
        self.folder().join("kept").join(content.to_string())
    }

    /// The folder of its notes, which every mount of `memory:` shows. It need not exist.
    pub fn notes(&self) -> PathBuf {
        self.folder().join("memory").join(Self::NOTES)
    }

    /// The folder of its vaults, which exists if it has any.
    pub fn vaults(&self) -> PathBuf {
        self.folder().join("vaults")
    }

    /// Where a request that waits for approval is, whole.
    pub fn asked(&self, content: Digest) -> PathBuf {
        self.folder().join("asked").join(content.to_string())
    }

    /// The gateway's certificate authority in one epoch.
    pub(crate) fn authority(&self, epoch: u64) -> PathBuf {
        self.folder().join(format!("authority-{epoch}.json"))
    }

    /// Where the reason goes that a mount's server last failed for.
    pub(crate) fn server_errors(&self) -> PathBuf {
        self.folder().join("mcp.err")
    }

    /// Where a keeper's standard error goes.
    pub(crate) fn keeper_errors(&self) -> PathBuf {
        self.folder().join("keeper.err")
    }

    /// Calls `action` with a path to the keeper's socket.
    pub(crate) fn at_socket<T>(
        &self,
        action: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        files::at_socket(&self.folder(), "keeper.sock", action)
    }

    /// The file that says it came in a bundle with no lease for this host, whatever its log says.
    pub fn copy_mark(&self) -> PathBuf {
        self.folder().join("copy")
    }

    /// Whether it is only its owner's mirror of a log that a server writes.
    pub fn is_mirror(&self) -> bool {
        self.mirror_mark().exists()
    }

    /// The file that says so, which also holds entries until they are verified.
    pub(crate) fn mirror_mark(&self) -> PathBuf {
        self.folder().join("mirror")
    }

    /// The file that says its owner is not this home's.
    pub fn foreign_mark(&self) -> PathBuf {
        self.folder().join("foreign")
    }

    /// The sessions that have a disk.
    pub fn sessions(&self) -> Vec<String> {
        let folders = fs::read_dir(self.folder().join("sessions")).into_iter().flatten().flatten();
        folders.filter_map(|folder| folder.file_name().into_string().ok()).collect()
    }

    /// A session's folder, where a backend may keep files of its own. It need not exist.
    pub fn session(&self, session: &str) -> PathBuf {
        self.folder().join("sessions").join(session)
    }

    /// Where a session's disk is, or will be: its home and its layers.
    pub fn disk_path(&self, session: &str) -> PathBuf {
        self.session(session).join(DISK)
    }

    /// A session's disk, made at first use.
    pub fn disk(&self, session: &str) -> Result<PathBuf> {
        self.agent_home(session).map(|_| self.disk_path(session))
    }

    /// The folder that is a session's `/home/agent`, made at first use.
    pub(crate) fn agent_home(&self, session: &str) -> Result<PathBuf> {
        home_in(&self.session(session))
    }

    /// What a session keeps in place of a mount's scratch names, made at first use.
    pub(crate) fn scratch(&self, session: &str, key: &str) -> Result<PathBuf> {
        part_of_disk(&self.disk_path(session), &["scratch", key])
    }

    /// What a session has changed in the image whose digest is `hex`, made at first use.
    pub fn layer(&self, session: &str, hex: &str) -> Result<PathBuf> {
        layer_in(&self.session(session), hex)
    }
}

/// The home in the folder of a session or a child, made at first use.
pub(crate) fn home_in(folder: &Path) -> Result<PathBuf> {
    part_of_disk(&folder.join(DISK), &["home"])
}

/// Its changes to the image whose digest is `hex`.
pub(crate) fn layer_in(folder: &Path, hex: &str) -> Result<PathBuf> {
    part_of_disk(&folder.join(DISK), &["layers", hex])
}

/// A disk may have come in a bundle, so no name on the way may be a link.
fn part_of_disk(disk: &Path, names: &[&str]) -> Result<PathBuf> {
    let mut path = disk.to_owned();
    for name in names {
        path.push(name);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                return Err(Error::failed(format!("{} is not a folder", path.display()))
                    .fix("restore the disk from a snapshot, or reset it"));
            }
            Err(_) => {
                files::make_folder(&path)?;
                fs::set_permissions(&path, fs::Permissions::from_mode(0o755))
                    .cannot("make", path.display())?;
            }
        }
    }
    Ok(path)
}

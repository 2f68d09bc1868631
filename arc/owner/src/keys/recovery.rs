//! The recovery key, which alone adds to the owner's DID log, and the way back from a lost home.

use std::fs;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, ErrorKind, Result, ambient, files};
use arc_spec::webvh::{self, Resolved, Version};
use arc_spec::{Did, SecretKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{OwnerKeys, RECOVERY, age_key_of, next_second};
use crate::{Home, read_text};

/// A recovery key, with the DID log as it was when the key was last used.
pub struct RecoveryKey {
    path: PathBuf,
    pub(super) key: SecretKey,
    log: String,
    resolved: Resolved,
}

#[derive(Serialize, Deserialize)]
struct RecoveryFile {
    secret: Zeroizing<String>,
    log: String,
}

/// The part of a recovery key that opens bundles, and signs nothing.
#[derive(Serialize, Deserialize)]
struct RecoveredFile {
    age_key: Zeroizing<String>,
}

impl RecoveryKey {
    /// Whether the regular file at `path` holds one.
    pub fn is_at(path: &Path) -> bool {
        path.is_file() && Self::read(path).is_ok()
    }

    /// Whose it is.
    pub fn owner(&self) -> &Did {
        &self.resolved.did
    }

    pub(super) fn save(path: &Path, key: &SecretKey, log: &str) -> Result<()> {
        files::save(path, &RecoveryFile { secret: key.expose(), log: log.into() })
    }

    /// `log`, or this file's own if that is later, with one more entry.
    pub(super) fn extend(&self, log: &str, change: impl FnOnce(&mut Version)) -> Result<String> {
        let theirs = webvh::resolve(log, None).map_err(Error::failed)?;
        let (log, last) = if theirs.time < self.resolved.time {
            (&*self.log, &self.resolved)
        } else {
            (log, &theirs)
        };
        let mut version = last.version().map_err(Error::failed)?;
        change(&mut version);
        let line = version.sign(log, &self.key, next_second(last.time)?).map_err(Error::failed)?;
        Ok(format!("{}\n{line}", log.trim_end()))
    }

    /// Keeps the file's log up to date. An old one still recovers, so a failure is only a notice.
    pub(super) fn note(&self, log: &str) -> Option<Error> {
        let path = self.path.canonicalize().ok().filter(|path| path.is_file())?;
        Self::save(&path, &self.key, log).err().map(|error| {
            Error::failed(format!("the recovery key's file keeps an older DID log: {error}"))
        })
    }

    fn read(path: &Path) -> Result<Self> {
        let text = Zeroizing::new(read_text(path)?);
        let read = || {
            let RecoveryFile { secret, log } = serde_json::from_str(&text).ok()?;
            let (key, resolved) =
                (SecretKey::from_exposed(&secret).ok()?, webvh::resolve(&log, None).ok()?);
            let fits = resolved.update_keys.contains(&key.public());
            fits.then(|| Self { path: path.into(), key, log, resolved })
        };
        read().ok_or_else(|| {
            Error::input(format!("{} is damaged, or is no recovery key", path.display()))
                .fix(format!("name the file that was made as owner/{RECOVERY}"))
        })
    }
}

impl Home {
    /// The recovery key in `file`, or else the one that has not yet been moved out of this home.
    pub fn recovery_key(&self, file: Option<&Path>) -> Result<RecoveryKey> {
        let own = self.owner_folder().join(RECOVERY);
        if file.is_none() && !own.exists() {
            return Err(Error::new(ErrorKind::NoAuthority, "this takes the recovery key")
                .fix("name its file with --recovery-key"));
        }
        let recovery = RecoveryKey::read(file.unwrap_or(&own))?;
        if self.owner_folder().exists() {
            self.expect_owner(recovery.owner())?;
        }
        *self.keychain.recovery.lock() = Some(recovery.key.clone());
        Ok(recovery)
    }

    /// Gives a home without an owner this one, with a new everyday key. Any home can afterwards
    /// open what is encrypted to the recovery key, until [`Self::forget_recovery`].
    pub fn recover(&self, recovery: &RecoveryKey) -> Result<Vec<Error>> {
        let mut notices = Vec::new();
        if !self.owner_folder().exists() {
            // The new entry must also be later than any that the file does not know of.
            next_second(ambient::now())?;
            let everyday = ambient::new_key()?;
            let log =
                recovery.extend(&recovery.log, |next| next.signing_key = everyday.public())?;
            let keys = OwnerKeys::new(log, &everyday, &recovery.key);
            self.prepare()?;
            self.adopt_owner(&keys, recovery.owner())?;
            self.expect_owner(recovery.owner())?;
            self.claim_computers(recovery.owner())?;
            notices.extend(recovery.note(&keys.log));
        }
        let age_key = age_key_of(&recovery.key).0;
        files::save(&self.recovered_file(), &RecoveredFile { age_key }).map(|()| notices)
    }

    /// Ends what [`Self::recover`] allowed.
    pub fn forget_recovery(&self) -> Result<()> {
        fs::remove_file(self.recovered_file()).cannot("remove", self.recovered_file().display())
    }

    /// The file that allows it.
    pub fn recovered_file(&self) -> PathBuf {
        self.owner_folder().join("recovered.key")
    }

    pub(super) fn recovered_age_key(&self) -> Result<Option<Zeroizing<String>>> {
        Ok(files::load(&self.recovered_file())?.map(|file: RecoveredFile| file.age_key))
    }
}

//! What the witness has vouched for. Each change is durable before it is answered.

use std::fs::File;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, ErrorKind, Result, ambient, files};
use arc_spec::checkpoint::{self, Checkpoint, LogKey};
use arc_spec::proof::{Anchor, Anchored};
use arc_spec::witness::{Submission, WitnessKey};
use arc_spec::{Did, Digest, SecretKey, Time};
use serde::{Deserialize, Serialize};

/// A witness's key and memory. One process has it at a time.
pub struct Ledger {
    folder: PathBuf,
    secret: SecretKey,
    key: WitnessKey,
    owners: Vec<Did>,
    _lock: File,
}

/// Why a request is not granted.
pub(crate) enum Refusal {
    /// With this status and this text.
    Status(u16, String),
    /// The log was cosigned up to this size, not the one that was named.
    Size(u64),
    Failed(Error),
}

/// One origin.
#[derive(Serialize, Deserialize)]
struct Log {
    key: LogKey,
    /// The last checkpoint that was cosigned: of this origin, or at first of the epoch before.
    latest: Option<String>,
    /// The computer, if it is known by its lease.
    computer: Option<Did>,
}

/// A computer's latest lease.
#[derive(Serialize, Deserialize)]
struct Tenure {
    key: LogKey,
    epoch: u64,
    /// When the owner made the latest key that vouches for it.
    since: Time,
}

/// The key of the witness in `home`, which is made at first use.
pub fn key(home: &Path) -> Result<WitnessKey> {
    keys(&home.join("witness")).map(|(_, key)| key)
}

impl Ledger {
    /// Opens the witness in `home`. It serves the computers of `owners`, and `logs`.
    pub fn open(home: &Path, owners: Vec<Did>, logs: Vec<LogKey>) -> Result<Self> {
        let folder = home.join("witness");
        let (secret, key) = keys(&folder)?;
        let place = folder.join("logs");
        files::make_folder(&place).and_then(|()| files::make_folder(&folder.join("computers")))?;
        let lock = File::open(&place).cannot("open", place.display())?;
        lock.try_lock().map_err(|_| {
            Error::new(ErrorKind::Busy, "this home's witness is running already")
                .fix("stop that one")
        })?;
        let ledger = Self { folder, secret, key, owners, _lock: lock };
        for key in logs {
            let path = ledger.log_file(&checkpoint::origin_hash(key.origin()));
            let known: Option<Log> = files::load(&path)?;
            let (latest, computer) =
                known.map(|log| (log.latest, log.computer)).unwrap_or_default();
            files::save(&path, &Log { key, latest, computer })?;
        }
        Ok(ledger)
    }

    /// What it cosigns with.
    pub fn key(&self) -> &WitnessKey {
        &self.key
    }

    /// Returns the line of its cosignature.
    pub(crate) fn add_checkpoint(&mut self, body: &str) -> Result<String, Refusal> {
        let submission = Submission::parse(body).map_err(refuse(400))?;
        let checkpoint = &submission.checkpoint;
        let path = self.log_file(&checkpoint::origin_hash(checkpoint.origin()));
        let mut log: Log =
            files::load(&path)?.ok_or("the origin is unknown").map_err(refuse(404))?;
        let signed = checkpoint.verify_signature(&log.key).map_err(refuse(403))?;
        if submission.old > checkpoint.size() {
            return Err(refuse(400)("the old size is past the checkpoint's"));
        }
        let latest =
            log.latest.as_deref().map(Checkpoint::parse).transpose().map_err(Error::failed)?;
        let size = latest.as_ref().map_or(0, Checkpoint::size);
        if let Some(computer) = log.computer.as_ref().filter(|_| checkpoint.size() > size) {
            match self.tenure(computer)? {
                Some(tenure) if tenure.key == log.key => {}
                Some(Tenure { epoch, .. }) => return Err(superseded(epoch)),
                None => return Err(refuse(404)("the lease is unknown")),
            }
        }
        if submission.old != size {
            return Err(Refusal::Size(size));
        }
        if !submission.extends(latest.as_ref()) {
            return Err(refuse(422)("the checkpoint does not extend the last one"));
        }
        let line = self.key.cosign(checkpoint, &self.secret, ambient::now());
        log.latest = Some(signed + &line);
        files::save(&path, &log)?;
        Ok(line)
    }

    /// Learns a host's key from its lease. Unless the owner took over, the new epoch must go on
    /// from what was cosigned in the one before.
    pub(crate) fn add_lease(&mut self, anchored: &Anchored) -> Result<String, Refusal> {
        let Anchored { identity, lease, since, .. } = anchored;
        if !self.owners.contains(&identity.owner) {
            let owner = &identity.owner;
            return Err(refuse(403)(format!("it was not started with --owner {owner}")));
        }
        let key = anchored.log_key().map_err(refuse(400))?;
        let tenure = Tenure { key: key.clone(), epoch: lease.epoch, since: *since };
        let known = |key: &LogKey| {
            files::load::<Log>(&self.log_file(&checkpoint::origin_hash(key.origin())))
        };
        let mut latest = None;
        if let Some(before) = self.tenure(&identity.did)? {
            if (tenure.since, tenure.epoch) <= (before.since, before.epoch) {
                return if before.key == key {
                    Ok(String::new())
                } else {
                    Err(superseded(before.epoch))
                };
            }
            // A lease comes again when a later key vouches for it.
            latest = match known(&key)?.filter(|log| log.key == key) {
                Some(own) => own.latest,
                None => known(&before.key)?.filter(|_| !lease.gap).and_then(|log| log.latest),
            };
        }
        let log = Log { key, latest, computer: Some(identity.did.clone()) };
        // A crash between the two leaves an unknown origin, whose host then sends the lease again.
        files::save(&self.log_file(&checkpoint::origin_hash(log.key.origin())), &log)?;
        files::save(&self.tenure_file(&identity.did), &tenure)?;
        Ok(String::new())
    }

    /// The last checkpoint that it cosigned for the origin with this hash, or for the latest lease
    /// of the computer whose SCID has it.
    pub(crate) fn latest(&self, hash: &str) -> Result<String, Refusal> {
        if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(refuse(404)("that is no hash"));
        }
        let tenure: Option<Tenure> = files::load(&self.folder.join("computers").join(hash))?;
        let hash =
            tenure.map_or(hash.into(), |tenure| checkpoint::origin_hash(tenure.key.origin()));
        let log: Option<Log> = files::load(&self.log_file(&hash))?;
        let own =
            |log: Log| log.latest.filter(|latest| latest.lines().next() == Some(log.key.origin()));
        log.and_then(own).ok_or("no checkpoint was cosigned").map_err(refuse(404))
    }

    fn tenure(&self, computer: &Did) -> Result<Option<Tenure>> {
        files::load(&self.tenure_file(computer))
    }

    fn log_file(&self, origin_hash: &str) -> PathBuf {
        self.folder.join("logs").join(origin_hash)
    }

    fn tenure_file(&self, computer: &Did) -> PathBuf {
        self.folder
            .join("computers")
            .join(checkpoint::origin_hash(computer.scid().unwrap_or_default()))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Checks the body of `add-lease`. That is slow, and needs nothing of the ledger.
pub(crate) fn read_lease(body: &str) -> Result<Anchored, Refusal> {
    let anchor: Anchor = serde_json::from_str(body).map_err(|_| refuse(400)("it is no lease"))?;
    anchor.verify().map_err(refuse(403))
}

pub(crate) fn refuse<T: ToString>(status: u16) -> impl Fn(T) -> Refusal {
    move |reason| Refusal::Status(status, reason.to_string())
}

fn superseded(epoch: u64) -> Refusal {
    refuse(403)(format!("the owner has given epoch {epoch} to another lease"))
}

fn keys(folder: &Path) -> Result<(SecretKey, WitnessKey)> {
    files::make_folder(folder)?;
    let (_alone, path) = (files::lock(folder)?, folder.join("key"));
    let make = || ambient::new_key().and_then(|key| files::save_key(&path, &key).map(|()| key));
    let secret = files::load_key(&path)?.map_or_else(make, Ok)?;
    let name = format!(
        "arc-witness/{:.8}",
        Digest::of(secret.public().to_string().as_bytes()).to_string()
    );
    let key = WitnessKey::new(&name, secret.public()).map_err(Error::failed)?;
    Ok((secret, key))
}

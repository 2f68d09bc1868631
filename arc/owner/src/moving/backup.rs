//! Backups: what a bundle holds, sent in pieces to a folder or a bucket.

use std::path::Path;

use arc_aos::client::Launcher;
use arc_aos::{Error, ErrorKind, Result};
use arc_exports::backup::{self, Listed, Series};
use arc_exports::bundle::Key;
use arc_spec::{Did, Digest, State, Time};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::carried::file_id;
use super::import::PARTS;
use super::{Export, Import, Imported, Place};
use crate::faults::of_exports;
use crate::{Computer, Home};

/// A backup that was just made.
#[derive(Debug, Serialize)]
pub struct Made {
    /// What a list calls it.
    pub id: String,
    /// The bytes that were sent.
    pub sent: u64,
    /// The bytes that it needs at its place, some of which other backups share.
    pub stored: u64,
}

/// A backup, as it describes itself. Only an import verifies that.
#[derive(Debug, Serialize)]
pub struct Backup {
    /// What to choose it by.
    pub id: String,
    /// When it began.
    pub time: Time,
    /// What it is of.
    #[serde(flatten)]
    pub of: Label,
    /// The bytes that it unpacks to.
    pub bytes: u64,
    #[serde(skip)]
    listed: Listed,
}

/// Which computer a backup is of, and how far its history goes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Label {
    /// Its name on the host that made the backup.
    pub name: String,
    /// Its DID.
    pub did: Did,
    /// The time of the last entry of the owner's DID log that had reached it.
    pub owner_time: Time,
    /// Its epoch.
    pub epoch: u64,
    /// The length of its log.
    pub entries: u64,
}

/// The backups at a place that a home can open.
pub struct Backups<'a> {
    /// Newest first.
    pub all: Vec<Backup>,
    /// How many more are encrypted to other keys.
    pub foreign: usize,
    /// Why each of the rest cannot be read.
    pub unreadable: Vec<Error>,
    home: &'a Home,
    place: &'a Place,
    key: Key,
}

impl Computer {
    /// Sends what `place` lacks of it, encrypted to the owner's keys that its lease names.
    pub fn back_up(
        &self,
        place: &Place,
        with_mounts: bool,
        launcher: Launcher,
        progress: impl FnMut(u64, u64),
    ) -> Result<Made> {
        let how = Export { with_mounts, ..Export::default() };
        let output = place.folder.as_ref().and_then(|folder| file_id(folder.metadata()));
        self.pack(&how, output, launcher, |contents| {
            let (state, size) = (contents.state(), contents.size);
            let label = serde_json::to_string(&Label::of(self.name(), state));
            let (label, did) = (label.map_err(Error::failed)?, &state.identity().did);
            let written = self.home().series(did, place, |series| {
                let fill = |writer: arc_exports::bundle::Writer<'_>| contents.fill(writer);
                series.write(&contents.recipients(), &label, size, progress, fill)
            })?;
            let _alone = self.home().lock()?;
            self.home().note_remains(did, |noted| _ = noted.backups.insert(place.to_string()))?;
            Ok(Made { id: written.id, sent: written.sent, stored: written.stored })
        })
    }

    /// Keeps the last `keep` backups that this host made of it at `place`. Returns how many went.
    pub fn prune_backups(&self, place: &Place, keep: usize, launcher: Launcher) -> Result<usize> {
        let history = self.history(launcher)?;
        self.home().series(&history.state().identity().did, place, |series| series.prune(keep))
    }
}

impl Home {
    /// Lists the backups at `place`.
    pub fn backups<'a>(&'a self, place: &'a Place) -> Result<Backups<'a>> {
        let owners = self.owner_did()?.map(|_| self.age_keys()).transpose()?;
        let key = Key::Identities(owners.unwrap_or_default());
        let listing = backup::list(&place.target, &key).map_err(of_exports)?;
        let mut unreadable: Vec<_> = listing.unreadable.into_iter().map(of_exports).collect();
        let described = listing.backups.into_iter().map(Backup::of);
        let all =
            described.filter_map(|one| one.map_err(|why| unreadable.push(why)).ok()).collect();
        Ok(Backups { all, foreign: listing.foreign, unreadable, home: self, place, key })
    }

    fn series<T>(
        &self,
        did: &Did,
        place: &Place,
        act: impl FnOnce(Series<'_>) -> arc_exports::Result<T>,
    ) -> Result<T> {
        let secret = Zeroizing::new([self.host_key()?.expose().as_str(), did.as_str()].concat());
        let cache =
            self.remains_folder(did).join(Digest::of(place.to_string().as_bytes()).to_string());
        act(Series { target: &place.target, secret: secret.as_bytes(), cache: &cache })
            .map_err(super::contents::of_packing)
    }
}

impl Backups<'_> {
    /// The one with this ID, or the latest of the computer with this name or DID, or of the only one.
    pub fn choose(&self, wanted: Option<&str>) -> Result<&Backup> {
        if let Some(backup) = self.all.iter().find(|one| Some(one.id.as_str()) == wanted) {
            return Ok(backup);
        }
        let mut latest = self.latest()?;
        latest.retain(|Backup { of, .. }| {
            wanted.is_none_or(|it| it == of.name || it == of.did.as_str())
        });
        let cause = match (&latest[..], wanted) {
            ([backup], _) => return Ok(backup),
            ([], Some(wanted)) => format!("{} has no backup {wanted}", self.place),
            (several, _) => format!("{} has backups of {} computers", self.place, several.len()),
        };
        Err(Error::input(cause).fix(self.how_to_choose()))
    }

    /// For each computer, the backup whose history goes furthest. There is at least one.
    pub fn latest(&self) -> Result<Vec<&Backup>> {
        if let Some(Error { kind, cause, .. }) = self.unreadable.first() {
            let cause = format!("a backup that may be the newest cannot be read: {cause}");
            return Err(Error::new(*kind, cause).fix(self.how_to_choose()));
        }
        if self.all.is_empty() && self.foreign > 0 {
            let cause = format!("the backups at {} are encrypted to other keys", self.place);
            return Err(Error::new(ErrorKind::NoAuthority, cause)
                .fix("import where their owner's key is, or use `arc id recover`"));
        }
        if self.all.is_empty() {
            return Err(Error::input(format!("{} has no backup", self.place))
                .fix("name what `arc backup` was given as --to"));
        }
        // Not by time alone: a host that was taken over from may go on making backups.
        let mut latest: Vec<_> = self.all.iter().collect();
        latest.sort_by_key(|Backup { of, .. }| (of.did.as_str(), std::cmp::Reverse(of.rank())));
        latest.dedup_by(|one, other| one.of.did == other.of.did);
        Ok(latest)
    }

    /// Installs one, as [`Home::import`] does a bundle.
    pub fn import(
        &self,
        backup: &Backup,
        how: &Import,
        progress: impl FnMut(u64, u64),
    ) -> Result<Imported> {
        let unpack = |staging: &Path| {
            backup::restore(&self.place.target, &backup.listed, &self.key, staging, PARTS, progress)
                .map(|unpacked| (unpacked, false))
                .map_err(of_exports)
        };
        self.home.install(how, unpack, |state| {
            let (said, found) = (&backup.of, Label::of("", state));
            if (&said.did, said.rank()) != (&found.did, found.rank()) {
                let cause = format!("the backup {} is not what its label says", backup.id);
                return Err(Error::new(ErrorKind::Unverified, cause).fix(self.how_to_choose()));
            }
            self.home
                .note_remains(&found.did, |noted| _ = noted.backups.insert(self.place.to_string()))
        })
    }

    fn how_to_choose(&self) -> String {
        format!("see `arc backups {}`, and give `arc import` one with --backup", self.place)
    }
}

impl Backup {
    fn of(listed: Listed) -> Result<Self> {
        let of = serde_json::from_str(&listed.label).map_err(|_| {
            Error::new(ErrorKind::Unverified, format!("the label of {} is malformed", listed.id))
        })?;
        Ok(Self {
            id: listed.id.clone(),
            time: listed.time.into(),
            of,
            bytes: listed.bytes,
            listed,
        })
    }
}

impl Label {
    fn of(name: &str, state: &State) -> Self {
        let (did, epoch) = (state.identity().did.clone(), state.lease().map_or(0, |it| it.epoch));
        let owner_time = state.identity().owner_time;
        Self { name: name.into(), did, owner_time, epoch, entries: state.size() }
    }

    /// A later key outranks any take-over by an earlier one.
    fn rank(&self) -> (Time, u64, u64) {
        (self.owner_time, self.epoch, self.entries)
    }
}

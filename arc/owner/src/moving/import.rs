//! Unpacks a bundle beside the computers, verifies all of it, and only then gives it a name.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use arc_aos::log::{self, Custody, History, Lines};
use arc_aos::secrets::{Secret, Secrets};
use arc_aos::witnesses::{self, Witness};
use arc_aos::{Context, Error, ErrorKind, Result, Store, ambient, files};
use arc_exports::bundle::{self, Key, Unpacked};
use arc_spec::checkpoint::Checkpoint;
use arc_spec::{
    Digest, Entry, Lease, Mounted, Order, SignedOrder, Standing, State, WorldPath, manifest,
};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use zeroize::Zeroizing;

use super::known::Known;
use super::leasing::{Next, lease_in};
use super::{About, CHECKPOINT, DISKS, LOG};
use crate::computer::{quiesce, remove_tree, settings_file};
use crate::faults::of_exports;
use crate::{Computer, Home, Settings, Signer, Source, words};

/// Starts the name of a computer that is being imported.
const DRAFT: &str = ".import-";
/// More leases than a lost home will have signed after a backup.
const LOST_LEASES: u64 = 1000;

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
    /// What the user should know.
    pub notices: Vec<Error>,
}

/// A bundle that has been verified, in a folder that is not yet a computer.
struct Arrival<'a> {
    home: &'a Home,
    draft: &'a Store,
    state: State,
    about: About,
    /// The computers here that have its DID.
    twins: Vec<(Computer, History, Custody)>,
    known: Known,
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
        let draft = Store::new(self.path(), &format!("{DRAFT}{}", ambient::new_id()?));
        let _in_use = self.begin(&draft)?;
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
        let staging = draft.folder().join("parts");
        let install = || {
            files::make_folder(&staging)?;
            let unpacked = bundle::unpack(
                input,
                keys,
                &staging,
                &[(LOG, 1), (CHECKPOINT, 1), (DISKS, 1)],
                progress,
            )
            .map_err(|fault| match (fault, &owners) {
                (arc_exports::Error::NotForTheseKeys, Err(locked)) => locked.clone(),
                (fault, _) => of_exports(fault),
            })?;
            lay_out(&draft, &unpacked)?;
            // One import at a time, or two could each take the next epoch.
            let _alone = self.lock()?;
            let mut arrival = Arrival::verify(self, &draft, unpacked)?;
            let keys = arrival.about.owner.take();
            let adopted = keys
                .map(|keys| self.adopt_owner(&keys, &arrival.state.identity().owner))
                .transpose()?
                .flatten();
            arrival.install(how).inspect_err(|_| drop(adopted.map(fs::remove_dir_all)))
        };
        let imported = install();
        // After an exchange, this is the computer that was replaced.
        remove_tree(&draft.folder()).and(imported)
    }

    /// Makes and locks the folder of `draft`, and deletes what killed imports left decrypted.
    fn begin(&self, draft: &Store) -> Result<File> {
        let (_alone, folder) = (self.lock()?, draft.folder());
        let try_lock = |folder: &Path| {
            File::open(folder).and_then(|file| Ok(file.try_lock().map(|()| file)?))
        };
        let all = fs::read_dir(Store::all(self.path())).into_iter().flatten().flatten();
        let mut drafts = all
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT))
            .map(|entry| entry.path());
        drafts.try_for_each(|stale| try_lock(&stale).map_or(Ok(()), |_| remove_tree(&stale)))?;
        files::make_folder(&folder)?;
        try_lock(&folder).cannot("lock", folder.display())
    }
}

impl<'a> Arrival<'a> {
    fn verify(home: &'a Home, draft: &'a Store, unpacked: Unpacked) -> Result<Self> {
        let unsound = |cause: String| {
            Error::new(ErrorKind::Unverified, format!("the bundle does not hold: {cause}"))
        };
        let history = History::open(draft)
            .map_err(|error| unsound(error.cause.replace(draft.name(), "its computer")))?;
        let state = history.state().clone();
        let checkpoint =
            fs::read_to_string(draft.checkpoint()).cannot("read", "the bundle's checkpoint")?;
        let signed =
            Checkpoint::parse(&checkpoint).and_then(|checkpoint| checkpoint.verify(&state));
        signed
            .and_then(|()| manifest::verify(&unpacked.manifest, &unpacked.signature, &state))
            .map_err(|reason| unsound(reason.to_string()))?;
        let about: About = serde_json::from_value(unpacked.about)
            .map_err(|_| unsound("its manifest is malformed".into()))?;

        let mut known = home.known(&state.identity().did)?;
        let mut twins = Vec::new();
        for computer in home.names()?.iter().filter_map(|name| home.computer(name).ok()) {
            let Some(history) = History::open(computer.store())
                .ok()
                .filter(|own| own.state().identity().did == state.identity().did)
            else {
                continue;
            };
            known.learn(history.state());
            let custody = history.custody()?;
            twins.push((computer, history, custody));
        }
        Ok(Self { home, draft, state, about, twins, known })
    }

    fn install(mut self, how: &Import) -> Result<Imported> {
        let name = words::name(how.name.as_ref().unwrap_or(&self.about.name))?;
        let replaced = self
            .twins
            .iter()
            .find(|(twin, _, custody)| twin.name() == name && *custody != Custody::Held)
            .map(|(twin, ..)| twin.settings().clone());
        let store = Store::new(self.home.path(), &name);
        if !how.take_over {
            self.check_is_latest()?;
        }
        if replaced.is_none() && store.folder().exists() {
            return Err(Error::input(format!("there is already a computer named {name}"))
                .fix("pick another with --name"));
        }
        if self.about.architecture != std::env::consts::ARCH {
            return Err(Error::input(format!(
                "its disk was made on {}, and this host is {}",
                self.about.architecture,
                std::env::consts::ARCH
            ))
            .fix(
                "import it on a host of that kind, or take its files out with age, zstd and tar",
            ));
        }
        if !self.home.owns(&self.state)? {
            files::write(&self.draft.foreign_mark(), b"")?;
        }
        let mut notices = Vec::new();
        let orders = self.lease(how.take_over, &mut notices)?;
        let is_copy = orders.is_empty();
        if !is_copy {
            self.take_lease(orders, how, &mut notices)?;
        } else if how.binds.is_empty() {
            files::write(&self.draft.copy_mark(), b"")?;
        } else {
            return Err(Error::input(
                "this bundle installs as a copy, which has no mounts to bind",
            ));
        }
        self.keep_witnesses()?;
        for (name, secret) in std::mem::take(&mut self.about.secrets) {
            if self.reaches_in(&name, &secret) {
                notices.push(Error::failed(format!("the secret {name} is left out, since its token URL could be a private address here")).fix("set it again"));
            } else {
                Secrets::of(self.draft).set(&name, Secret::checked(secret)?)?;
            }
        }
        // A tool is a host's folder, so only this host's own earlier word brings one back.
        let Settings { tools, folder, .. } = replaced.clone().unwrap_or_default();
        let lost = self.about.settings.tools.iter().filter(|tool| !tools.contains(tool));
        notices.extend(lost.map(|tool| {
            Error::failed(format!("it had the tool {tool}")).fix(format!("arc set {name} --tool …"))
        }));
        files::save(
            &settings_file(self.draft),
            &Settings { tools, folder, imported: true, ..self.about.settings.clone() },
        )?;

        arc_exports::sync_tree(&self.draft.folder()).map_err(of_exports)?;
        let state = History::open(self.draft)?.state().clone();
        let _stopped = replaced.as_ref().map(|_| quiesce(&store)).transpose()?;
        let twin = self
            .twins
            .iter()
            .find(|(twin, ..)| twin.name() == name)
            .map(|(_, history, custody)| (history.state(), *custody));
        let has_more = |(old, custody): &(&State, Custody)| {
            (is_copy && *custody == Custody::Moved) || !self.extends(old.size(), old.head())
        };
        if let Some((old, _)) = twin.filter(has_more) {
            notices.push(self.set_aside(&store, old)?);
        }
        let flags = if store.folder().exists() && twin.is_some() {
            RenameFlags::EXCHANGE
        } else {
            RenameFlags::NOREPLACE
        };
        renameat_with(CWD, self.draft.folder(), CWD, store.folder(), flags)
            .cannot("install", &name)?;
        // The snapshots that stayed behind are good again, now that it is back.
        for kept in ["store", "snapshots.json", "kept"] {
            let _ = fs::rename(self.draft.folder().join(kept), store.folder().join(kept));
        }
        self.home.remember(&name, &state, |known| known.revoked.extend(self.known.revoked))?;
        Ok(Imported { computer: self.home.computer(&name)?, notices })
    }

    /// A witness may be at a private address only if this host's own user has named it.
    fn keep_witnesses(&self) -> Result<()> {
        let twins = self.twins.iter().map(|(twin, ..)| witnesses::list(twin.store()));
        let mut all: Vec<Witness> = twins.flatten().flatten().filter(|own| own.local).collect();
        all.extend(self.about.witnesses.iter().map(|it| Witness { local: false, ..it.clone() }));
        let mut keys = std::collections::HashSet::new();
        all.retain(|witness| keys.insert(witness.key.to_string()));
        all.truncate(witnesses::MAX_WITNESSES);
        witnesses::save(self.draft, all)
    }

    /// Keeps, under another name, a computer that has something which the bundle lacks.
    fn set_aside(&self, store: &Store, old: &State) -> Result<Error> {
        let name = format!("{:.40}-at-{}", store.name(), old.size());
        let place = Store::new(self.home.path(), &name).folder();
        renameat_with(CWD, store.folder(), CWD, place, RenameFlags::NOREPLACE)
            .cannot("set aside", store.name())?;
        Ok(Error::failed(format!("what was here as {} is kept as {name}", store.name()))
            .fix(format!("when you need it no more, `arc rm {name}`")))
    }

    /// Whether renewing `secret` could dial a private address other than its bound mount's own.
    fn reaches_in(&self, name: &str, secret: &Secret) -> bool {
        let mut exempt = self.state.mounts().iter().filter(|mounted| {
            mounted.needs_binding() && mounted.mount.options.secret.as_deref() == Some(name)
        });
        let origin =
            |mounted: &Mounted| Some(format!("{}/", mounted.mount.site()?.url()?.origin()));
        secret.token_url().is_some_and(|url| {
            exempt.any(|mounted| origin(mounted).is_none_or(|origin| !url.starts_with(&origin)))
        })
    }

    /// Whether the bundle's history starts with the `size` entries that end in `head`.
    fn extends(&self, size: u64, head: Digest) -> bool {
        let last = |mut lines: Lines| {
            (0..size).try_fold(Digest::default(), |_, _| lines.next_line().ok()?.map(Digest::of))
        };
        Lines::open(self.draft, 0).ok().and_then(last) == Some(head)
    }

    /// Refuses a history that neither extends the latest one known here, nor has a later take-over.
    fn check_is_latest(&self) -> Result<()> {
        let Known { seen, size, head, .. } = &self.known;
        let key_order = self.state.identity().owner_time.cmp(&self.known.owner_time());
        let supersedes = |lease: &Lease| lease.gap && key_order.then(lease.epoch.cmp(seen)).is_gt();
        if self.extends(*size, *head) || self.state.leases().iter().any(supersedes) {
            return Ok(());
        }
        let cause = match self.state.size() {
            _ if key_order.is_lt() => {
                "the bundle is older than a rotation of its owner's key that this host knows of"
                    .into()
            }
            has if has < *size => format!(
                "the bundle is older than what this host knows: it has {has} entries of {size}"
            ),
            _ => format!(
                "the bundle's history forks from the one that this host knows, at or before entry {}",
                size - 1
            ),
        };
        Err(Error::new(ErrorKind::Unverified, cause)
            .fix("use the latest bundle, or as its owner, --take-over"))
    }

    /// The lease under which this host may run it, and the orders after that. Without one, it
    /// installs as a copy.
    fn lease(&mut self, take_over: bool, notices: &mut Vec<Error>) -> Result<Vec<SignedOrder>> {
        let (state, host) = (&self.state, self.home.host_key()?.did());
        if let Some((twin, ..)) = self.twins.iter().find(|(.., custody)| *custody == Custody::Held)
        {
            let cause = format!("this host holds that computer already, as {}", twin.name());
            return if take_over {
                Err(Error::input(cause).fix("remove that one first"))
            } else {
                Ok(Vec::new())
            };
        }
        let epoch = state.lease().map_or(0, |lease| lease.epoch);
        let given = std::mem::take(&mut self.about.orders);
        if let Some(lease) = lease_in(&given).filter(|_| !take_over) {
            return Ok(if lease.host == host { given } else { Vec::new() });
        }
        let is_free = state.is_sealed() && self.known.epoch <= epoch && self.home.owns(state)?;
        if !take_over && !is_free {
            return Ok(Vec::new());
        }
        let (mandate, last) = (self.home.mandate(state)?, epoch.max(self.known.epoch));
        // A home that was recovered does not know how many leases the lost one went on to sign.
        let is_blind = take_over && self.known.epoch == 0 && !mandate.news.is_empty();
        let epoch = if is_blind { (last / LOST_LEASES + 1) * LOST_LEASES } else { last + 1 };
        let checkpoint = fs::read_to_string(self.draft.checkpoint())
            .cannot("read", "the bundle's checkpoint")?;
        let next = Next { host: &host, epoch, checkpoint, gap: take_over };
        let (orders, notice) = self.home.lease(&History::open(self.draft)?, &mandate, next)?;
        notices.extend(notice);
        Ok(orders)
    }

    /// Starts the epoch, with the owner's revocations and this host's bindings.
    fn take_lease(
        &self,
        orders: Vec<SignedOrder>,
        how: &Import,
        notices: &mut Vec<Error>,
    ) -> Result<()> {
        let unverified = |reason| {
            Error::new(ErrorKind::Unverified, format!("the bundle's lease does not hold: {reason}"))
        };
        log::append(self.draft, |state| {
            let (mut state, now) = (state.clone(), ambient::now());
            let rehearsed = orders.into_iter().map(|order| state.rehearse(order, None, now));
            let mut entries = rehearsed.collect::<Result<Vec<_>, _>>().map_err(unverified)?;
            let is_revoked = |state: &State| {
                let live = state
                    .grants()
                    .into_iter()
                    .filter(|held| state.standing(held, now) != Standing::Revoked);
                live.map(|held| held.id()).find(|id| self.known.revoked.contains(&id.to_string()))
            };
            if is_revoked(&state).is_some() && self.home.owns(&state)? {
                let mut signer = Signer::new(self.home.clone(), self.draft.name(), state.clone())?;
                while let Some(id) = is_revoked(signer.state()) {
                    signer.add(Order::Revoke(id), None)?;
                    notices
                        .push(Error::failed(format!("grant {id} is revoked, as you had ordered")));
                }
                for order in signer.finish().0 {
                    entries.push(state.rehearse(order, None, now).map_err(Error::failed)?);
                }
            }
            entries.extend(self.bindings(&state, how)?);
            Ok(entries)
        })
    }

    /// What the user binds now, and what this host had bound when it last held the computer.
    fn bindings(&self, state: &State, how: &Import) -> Result<Vec<Entry>> {
        let own = self
            .twins
            .iter()
            .filter(|(.., custody)| *custody == Custody::Moved)
            .flat_map(|(_, history, _)| history.state().mounts());
        let same = own.filter(|old| {
            old.needs_binding()
                && state.mount(&old.mount.id).is_some_and(|new| new.mount == old.mount)
        });
        let earlier = same
            .filter_map(|old| Some((&old.mount.path, old.bound.clone()?)))
            .filter(|(path, _)| how.binds.iter().all(|(given, _)| given != *path));
        let given = how.binds.iter().map(|(path, source)| (path, source.text()));
        earlier.chain(given).map(|(path, source)| self.home.binding(state, path, source)).collect()
    }
}

/// Moves the parts to where a computer has them. Nothing else of a bundle is kept.
fn lay_out(draft: &Store, unpacked: &Unpacked) -> Result<()> {
    let (staging, odd) = (draft.folder().join("parts"), |name: &str| {
        Error::new(
            ErrorKind::Unverified,
            format!("the bundle's part {name} is missing or malformed"),
        )
    });
    let place = |name: &str, is_folder: bool, to: &Path| {
        let from = staging.join(name);
        from.symlink_metadata()
            .ok()
            .filter(|found| if is_folder { found.is_dir() } else { found.is_file() })
            .ok_or_else(|| odd(name))?;
        to.parent().map_or(Ok(()), files::make_folder)?;
        fs::rename(&from, to).cannot("move", from.display())
    };
    place(LOG, false, &draft.log())?;
    place(CHECKPOINT, false, &draft.checkpoint())?;
    for part in &unpacked.parts {
        if let Some(session) = part.name.strip_prefix(DISKS) {
            place(
                &part.name,
                true,
                &draft.disk_path(&words::name(session).map_err(|_| odd(&part.name))?),
            )?;
        }
    }
    remove_tree(&staging)
}

//! One computer, as its owner handles it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arc_aos::client::{Connection, Launcher};
use arc_aos::control::{RunStatus, Status};
use arc_aos::keeper::Memory;
use arc_aos::log::{Custody, History};
use arc_aos::{Error, ErrorKind, Result, Store, bell, files};

use crate::doomed::Doomed;
use crate::{Home, Settings, Signer};

/// A computer that exists.
#[derive(Debug, Clone)]
pub struct Computer {
    home: Home,
    store: Store,
    settings: Settings,
}

impl Computer {
    /// Its name.
    pub fn name(&self) -> &str {
        self.store.name()
    }

    /// Where its files are.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Replaces its settings. A sandbox that is up keeps its limits.
    pub fn save(&mut self, settings: Settings) -> Result<()> {
        if let Some(link) = self.home.link() {
            return self.save_there(link, &settings).map(|saved| self.settings = saved);
        }
        files::save(&settings_file(&self.store), &settings)?;
        self.settings = settings;
        bell::ring(&self.store);
        Ok(())
    }

    /// What its keeper is doing, if it has one.
    pub fn status(&self) -> Result<Option<Status>> {
        if let Some(link) = self.home.link() {
            return Ok(self.preface(link)?.status);
        }
        // A keeper that goes between the greeting and the answer is no keeper.
        Ok(Connection::existing(&self.store)?.and_then(|connection| connection.status().ok()))
    }

    /// Its history, once what a dead keeper left open has been closed.
    pub fn history(&self, launcher: Launcher) -> Result<History> {
        let history = History::open(&self.store)?;
        if history.state().loose_ends("").is_empty()
            || self.store.copy_mark().exists()
            || self.store.is_mirror()
            || !matches!(self.store.try_lock(), Ok(Some(_)))
        {
            return Ok(history);
        }
        // With no room to recover in, the history is still good to read as it stands.
        let _ = Connection::open(&self.store, launcher).and_then(Connection::status);
        History::open(&self.store)
    }

    /// Refuses a change that the computer's return from another host would undo.
    pub fn check_not_moved(&self) -> Result<()> {
        if History::open(&self.store).and_then(|history| history.custody()) != Ok(Custody::Moved) {
            return Ok(());
        }
        let cause = format!("{} has moved, and a change here would not reach it", self.name());
        Err(Error::new(ErrorKind::NoAuthority, cause).fix("make it on the host that has it"))
    }

    /// Refuses what only a computer that can run here has a use for.
    pub(crate) fn check_held(&self) -> Result<()> {
        self.check_not_moved()?;
        if History::open(&self.store)?.custody()? == Custody::Held {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::NoAuthority,
            format!("{} is a copy, and never runs", self.name()),
        )
        .fix("fork it, or as its owner, import it with --take-over"))
    }

    /// The runs of its sessions that are hibernated.
    pub fn hibernated_runs(&self, launcher: Launcher) -> Result<Vec<RunStatus>> {
        if let Some(link) = self.home.link() {
            return Ok(self.preface(link)?.hibernated);
        }
        let memory = |session: &String| Memory::of(&self.store, session);
        if self.store.sessions().iter().all(|session| memory(session).stamp().is_none()) {
            return Ok(Vec::new());
        }
        let history = self.history(launcher)?;
        Ok(history.state().asleep().iter().flat_map(|session| memory(session).runs()).collect())
    }

    /// Starts a batch of orders, which no other client can come between.
    pub fn signer(&self, connection: &mut Connection) -> Result<Signer> {
        // A prompt for a passphrase must not hold up another terminal's revocation.
        if self.home.owner_did()?.is_some() && !self.store.foreign_mark().exists() {
            self.home.owner_keys()?;
        }
        connection.take_turn()?;
        Signer::new(self.home.clone(), self.name(), History::open(&self.store)?.state().clone())
    }

    /// Signs the orders that `write` asks for, and has the keeper put them in force.
    pub fn order<T>(
        &self,
        launcher: Launcher,
        write: impl FnOnce(&mut Signer) -> Result<T>,
    ) -> Result<(T, Vec<Error>)> {
        if let Some(link) = self.home.link() {
            return self.order_there(link, write);
        }
        let mut connection = Connection::open(&self.store, launcher)?;
        match self.signer(&mut connection).and_then(|mut signer| {
            let value = write(&mut signer)?;
            connection.unlock(signer.vault_keys()).map(|()| (value, signer.finish()))
        }) {
            Ok((value, (orders, notices))) => connection.obey(&orders).map(|()| (value, notices)),
            Err(error) => {
                connection.close();
                Err(error)
            }
        }
    }

    /// Stops the computer in `store`, and deletes its disks and its history. It may be damaged.
    pub fn remove(store: &Store) -> Result<()> {
        let _lock = quiesce(store)?;
        // A backup may outlive it, and must not undo what was revoked since.
        if let Ok(history) = History::open(store) {
            let home = Home::at(store.home())?;
            // Removing a computer is how to make room, so a full disk does not stop it.
            match home
                .lock()
                .and_then(|_alone| home.remember(store.name(), history.state(), |_| ()))
            {
                Err(error) if error.kind != ErrorKind::Busy => return Err(error),
                _ => {}
            }
        }
        Doomed::set_aside(&store.folder(), &Store::all(store.home()))?.remove()
    }

    /// The home that it is in.
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn open(home: Home, store: Store) -> Result<Self> {
        let path = settings_file(&store);
        let missing = || {
            Error::failed(format!("{} is missing", path.display())).fix("restore it from a backup")
        };
        Ok(Self { home, settings: files::load(&path)?.ok_or_else(missing)?, store })
    }
}

pub(crate) fn settings_file(store: &Store) -> PathBuf {
    store.folder().join("settings.json")
}

/// Ends the keeper, if there is one, and takes its lock so that no other can start.
pub(crate) fn quiesce(store: &Store) -> Result<fs::File> {
    for _ in 0..500 {
        if let Some(lock) = store.try_lock()? {
            return Ok(lock);
        }
        let _ = Connection::existing(store)?.map(Connection::quit);
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(Error::new(ErrorKind::Busy, format!("the keeper of {} does not stop", store.name())))
}

/// Takes the lock of a folder unless another has it, and holds it while the result is open.
pub(crate) fn try_lock(folder: &Path) -> std::io::Result<fs::File> {
    let file = fs::File::open(folder)?;
    file.try_lock()?;
    Ok(file)
}

/// The name and the lock of each folder in `place` that starts with `prefix` and that nobody holds.
pub(crate) fn abandoned(place: &Path, prefix: &str) -> impl Iterator<Item = (String, fs::File)> {
    place.read_dir().into_iter().flatten().flatten().filter_map(move |entry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.starts_with(prefix))?;
        Some((name, try_lock(&entry.path()).ok()?))
    })
}

/// Deletes a folder that an agent may have filled, if it is there.
pub(crate) fn remove_tree(top: &Path) -> Result<()> {
    arc_exports::remove_tree(top).map_err(crate::faults::of_exports)
}

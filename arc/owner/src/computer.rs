//! One computer, as its owner handles it.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arc_aos::client::{Connection, Launcher};
use arc_aos::control::Status;
use arc_aos::log::History;
use arc_aos::{Context, Error, ErrorKind, Result, Store, ambient, files};

use crate::{Home, Settings, Signer};

/// A computer that exists.
#[derive(Debug)]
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
        files::save(&settings_file(&self.store), &settings)?;
        self.settings = settings;
        Ok(())
    }

    /// What its keeper is doing, if it has one.
    pub fn status(&self) -> Result<Option<Status>> {
        // A keeper that goes between the greeting and the answer is no keeper.
        Ok(Connection::existing(&self.store)?.and_then(|connection| connection.status().ok()))
    }

    /// Its history, once what a dead keeper left open has been closed.
    pub fn history(&self, launcher: Launcher) -> Result<History> {
        let history = History::open(&self.store)?;
        if history.state().loose_ends("").is_empty()
            || !matches!(self.store.try_lock(), Ok(Some(_)))
        {
            return Ok(history);
        }
        // With no room to recover in, the history is still good to read as it stands.
        let _ = Connection::open(&self.store, launcher).and_then(Connection::status);
        History::open(&self.store)
    }

    /// Starts a batch of orders, which no other client can come between.
    pub fn signer(&self, connection: &mut Connection) -> Result<Signer> {
        let key = self.home.owner_key()?;
        connection.take_turn()?;
        Signer::new(self.home.clone(), self.name(), History::open(&self.store)?, key)
    }

    /// Signs the orders that `write` asks for, and has the keeper put them in force.
    pub fn order<T>(
        &self,
        launcher: Launcher,
        write: impl FnOnce(&mut Signer) -> Result<T>,
    ) -> Result<(T, Vec<Error>)> {
        let mut connection = Connection::open(&self.store, launcher)?;
        match self
            .signer(&mut connection)
            .and_then(|mut signer| Ok((write(&mut signer)?, signer.finish())))
        {
            Ok((value, (orders, notices))) => connection.obey(&orders).map(|()| (value, notices)),
            Err(error) => {
                connection.close();
                Err(error)
            }
        }
    }

    /// Stops the computer in `store`, and deletes its disks and its history. It may be damaged.
    pub fn remove(store: &Store) -> Result<()> {
        let mut patience = 0..500;
        let _lock = loop {
            if let Some(lock) = store.try_lock()? {
                break lock;
            }
            let busy = || {
                Error::new(ErrorKind::Busy, format!("the keeper of {} does not stop", store.name()))
            };
            patience.next().ok_or_else(busy)?;
            let _ = Connection::existing(store)?.map(Connection::quit);
            std::thread::sleep(Duration::from_millis(10));
        };
        // The name is free at once, and a removal that is cut off leaves no half of a computer.
        let doomed = store.folder().with_file_name(format!(".removed-{}", ambient::new_id()?));
        files::rename(&store.folder(), &doomed).cannot("remove", store.folder().display())?;
        let removed = fs::remove_dir_all(&doomed)
            .or_else(|_| unlock(&doomed).and_then(|()| fs::remove_dir_all(&doomed)));
        removed.cannot("remove all of", doomed.display())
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

/// Makes every folder writable, as those in a Go module cache are not. It follows no link.
fn unlock(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

//! Waits on the bells of every home, and has a task tend each computer that needs one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_aos::{Context, Result, Store, bell, client, files};
use arc_owner::{Home, words};
use futures_util::FutureExt;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use super::tend::tend;
use crate::app::App;
use crate::watcher::readiness;

/// How long keepers that do not answer may hold up the count of what is awake.
const CENSUS: Duration = Duration::from_secs(10);
const ARRIVALS: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVE);

/// All that can say that a computer wants a look.
pub(super) struct Bells {
    inotify: OwnedFd,
    /// The home whose computers each watch names. The folder of owners' homes has none.
    homes: HashMap<i32, PathBuf>,
    /// The folders of computers whose seats have changed.
    stirred: mpsc::UnboundedReceiver<PathBuf>,
}

/// A computer that sleeps with no timer, port or pool has no task, and so costs no memory.
struct Tenders {
    app: App,
    rings: HashMap<PathBuf, Arc<Notify>>,
    tasks: JoinSet<PathBuf>,
}

/// Fires timers, and wakes the sessions for which something waits.
pub(crate) async fn watch(app: App) {
    let Some(bells) = app.scheduler.bells.lock().take() else { return };
    if let Err(error) = attend(app.clone(), bells).await.cannot("watch", "the computers") {
        (app.config.warn)(&error.fix("restart the server"));
    }
}

impl Bells {
    pub(super) fn new(home: &Home, stirred: mpsc::UnboundedReceiver<PathBuf>) -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let inotify = inotify.cannot("watch", home.path().display())?;
        add_watch(&inotify, &home.owners(), ARRIVALS)?;
        Ok(Self { inotify, homes: HashMap::new(), stirred })
    }

    /// Watches `home`, and returns the folders of its computers.
    fn hang_in(&mut self, home: &Home) -> Result<Vec<PathBuf>> {
        let (bell, all) = (bell::folder(home.path()), Store::all(home.path()));
        for (folder, flags) in [(&bell, WatchFlags::CLOSE_WRITE), (&all, ARRIVALS)] {
            self.homes.insert(add_watch(&self.inotify, folder, flags)?, home.path().into());
        }
        Ok(home.names()?.iter().map(|name| all.join(name)).collect())
    }

    /// The same for the homes that are new, or for all.
    fn sweep(&mut self, app: &App, again: bool) -> Vec<PathBuf> {
        let mut homes = app.config.home.homes();
        homes.retain(|home| again || self.homes.values().all(|known| known != home.path()));
        let found = homes.iter().map(|home| self.hang_in(home).inspect_err(app.config.warn));
        found.flatten().flatten().collect()
    }

    /// The computers that have rung since the last call.
    fn rung(&mut self, app: &App) -> Vec<PathBuf> {
        let (mut rung, mut is_new, mut is_lost) = (Vec::new(), false, false);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            // The kernel's queue has run over, or a folder was removed.
            is_lost |= event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::IGNORED);
            let name =
                event.file_name().and_then(|name| OsStr::from_bytes(name.to_bytes()).to_str());
            match (self.homes.get(&event.wd()), name.and_then(|name| words::name(name).ok())) {
                (Some(home), Some(name)) => rung.push(Store::new(home, &name).folder()),
                (home, _) => is_new |= home.is_none(),
            }
        }
        if is_new || is_lost {
            rung.extend(self.sweep(app, is_lost));
        }
        rung
    }
}

impl Tenders {
    /// A new task drops `census` once it has counted what is awake.
    fn ring(&mut self, folder: PathBuf, census: Option<mpsc::Sender<()>>) {
        if let Some(ring) = self.rings.get(&folder) {
            return ring.notify_one();
        }
        let (app, ring) = (self.app.clone(), self.rings.entry(folder.clone()).or_default().clone());
        self.tasks.spawn(async move {
            tend(&app, &folder, &ring, census).await;
            folder
        });
    }

    fn retire(&mut self, folder: PathBuf) {
        let ring = self.rings.remove(&folder);
        if ring.is_some_and(|ring| ring.notified().now_or_never().is_some()) {
            self.ring(folder, None);
        }
    }
}

async fn attend(app: App, mut bells: Bells) -> io::Result<()> {
    let (events, mut deaths) =
        (readiness(bells.inotify.try_clone()?)?, signal(SignalKind::child())?);
    let mut tenders = Tenders { app: app.clone(), rings: HashMap::new(), tasks: JoinSet::new() };
    let (census, mut counted) = mpsc::channel(1);
    for folder in bells.sweep(&app, true) {
        tenders.ring(folder, Some(census.clone()));
    }
    drop(census);
    let room = app.scheduler.room.clone();
    tokio::spawn(
        tokio::time::timeout(CENSUS, async move { counted.recv().await }).map(move |_| room.open()),
    );
    loop {
        tokio::select! {
            ready = events.readable() => {
                ready?.clear_ready();
                bells.rung(&app).into_iter().for_each(|folder| tenders.ring(folder, None));
            }
            Some(folder) = bells.stirred.recv() => tenders.ring(folder, None),
            Some(ended) = tenders.tasks.join_next() => tenders.retire(ended?),
            _ = deaths.recv() => client::reap(),
        }
    }
}

fn add_watch(inotify: &OwnedFd, folder: &Path, flags: WatchFlags) -> Result<i32> {
    files::make_folder(folder)?;
    inotify::add_watch(inotify, folder, flags).cannot("watch", folder.display())
}

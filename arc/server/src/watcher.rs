//! Tells when a file changes. All share one inotify instance, since a user gets few of those.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use arc_aos::{Context, Result};
use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

const CHANGES: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);

pub(crate) struct Watcher {
    inotify: OwnedFd,
    /// For each folder, the names in it that somebody waits on.
    folders: Mutex<HashMap<i32, HashMap<OsString, watch::Sender<()>>>>,
}

pub(crate) struct Watch {
    watcher: Arc<Watcher>,
    folder: i32,
    name: OsString,
    changes: watch::Receiver<()>,
}

impl Watcher {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        Ok(Arc::new(Self { inotify: inotify.cannot("watch", "files")?, folders: Mutex::default() }))
    }

    /// Watches `path` from now on. Only its folder must exist.
    pub(crate) fn watch(self: &Arc<Self>, path: &Path) -> Result<Watch> {
        let mut folders = self.folders.lock();
        let folder = inotify::add_watch(&self.inotify, path.parent().unwrap_or(path), CHANGES)
            .cannot("watch", path.display())?;
        let name = path.file_name().unwrap_or_default().to_owned();
        let changes =
            folders.entry(folder).or_default().entry(name.clone()).or_default().subscribe();
        Ok(Watch { watcher: self.clone(), folder, name, changes })
    }

    /// Passes on what the kernel says. It returns only if it fails.
    pub(crate) async fn run(&self) -> io::Result<()> {
        let ready = readiness(self.inotify.try_clone()?)?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        loop {
            ready.readable().await?.clear_ready();
            let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
            while let Ok(event) = events.next() {
                let folders = self.folders.lock();
                let tell = |waiting: &watch::Sender<()>| waiting.send_replace(());
                match (folders.get(&event.wd()), event.file_name()) {
                    _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                        folders.values().flat_map(HashMap::values).for_each(tell);
                    }
                    (Some(names), Some(name)) => {
                        names.get(OsStr::from_bytes(name.to_bytes())).into_iter().for_each(tell);
                    }
                    (Some(names), None) => names.values().for_each(tell),
                    (None, _) => {}
                }
            }
        }
    }
}

impl Watch {
    /// Waits until it may have been written, replaced or removed since the last call.
    pub(crate) async fn changed(&mut self) {
        // The sender stays for as long as any watch on its name does.
        let _ = self.changes.changed().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut folders = self.watcher.folders.lock();
        let Some(names) = folders.get_mut(&self.folder) else { return };
        // The receiver goes while the lock is held, so that the last to go is sure to know it.
        self.changes = watch::channel(()).1;
        if names.get(&self.name).is_some_and(watch::Sender::is_closed) {
            names.remove(&self.name);
        }
        if names.is_empty() {
            folders.remove(&self.folder);
            let _ = inotify::remove_watch(&self.watcher.inotify, self.folder);
        }
    }
}

/// Tells when `file` can be read.
#[expect(deprecated, reason = "it is unsound only for a descriptor that can be closed under it")]
pub(crate) fn readiness(file: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    AsyncFd::with_interest(file, Interest::READABLE)
}

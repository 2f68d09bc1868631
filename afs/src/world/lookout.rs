//! Hears from inotify which names in a shortcut's folders have changed, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::{NodeId, World};
use crate::provider::Object;

const NAMING: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);
/// A write through a mapping is told only by the last close.
const EVENTS: WatchFlags = NAMING
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR);

/// The pause between two hearings grows while events keep coming, as the sandbox's own writes make
/// them do, so that many are heard at once.
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(32);
/// How many events are heard at once.
const MAX_EVENTS: usize = 1 << 15;

/// The user's watches are their editor's too, so one shortcut takes at most a quarter.
static MAX_WATCHES: LazyLock<usize> = LazyLock::new(|| {
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
    limit.ok().and_then(|limit| limit.trim().parse().ok()).unwrap_or(8192_usize).min(1 << 18) / 4
});

pub(super) struct Lookout {
    inotify: OwnedFd,
    bell: OwnedFd,
    /// The folder of each watch, and how many hold it.
    watches: Mutex<HashMap<i32, (NodeId, usize)>>,
    /// What the world itself has to add.
    doubts: Mutex<Tidings>,
    /// Held from the reading of events until the kernel has been told.
    hearing: Mutex<()>,
    /// Set once a folder could not be watched. The watches that there are go on.
    is_blind: AtomicBool,
    is_dismissed: AtomicBool,
}

/// Ends its watch when it is dropped.
pub(super) struct Watch(Weak<Lookout>, i32);

/// What may have changed.
#[derive(Default)]
pub(super) struct Tidings {
    pub(super) folders: BTreeMap<NodeId, Stir>,
    /// Files whose pages are wrong.
    pub(super) spoiled: BTreeSet<NodeId>,
    /// Names that have moved to where nothing watches.
    pub(super) strayed: BTreeSet<(NodeId, Vec<u8>)>,
    /// A folder was moved, and all beneath it.
    pub(super) has_moved_folder: bool,
    /// Events were lost.
    pub(super) anything: bool,
    /// The world remembers too many nodes.
    pub(super) is_crowded: bool,
}

/// What may have changed in one folder.
#[derive(Default)]
pub(super) struct Stir {
    /// Its listing or its own attributes.
    pub(super) itself: bool,
    pub(super) names: BTreeSet<Vec<u8>>,
    /// Those of them that were moved away.
    pub(super) moved: BTreeSet<Vec<u8>>,
    /// It is gone, and its watch with it.
    pub(super) is_gone: bool,
}

impl Lookout {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            watches: Mutex::default(),
            doubts: Mutex::default(),
            hearing: Mutex::default(),
            is_blind: AtomicBool::new(false),
            is_dismissed: AtomicBool::new(false),
        })
    }

    /// Starts the thread, which sleeps until there is something to hear.
    pub(super) fn post(self: Arc<Self>, world: Weak<World>) -> io::Result<()> {
        let thread = std::thread::Builder::new().name("world-lookout".into());
        thread.spawn(move || self.stand(&world)).map(drop)
    }

    pub(super) fn dismiss(&self) {
        self.is_dismissed.store(true, Ordering::SeqCst);
        self.ring();
    }

    pub(super) fn is_blind(&self) -> bool {
        self.is_blind.load(Ordering::SeqCst)
    }

    pub(super) fn watch(self: &Arc<Self>, id: NodeId, folder: &dyn Object) -> Option<Watch> {
        let mut watches = self.watches.lock();
        let has_room = !self.is_blind() && watches.len() < *MAX_WATCHES;
        let Some(Ok(added)) = has_room.then(|| folder.watch(self.inotify.as_fd(), EVENTS)) else {
            self.is_blind.store(true, Ordering::SeqCst);
            return None;
        };
        let (node, holders) = watches.entry(added?).or_insert((id, 0));
        (*node, *holders) = (id, *holders + 1);
        Some(Watch(Arc::downgrade(self), added?))
    }

    /// Has the thread see to something, since a request's handler may not wait for the kernel.
    pub(super) fn doubt(&self, note: impl FnOnce(&mut Tidings)) {
        note(&mut self.doubts.lock());
        self.ring();
    }

    /// Whether nothing is waiting to be heard, or being acted on.
    pub(super) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0) && !self.hearing.is_locked()
    }

    /// All that has happened since the last call, and the sole right to act on it.
    pub(super) fn hear(&self) -> (Tidings, MutexGuard<'_, ()>) {
        let alone = self.hearing.lock();
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        let mut tidings = std::mem::take(&mut *self.doubts.lock());
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        for count in 0.. {
            if count >= MAX_EVENTS && events.is_buffer_empty() {
                break;
            }
            let Ok(event) = events.next() else { break };
            tidings.anything |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let Some((folder, _)) = self.watches.lock().get(&event.wd()).copied() else { continue };
            let (stir, name) = (tidings.folders.entry(folder).or_default(), event.file_name());
            stir.itself |= name.is_none() || event.events().bits() & NAMING.bits() != 0;
            stir.is_gone |= event.events().contains(ReadFlags::IGNORED);
            let name = name.map(|name| name.to_bytes().to_vec());
            if event.events().contains(ReadFlags::MOVED_FROM) {
                stir.moved.extend(name.clone());
                tidings.has_moved_folder |= event.events().contains(ReadFlags::ISDIR);
            }
            stir.names.extend(name);
        }
        (tidings, alone)
    }

    fn stand(&self, world: &Weak<World>) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let (began, sources) = (Instant::now(), [&self.inotify, &self.bell]);
            let _ = poll(&mut sources.map(|source| PollFd::new(source, PollFlags::IN)), None);
            let is_busy = began.elapsed() < SHORTEST_PAUSE;
            pause = if is_busy { LONGEST_PAUSE.min(pause * 2) } else { SHORTEST_PAUSE };
            world.upgrade().into_iter().for_each(|world| world.hear_tidings());
            if self.is_dismissed.load(Ordering::SeqCst) {
                return;
            }
            std::thread::sleep(pause);
        }
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(lookout) = self.0.upgrade() else { return };
        let mut watches = lookout.watches.lock();
        if let Some((_, holders)) = watches.get_mut(&self.1) {
            *holders -= 1;
            if *holders == 0 {
                watches.remove(&self.1);
                // It fails if the folder is gone, and the watch with it.
                let _ = inotify::remove_watch(&lookout.inotify, self.1);
            }
        }
    }
}

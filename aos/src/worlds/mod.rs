//! The worlds that a keeper serves, kept in step with the mounts and grants in its log.

mod about;
mod glance;
mod history;
mod layers;
mod shortcuts;
mod shown;
mod tools;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

use arc_afs::layers::Archive;
use arc_afs::{Document, Folder, World};
use arc_spec::{GrantId, Held, Mount, Mounted, Reach, SourceKind, Text, WorldPath};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

pub use self::about::{describe_cost, describe_grant, kind as budget_kind};
pub use self::glance::Glance;
pub use self::layers::{NO_RUN, Staged};
pub use self::shown::Shown;
pub(crate) use self::tools::{CallError, MAX_TOOL_BYTES};
use crate::backend::Coverer;
use crate::control::Uplink;
use crate::keeper::child::Children;
use crate::monitor::{Door, Monitor};
use crate::outside::{Border, Network};
use crate::sources::{self, Opening, Source};
use crate::vault::Keyring;
use crate::{Context, Error, Result, Store};

/// Where a world describes itself.
const DOCUMENTS: [&str; 5] =
    ["/README.md", "/.self/did", "/.self/errors", "/.self/grants.json", "/.self/history.jsonl"];

pub(crate) struct Worlds {
    pub keyring: Arc<Keyring>,
    store: Store,
    monitor: Arc<Monitor>,
    network: Arc<Network>,
    archive: Arc<Archive>,
    views: Mutex<Vec<Weak<View>>>,
}

/// One world: that of a sandbox, or of a mount on the host.
pub(crate) struct View {
    pub world: Arc<World>,
    pub door: Arc<Door>,
    pub border: Arc<Border>,
    pub postscript: about::Postscript,
    /// Where its sources start sandboxes. It is set before any is attached, or never.
    pub children: OnceLock<Arc<Children>>,
    /// Whether it has ever shown a vault.
    pub has_had_vault: AtomicBool,
    keyring: Arc<Keyring>,
    store: Store,
    archive: Arc<Archive>,
    runtime: Handle,
    /// What mounts its shortcuts, and for which user.
    coverer: OnceLock<(Coverer, u32)>,
    /// The grants that could be used at the last refresh. It is held while mounts are attached and
    /// detached, which may wait for a slow source.
    refreshing: Mutex<Vec<GrantId>>,
    attached: Mutex<BTreeMap<WorldPath, Attached>>,
}

/// What is at one path of a world.
struct Attached {
    mount: Mount,
    bound: Text,
    /// Which of the host's folders that was.
    folder: Option<FolderId>,
    source: Option<Arc<dyn Source>>,
    /// For calls to its tools.
    turns: Arc<Semaphore>,
}

/// A device and an inode.
type FolderId = (u64, u64);

/// Checks that the canonical path `source` can be mounted by a computer of `home`.
pub fn check_source(source: &Path, home: &Path) -> Result<()> {
    open_source(source, home).map(drop)
}

impl Worlds {
    pub(crate) fn new(store: Store, monitor: Arc<Monitor>, network: Arc<Network>) -> Self {
        Self {
            keyring: Arc::default(),
            archive: Arc::new(store.archive()),
            store,
            monitor,
            network,
            views: Mutex::default(),
        }
    }

    /// A world of `session`, with nothing attached until it is [refreshed](View::refresh).
    pub(crate) fn open(
        &self,
        session: &str,
        via: Option<&'static str>,
        uplink: Uplink,
    ) -> Arc<View> {
        self.behind(Arc::new(Door::new(self.monitor.clone(), session, via)), uplink)
    }

    /// The same for whoever is behind `door`.
    pub(crate) fn behind(&self, door: Arc<Door>, uplink: Uplink) -> Arc<View> {
        let world = World::new(door.clone());
        door.world.get_or_init(|| Arc::downgrade(&world));
        let history = history::History::new(self.store.clone(), door.clone());
        let postscript = about::Postscript::default();
        let documents: [Arc<dyn Document>; DOCUMENTS.len()] = [
            about::guide(&door, &postscript),
            about::document(&door, about::did),
            about::errors(&world),
            about::document(&door, about::grants),
            Arc::new(history),
        ];
        for (path, document) in DOCUMENTS.into_iter().zip(documents) {
            arc_afs::Path::new(path.as_bytes())
                .into_iter()
                .for_each(|path| world.describe(path, document.clone()));
        }
        let view = Arc::new(View {
            world,
            border: Arc::new(Border::new(self.network.clone(), door.clone(), uplink)),
            door,
            postscript,
            store: self.store.clone(),
            children: OnceLock::new(),
            has_had_vault: false.into(),
            keyring: self.keyring.clone(),
            archive: self.archive.clone(),
            runtime: Handle::current(),
            coverer: OnceLock::new(),
            refreshing: Mutex::default(),
            attached: Mutex::default(),
        });
        let mut views = self.views.lock();
        views.retain(|view| view.strong_count() > 0);
        views.push(Arc::downgrade(&view));
        view
    }

    /// Brings every world in line with the grants as they are now. When it returns, nothing that
    /// has ended is still served. It blocks.
    pub(crate) fn refresh(&self) {
        let views: Vec<Arc<View>> = self.views.lock().iter().filter_map(Weak::upgrade).collect();
        for view in views {
            view.refresh();
            view.world.narrowed();
        }
    }
}

impl View {
    /// Attaches and detaches, and says which sources cannot be opened. Those stay absent.
    pub(crate) fn refresh(&self) -> Vec<Error> {
        let mut usable = self.refreshing.lock();
        let before = std::mem::replace(
            &mut *usable,
            self.door.read(|state, subject| state.usable(subject).map(Held::id).collect()),
        );
        let mut wanted: BTreeMap<WorldPath, (Mount, Text)> = self.door.read(|state, subject| {
            let has_files =
                |mount: &Mount| !mount.is_site() || sources::http::base(mount).is_some();
            let mounts = state
                .mounts()
                .iter()
                .filter(|mounted| mounted.is_in(subject.session) && has_files(&mounted.mount));
            // A sub-agent is given nothing after its start, so it needs only what it holds.
            let is_held = |mounted: &&Mounted| {
                !self.door.is_sub_agent()
                    || state.usable(subject).any(|held| held.terms().mount == mounted.mount.id)
            };
            let with_source = mounts.filter(is_held).filter_map(|mounted| {
                Some((mounted.mount.path.clone(), (mounted.mount.clone(), mounted.bound.clone()?)))
            });
            with_source.collect()
        });
        let locked: Vec<_> = wanted.iter().filter(|(_, it)| self.is_locked(&it.0)).collect();
        let locked: Vec<_> = locked.into_iter().map(|(path, _)| path.clone()).collect();
        let is_stale = |path: &WorldPath, old: &mut Attached| {
            let is_same = |(mount, bound): &(Mount, Text)| {
                (&mount.options, bound, folder_id(bound))
                    == (&old.mount.options, &old.bound, old.folder)
            };
            !wanted.get(path).is_some_and(is_same) || locked.contains(path)
        };
        let stale: Vec<_> = self.attached.lock().extract_if(.., is_stale).collect();
        for (path, _) in stale {
            in_world(&path).iter().for_each(|path| self.world.detach(path));
        }
        wanted.retain(|path, _| !self.attached.lock().contains_key(path));
        let attach = |(path, (mount, bound))| {
            let error = self.attach(mount, bound).err()?;
            let cause = format!("{path} is left out of the world: {}", error.cause);
            Some(Error { cause, ..error })
        };
        let missing = wanted.into_iter().filter_map(attach).collect();
        if usable.iter().any(|grant| !before.contains(grant)) {
            self.world.widened();
        }
        self.world.catch_up();
        self.take_shortcuts();
        missing
    }

    fn attach(&self, mount: Mount, bound: Text) -> Result<()> {
        let Some(place) = in_world(&mount.path) else { return Ok(()) };
        let (files, source) = if mount.kind() == SourceKind::Host {
            (self.open_folder(&mount, &bound)?, None)
        } else {
            let source = sources::open(Opening {
                mount: mount.clone(),
                bound: bound.clone(),
                store: self.store.clone(),
                door: self.door.clone(),
                border: self.border.clone(),
                children: self.children.get().cloned(),
                keyring: self.keyring.clone(),
                runtime: self.runtime.clone(),
            })?;
            self.has_had_vault.fetch_or(mount.kind() == SourceKind::Vault, SeqCst);
            let files = source.files();
            files.as_shelf().into_iter().for_each(|shelf| self.door.guard(&mount, shelf));
            (files, Some(source))
        };
        self.world.attach(place, files);
        let (path, folder) = (mount.path.clone(), folder_id(&bound));
        let turns = Arc::new(Semaphore::new(tools::MAX_TURNS));
        self.attached.lock().insert(path, Attached { mount, bound, folder, source, turns });
        Ok(())
    }

    fn is_locked(&self, mount: &Mount) -> bool {
        mount.kind() == SourceKind::Vault
            && self.door.read(|state, _| {
                state.vault(mount.source.as_str()).is_ok_and(|it| self.keyring.key_of(it).is_none())
            })
    }

    /// The source that has `path`, and its own name for that.
    fn source_of(&self, path: &WorldPath) -> Option<(Arc<dyn Source>, arc_afs::Path)> {
        let attached = self.attached.lock();
        let (top, attached) = attached.iter().find(|(top, _)| path.is_within(top))?;
        let beneath = arc_afs::Path::new(&path.to_bytes().split_off(top.to_bytes().len()))?;
        Some((attached.source.clone()?, beneath))
    }

    /// Where the host's `folder` is in this world, if it can be read there.
    pub(crate) fn locate(&self, folder: &Path) -> Option<WorldPath> {
        let attached = self.attached.lock();
        let places = attached.iter().filter_map(|(path, Attached { bound: source, mount, .. })| {
            let beneath = folder.strip_prefix(host_path(source)).ok()?;
            let place: PathBuf =
                Path::new(&OsString::from_vec(path.to_bytes())).iter().chain(beneath).collect();
            let place = WorldPath::from_bytes(&place.into_os_string().into_vec()).ok()?;
            let reach = self.door.read(|state, subject| state.reach(subject, &place, true));
            (reach >= Reach::Read)
                .then(|| ((reach, mount.options.review, source.as_str().len()), place))
        });
        let is_hidden =
            folder.starts_with(self.store.home()) && !is_carried(folder, self.store.home());
        places.max().map(|(_, place)| place).filter(|_| !is_hidden)
    }
}

fn in_world(path: &WorldPath) -> Option<arc_afs::Path> {
    arc_afs::Path::new(&path.to_bytes())
}

fn open_source(source: &Path, home: &Path) -> Result<Folder> {
    // Opening follows no link and no `..`, so nothing else of the home is beneath a carried source.
    let private = if is_carried(source, home) { Vec::new() } else { vec![home.into()] };
    Folder::open(source, &private).cannot("mount", source.display()).map_err(Error::of_input)
}

/// Whether `path` is in a mount that came in a bundle, as opposed to the folders that hold those.
fn is_carried(path: &Path, home: &Path) -> bool {
    path.strip_prefix(Store::carried(home)).is_ok_and(|beneath| beneath.iter().count() >= 2)
}

/// Tells a folder from another that the host has put in its place.
fn folder_id(source: &Text) -> Option<FolderId> {
    Some(host_path(source))
        .filter(|path| path.is_absolute())?
        .symlink_metadata()
        .ok()
        .filter(|found| found.is_dir())
        .map(|found| (found.dev(), found.ino()))
}

fn host_path(source: &Text) -> PathBuf {
    OsString::from_vec(source.to_bytes()).into()
}

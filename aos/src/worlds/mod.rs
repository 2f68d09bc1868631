//! The worlds that a keeper serves, kept in step with the mounts and grants in its log.

mod about;
mod history;
mod shown;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use arc_afs::{Document, Folder, World};
use arc_spec::{Reach, Text, WorldPath};
use parking_lot::Mutex;

pub use self::about::{describe_cost, describe_grant, kind as budget_kind};
pub use self::shown::Shown;
use crate::monitor::{Door, Monitor};
use crate::{Context, Error, Result, Store};

pub(crate) struct Worlds {
    store: Store,
    monitor: Arc<Monitor>,
    views: Mutex<Vec<Weak<View>>>,
}

/// One world: that of a sandbox, or of a mount on the host.
pub(crate) struct View {
    pub world: Arc<World>,
    pub door: Arc<Door>,
    home: PathBuf,
    /// The source that is attached at each path, and which folder that was.
    attached: Mutex<BTreeMap<WorldPath, (Text, Option<FolderId>)>>,
}

/// A device and an inode.
type FolderId = (u64, u64);

/// Checks that the canonical path `source` can be mounted by a computer of `home`.
pub fn check_source(source: &Path, home: &Path) -> Result<()> {
    open_source(source, home).map(drop)
}

impl Worlds {
    pub(crate) fn new(store: Store, monitor: Arc<Monitor>) -> Self {
        Self { store, monitor, views: Mutex::default() }
    }

    /// A world of `session`, with nothing attached until it is [refreshed](View::refresh).
    pub(crate) fn open(&self, session: &str, via: Option<&'static str>) -> Arc<View> {
        let door = Arc::new(Door::new(self.monitor.clone(), session, via));
        let world = World::new(door.clone());
        let history = history::History::new(self.store.clone(), door.clone());
        let documents: [(&str, Arc<dyn Document>); 4] = [
            ("/README.md", about::document(&door, about::readme)),
            ("/.self/did", about::document(&door, about::did)),
            ("/.self/grants.json", about::document(&door, about::grants)),
            ("/.self/history.jsonl", Arc::new(history)),
        ];
        for (path, document) in documents {
            arc_afs::Path::new(path.as_bytes())
                .into_iter()
                .for_each(|path| world.describe(path, document.clone()));
        }
        let view = Arc::new(View {
            world,
            door,
            home: self.store.home().into(),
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
        let mut attached = self.attached.lock();
        let wanted: BTreeMap<WorldPath, Text> = self.door.read(|state, subject| {
            let mounts = state
                .mounts()
                .iter()
                .filter(|mounted| mounted.is_in(subject.session) && !mounted.mount.is_site());
            mounts
                .filter_map(|mounted| Some((mounted.mount.path.clone(), mounted.bound.clone()?)))
                .collect()
        });
        let in_world = |path: &WorldPath| arc_afs::Path::new(&path.to_bytes());
        for (path, _) in attached.extract_if(.., |path, (source, folder)| {
            wanted.get(path) != Some(source) || folder_id(source) != *folder
        }) {
            in_world(&path).iter().for_each(|path| self.world.detach(path));
        }
        let mut missing = Vec::new();
        for (path, source) in wanted {
            let Some(place) = in_world(&path).filter(|_| !attached.contains_key(&path)) else {
                continue;
            };
            match open_source(&host_path(&source), &self.home) {
                Ok(folder) => {
                    self.world.attach(place, Arc::new(folder));
                    attached.insert(path, (source.clone(), folder_id(&source)));
                }
                Err(error) => {
                    missing.push(Error::failed(format!("{path} is left out of the world: {error}")))
                }
            }
        }
        self.world.widened();
        missing
    }

    /// Where the host's `folder` is in this world, if it can be read there.
    pub(crate) fn locate(&self, folder: &Path) -> Option<WorldPath> {
        let attached = self.attached.lock();
        let places = attached.iter().filter_map(|(path, (source, _))| {
            let beneath = folder.strip_prefix(host_path(source)).ok()?;
            let place: PathBuf =
                Path::new(&OsString::from_vec(path.to_bytes())).iter().chain(beneath).collect();
            let place = WorldPath::from_bytes(&place.into_os_string().into_vec()).ok()?;
            let reach = self.door.read(|state, subject| state.reach(subject, &place, true));
            (reach >= Reach::Read).then(|| ((reach, source.as_str().len()), place))
        });
        let is_hidden = folder.starts_with(&self.home) && !is_carried(folder, &self.home);
        places.max().map(|(_, place)| place).filter(|_| !is_hidden)
    }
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
    host_path(source)
        .symlink_metadata()
        .ok()
        .filter(|found| found.is_dir())
        .map(|found| (found.dev(), found.ino()))
}

fn host_path(source: &Text) -> PathBuf {
    OsString::from_vec(source.to_bytes()).into()
}

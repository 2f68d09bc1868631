//! The names in a world, for its owner. They come through the projection that a sandbox has, but
//! with no keeper: nothing is recorded, charged or marked, since the agent learns nothing.

use std::sync::Arc;

use arc_afs::layers::Filter;
use arc_afs::{
    Change, Gate, Kind, Path, Provider, Reach, Reading, Refusal, Settlement, Ticket, World,
};
use arc_spec::{Mount, SourceKind, State, Subject, Text, Time, WorldPath};
use serde::Serialize;

use super::{DOCUMENTS, about, in_world};
use crate::monitor::reach_in_world;
use crate::visit::{self, Name};
use crate::{Error, Result, Store, Volume, ambient, sources};

/// One page of one folder.
#[derive(Debug, Default, Serialize)]
pub struct Glance {
    /// Its names.
    pub names: Vec<Name>,
    /// The cursor of the next page. It is a string, since not every reader of JSON has 64 bits.
    pub next: Option<String>,
    /// Whether the agent may write in it.
    pub writable: bool,
    /// Whether it is in a source that only a keeper opens, so that its names are not given.
    pub unopened: bool,
    /// At the top, the text of `/README.md`.
    pub readme: Option<String>,
}

/// Shows what the agent's grants show, and lets nothing be read but folders and links.
struct Onlooker {
    state: State,
    session: String,
    time: Time,
}

impl Glance {
    /// The folder `path` in the world of `session`, beyond the cursor `after`.
    pub fn of(
        store: &Store,
        state: State,
        session: &str,
        path: &WorldPath,
        after: u64,
    ) -> Result<Self> {
        let time = state.clock(ambient::now());
        let onlooker = Arc::new(Onlooker { state, session: session.into(), time });
        let (world, mut beneath) = (World::new(onlooker.clone()), Vec::new());
        for place in DOCUMENTS.iter().filter_map(|place| Path::new(place.as_bytes())) {
            world.describe(place, Arc::new(about::Rendered(Box::new(String::new))));
        }
        for (mount, bound) in onlooker.granted().filter(|(mount, _)| mount.path.overlaps(path)) {
            let is_inside = path.is_within(&mount.path);
            match (onlooker.open(store, mount, bound), in_world(&mount.path)) {
                (Ok(Some(files)), Some(place)) => world.attach(place, files),
                (Ok(None), _) if is_inside => {
                    return Ok(Self { unopened: true, ..Self::default() });
                }
                (Ok(None), _) => beneath.extend(mount.path.relative_to(path)),
                (Err(error), _) if is_inside => return Err(error.of_input()),
                // A sandbox's world leaves it out too.
                _ => {}
            }
        }
        let place = in_world(path).ok_or_else(|| Error::input("the path is too long"))?;
        let listed = visit::list(&world, &place, after);
        world.close();
        let (mut names, next) = match listed {
            Err(_) if !beneath.is_empty() => Default::default(),
            listed => listed
                .map_err(|error| Error::input(format!("{path}: {}", visit::reason(&error))))?,
        };
        for name in beneath.iter().filter_map(|rest| rest.split('/').next()?.parse::<Text>().ok()) {
            if after == 0 && names.iter().all(|listed| listed.name != name) {
                names.push(Name { name, kind: "folder".into(), size: 0 });
            }
        }
        names.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self {
            names,
            next: next.map(|cursor| cursor.to_string()),
            writable: onlooker.reach(&place, true) == Reach::Write,
            unopened: false,
            readme: path.is_root().then(|| about::readme(&onlooker.state, onlooker.subject())),
        })
    }
}

impl Onlooker {
    fn subject(&self) -> Subject<'_> {
        Subject { actor: &self.state.identity().did, session: &self.session, time: self.time }
    }

    /// The mounts that have files, and of which the agent holds some.
    fn granted(&self) -> impl Iterator<Item = (&Mount, &Text)> {
        let is_held = |mount: &Mount| {
            (!mount.is_site() || sources::http::base(mount).is_some())
                && self.state.usable(self.subject()).any(|held| held.terms().mount == mount.id)
        };
        let mounts = self.state.mounts().iter().filter(move |mounted| is_held(&mounted.mount));
        mounts.filter_map(|mounted| Some((&mounted.mount, mounted.bound.as_ref()?)))
    }

    /// Any other source would dial or start something, which must be recorded.
    fn open(
        self: &Arc<Self>,
        store: &Store,
        mount: &Mount,
        bound: &Text,
    ) -> Result<Option<Arc<dyn Provider>>> {
        let (onlooker, top) = (self.clone(), mount.path.to_bytes());
        let shows: Filter = Arc::new(move |path, is_folder| {
            let whole = Path::new(&[&top, path.as_bytes()].concat());
            whole.is_some_and(|whole| onlooker.reach(&whole, is_folder) >= Reach::Read)
        });
        match mount.kind() {
            SourceKind::Host => store
                .layered(&self.session, (mount, bound), shows, |host, _| Ok(Arc::new(host)))
                .map(Some),
            SourceKind::Volume => {
                Ok(Some(Arc::new(Volume::of(bound.as_str())?.open(store.home())?)))
            }
            _ => Ok(None),
        }
    }
}

impl Gate for Onlooker {
    fn reach(&self, path: &Path, is_folder: bool) -> Reach {
        let Ok(path) = WorldPath::from_bytes(path.as_bytes()) else { return Reach::None };
        reach_in_world(self.state.reach(self.subject(), &path, is_folder))
    }

    fn missed(&self, _: &Path, _: bool) {}

    fn read(&self, reading: &Reading<'_>) -> Result<(), Refusal> {
        if reading.kind == Kind::File { Err(Refusal::Unrecorded) } else { Ok(()) }
    }

    fn begin(&self, _: &Change<'_>) -> Result<Ticket, Refusal> {
        Err(Refusal::ReadOnly)
    }

    fn extend(&self, _: &Ticket, _: u64) -> bool {
        false
    }

    fn settle(&self, _: Ticket, _: Settlement) {}
}

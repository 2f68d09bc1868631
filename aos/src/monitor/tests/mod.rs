//! The monitor by itself, on a real log. The mounts' sources are never opened.

mod calls;
mod descent;
mod files;
mod node;
mod requests;
mod upkeep;

use std::sync::Arc;

use arc_afs::{Act, Change, Gate, Kind, Path, Reading, Refusal, Settlement, Ticket};
use arc_spec::identity::{self, Birth};
use arc_spec::{
    Allow, Budget, Entry, Grant, GrantId, Hide, Meter, Mount, Options, Order, SecretKey, Terms,
    Text, WorldPath,
};
use tempfile::TempDir;

use super::{Door, Monitor};
use crate::{Store, ambient, log};

const SESSION: &str = "main";
const ALL: Allow = Allow { write: true, exec: true };

/// A computer `c`, with the door of its sandbox.
struct Rig {
    _home: TempDir,
    store: Store,
    monitor: Arc<Monitor>,
    door: Arc<Door>,
}

impl Rig {
    fn new() -> Self {
        Self::open(born())
    }

    fn open(home: TempDir) -> Self {
        let store = Store::new(home.path(), "c");
        let monitor = Monitor::open(&store).unwrap();
        let door = Arc::new(Door::new(monitor.clone(), SESSION, None));
        Self { _home: home, store, monitor, door }
    }

    /// The door of another way in.
    fn beside(&self, session: &str, via: Option<&'static str>) -> Door {
        Door::new(self.monitor.clone(), session, via)
    }

    fn order(&self, order: Order, session: Option<&str>) {
        let sign = |state: &arc_spec::State| {
            order.sign(&state.identity().did, state.next_serial(), &owner_key()).unwrap()
        };
        self.monitor.obey(vec![self.monitor.read(sign)], session).unwrap();
    }

    /// Mounts `source` at `/NAME`, with the ID `NAME`.
    fn mount(&self, name: &str, source: &str, options: Options) -> Mount {
        let mount = mount(name, source, options);
        self.order(Order::Mount(mount.clone()), None);
        mount
    }

    fn grant(&self, terms: &Terms) -> GrantId {
        let identity = self.monitor.read(|state| state.identity().clone());
        let (owner, nonce) = (&identity.owner, ambient::random().unwrap());
        let grant = Grant::issue(terms, owner, owner, &identity.did, &owner_key(), nonce).unwrap();
        self.order(Order::Grant(grant.clone()), None);
        grant.id()
    }

    /// Mounts `source` at the path of `terms`, and grants them.
    fn give(&self, source: &str, terms: Terms) -> GrantId {
        self.give_with(source, terms, Options::default())
    }

    fn give_with(&self, source: &str, terms: Terms, options: Options) -> GrantId {
        self.mount(&terms.mount, source, options);
        self.grant(&terms)
    }

    /// The entries in the file.
    fn entries(&self) -> Vec<Entry> {
        let log = std::fs::read_to_string(self.store.log()).unwrap();
        log.lines().map(|line| Entry::parse(line.as_bytes()).unwrap()).collect()
    }

    fn last(&self) -> Entry {
        self.entries().pop().unwrap()
    }

    fn is_marked(&self) -> bool {
        self.monitor.read(|state| state.mark().is_some())
    }

    /// Has the log refuse every later entry, as it does after a failed sync.
    fn break_log(&self) {
        self.monitor.books.lock().log.break_with(crate::Error::failed("the disk failed"));
    }
}

fn born() -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let (store, host) = (Store::new(home.path(), "c"), SecretKey::from_seed(&[3; 32]));
    std::fs::create_dir_all(store.folder()).unwrap();
    std::fs::create_dir(home.path().join("host")).unwrap();
    crate::files::save_key(&Store::host_key_file(home.path()), &host).unwrap();
    let (recovery, time) = (SecretKey::from_seed(&[2; 32]), ambient::now());
    let owner = identity::new_owner(&owner_key().public(), &recovery, [1; 8], time).unwrap();
    let birth = Birth::new(&owner, &owner_key(), &host.public(), [0; 8], time).unwrap();
    let (first, lease) = log::beginning(birth, host.did(), &owner_key(), Vec::new()).unwrap();
    log::create(&store, &first, lease).unwrap();
    home
}

fn owner_key() -> SecretKey {
    SecretKey::from_seed(&[1; 32])
}

fn mount(name: &str, source: &str, options: Options) -> Mount {
    let (path, source) = (place(&format!("/{name}")), Text::from_bytes(source.as_bytes()));
    Mount { id: name.into(), path, source, run: None, options }
}

fn sensitive() -> Options {
    Options { sensitive: true, ..Options::default() }
}

/// Everything at `at`, on the mount that its first part names.
fn terms(at: &str) -> Terms {
    Terms {
        mount: at.split('/').nth(1).unwrap().into(),
        path: place(at),
        allow: ALL,
        hide: Hide::default(),
        ask: Allow::default(),
        budgets: Vec::new(),
        server: None,
        expires: None,
        purpose: None,
        parent: None,
    }
}

fn readable(at: &str) -> Terms {
    Terms { allow: Allow::default(), ..terms(at) }
}

fn limited(at: &str, meter: Meter, limit: u64) -> Terms {
    Terms { budgets: vec![Budget { meter, period: None, limit }], ..terms(at) }
}

fn place(text: &str) -> WorldPath {
    text.parse().unwrap()
}

fn path(text: &str) -> Path {
    Path::new(text.as_bytes()).unwrap()
}

/// Has `door` pass a read of a file that had these `bytes` when it was hashed, and has `now`.
fn read_changed(door: &Door, at: &str, bytes: &[u8], now: &[u8]) -> Result<(), Refusal> {
    let read_at = |offset: u64, length: usize| {
        Some(now.iter().skip(offset.try_into().ok()?).take(length).copied().collect())
    };
    let (content, bytes) = (Some(blake3::hash(bytes).into()), bytes.len() as u64);
    Gate::read(
        door,
        &Reading { path: &path(at), kind: Kind::File, bytes, content, read_at: &read_at },
    )
}

fn read(door: &Door, at: &str, bytes: &[u8]) -> Result<(), Refusal> {
    read_changed(door, at, bytes, bytes)
}

fn write(door: &Door, at: &str, bytes: u64) -> Result<Ticket, Refusal> {
    door.begin(&Change { act: Act::Write, path: &path(at), to: None, kind: Kind::File, bytes })
}

fn done(bytes: u64) -> Settlement {
    Settlement { bytes, content: None, failure: None }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

//! This server as one node of a fleet: which computers it takes, and when it lets them go.
//!
//! All but [`route`] blocks, and runs on threads of its own.

mod demand;
mod peer;
mod rounds;
mod route;
mod steward;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_aos::tether::{Plea, Tether};
use arc_aos::{Context, Error, ErrorKind, Result, Store};
use arc_owner::Home;
use arc_owner::fleet::{Commons, Depth, Fleet, Hold, Key, Member, S3, Standing};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::peer::{FromPeer, Peers};
pub(crate) use self::route::route;
use self::steward::{Held, Visit};
use crate::app::{Config, blocking};

/// How a server joins a fleet.
pub struct Joining {
    /// `s3://BUCKET/PREFIX`.
    pub store: String,
    /// How that is reached.
    pub s3: S3,
    /// Where other nodes reach this one.
    pub peer: SocketAddr,
    /// How long it keeps a computer that has gone to sleep.
    pub linger: Duration,
    /// Which computers it runs.
    pub role: Role,
}

/// Which computers a node runs.
#[derive(PartialEq)]
pub enum Role {
    /// Any that it is asked for, or that is due.
    Any,
    /// None. It answers for those that sleep, and has the others made due.
    Front,
    /// The one of this home's label and this name, until that sleeps.
    Only(String, String),
}

pub(crate) struct Node {
    pub member: Arc<Member>,
    pub peers: Peers,
    role: Role,
    linger: Duration,
    notifies: bool,
    warn: fn(&Error),
    holds: Mutex<HashMap<Key, Arc<Held>>>,
    /// Whoever takes a computer, lets it go or starts to use it, has its gate meanwhile.
    gates: Mutex<HashMap<Key, Weak<Mutex<()>>>>,
    commons: Mutex<Commons>,
    /// When the store was last asked because of a key that this node lacks.
    asked: tokio::sync::Mutex<Instant>,
    is_leaving: AtomicBool,
    /// Set when a node for one computer has no more to do.
    pub outcome: watch::Sender<Option<Result<()>>>,
}

/// Why a computer is sought.
#[derive(Clone, Default)]
struct Errand {
    /// Whether that may start a sandbox.
    wakes: bool,
    /// Whether it is to be taken, if no node has it.
    takes: bool,
    /// The webhook that is the only proof of a right to it.
    hook: Option<String>,
}

enum Found {
    Here(Visit),
    /// At the node with this ID and this address.
    Elsewhere(String, String),
    /// It is between nodes.
    Later,
    Absent,
}

impl Node {
    /// Joins the fleet, and goes on with the computers that are in the home. Returns it with the
    /// listener for other nodes.
    pub(crate) fn start(config: &Config, joining: Joining) -> Result<(Arc<Self>, TcpListener)> {
        let Joining { store, s3, peer, linger, role } = joining;
        if peer.ip().is_unspecified() {
            return Err(Error::input(format!(
                "other nodes cannot reach this one at {}",
                peer.ip()
            ))
            .fix("name one of this machine's addresses with --peer"));
        }
        let listener = TcpListener::bind(peer).cannot("listen on", peer)?;
        let address = listener.local_addr().cannot("listen on", peer)?.to_string();
        let (home, launcher) = (&config.home, config.operator.launcher);
        let node = Arc::new(Self {
            member: Member::new(
                Fleet::join(&store, s3, home)?,
                home.clone(),
                address,
                role == Role::Front,
                launcher,
            )?
            .into(),
            peers: Peers::new(&home.host_key()?)?,
            role,
            linger,
            notifies: config.waking.notify.is_some(),
            warn: config.warn,
            holds: Mutex::default(),
            gates: Mutex::default(),
            commons: Mutex::default(),
            asked: Instant::now().into(),
            is_leaving: false.into(),
            outcome: watch::Sender::default(),
        });
        node.spawn(rounds::beat)?;
        node.share()?;
        let stores = home.homes().into_iter().map(|home| {
            Ok(Vec::from_iter(home.names()?.iter().map(|name| Store::new(home.path(), name))))
        });
        let stores = stores.collect::<Result<Vec<_>>>()?.concat();
        // Those that may be running come first, since their keepers wait.
        let (new, old): (Vec<_>, Vec<_>) = stores.into_iter().partition(Member::is_new);
        for store in old {
            let gate = node.gate(&node.member.key_of(&store));
            let _in = gate.lock();
            node.member.resume(&store)?.map(|hold| node.keep(hold)).transpose()?;
        }
        let tether = home.tether().ok_or_else(|| Error::failed("this home is no node"))?;
        let pleas = tether.listen()?;
        node.spawn(move |node| node.attend(&pleas))?;
        new.iter().try_for_each(|store| node.enrol_old(store))?;
        node.spawn(rounds::patrol).map(|()| (node, listener))
    }

    /// Whether it starts no sandbox.
    pub(crate) fn is_front(&self) -> bool {
        self.member.is_front
    }

    /// How many computers it has.
    pub(crate) fn count(&self) -> usize {
        self.holds.lock().len()
    }

    /// Puts a computer that was just made or imported in the store, or else takes it out of the home.
    pub(crate) fn enrol(self: &Arc<Self>, store: &Store) -> Result<()> {
        let gate = self.gate(&self.member.key_of(store));
        let _in = gate.lock();
        self.enrol_within(store).map(drop).inspect_err(|_| {
            let _ = self.member.reject(store).inspect_err(self.warn);
        })
    }

    /// Keeps the computer `name` here, if there is one, for as long as what this returns lives.
    pub(crate) fn borrow(self: &Arc<Self>, home: &Home, name: &str) -> Result<Option<Visit>> {
        let key = self.member.key_of(&Store::new(home.path(), name));
        // What a computer has left behind is soon let go.
        for _ in 0..20 {
            match self.seek(&key, &Errand { takes: true, ..Errand::default() })? {
                Found::Here(visit) => return Ok(Some(visit)),
                Found::Absent => return Ok(None),
                _ => std::thread::sleep(Duration::from_millis(250)),
            }
        }
        Err(Error::new(ErrorKind::Busy, format!("another node has a computer named {name}"))
            .fix("pick another name, or if it is the same one, try again when it has slept"))
    }

    /// Deletes a computer that it has.
    pub(crate) fn remove(&self, store: &Store) -> Result<()> {
        let key = self.member.key_of(store);
        let gate = self.gate(&key);
        let _in = gate.lock();
        let held = self.held(&key).ok_or_else(|| not_held(store))?;
        held.hold.remove()?;
        self.end(&held)
    }

    /// Brings this node's API keys and shared secrets in line with the store's.
    pub(crate) fn share(&self) -> Result<()> {
        self.member.check()?;
        self.commons.lock().merge(&self.member)
    }

    /// Gets any API key that another node has just made. All who wait share one request, so wrong
    /// keys cannot load the store.
    pub(crate) async fn learn_keys(self: Arc<Self>) {
        let (came, mut asked) = (Instant::now(), self.asked.lock().await);
        if *asked < came {
            let (began, node) = (Instant::now(), self.clone());
            let _ = blocking(move || node.catch_up()).await;
            *asked = began;
        }
    }

    /// Stores every computer, and lets go of those that sleep. A node for one computer stops that.
    pub(crate) fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
        let all: Vec<_> = self.holds.lock().values().cloned().collect();
        std::thread::scope(|scope| {
            for some in all.chunks(all.len().div_ceil(8).max(1)) {
                scope.spawn(move || {
                    some.iter().for_each(|held| drop(self.see_off(held).inspect_err(self.warn)))
                });
            }
        });
        let _ = self.member.check().and_then(|()| self.member.leave()).inspect_err(self.warn);
    }

    fn seek(self: &Arc<Self>, key: &Key, errand: &Errand) -> Result<Found> {
        let (gate, Member { fleet, id, .. }) = (self.gate(key), &*self.member);
        let _in = gate.lock();
        let is_for_another = errand.wakes && self.is_front();
        match self.held(key) {
            Some(held) if held.hold.is_over() => self.end(&held)?,
            Some(held) if !is_for_another => match held.hold.check() {
                Err(_) if held.hold.is_over() => self.end(&held)?,
                checked => return checked.map(|_| Found::Here(held.visit())),
            },
            _ => {}
        }
        self.member.check()?;
        let is_sought = |head: &arc_owner::fleet::Head| {
            errand.hook.as_ref().is_none_or(|hook| head.triggers.contains(hook))
        };
        let Some(head) = fleet.head(key)?.filter(is_sought) else { return Ok(Found::Absent) };
        // Only another front defers to a front, and only for what a front can do.
        let defers = self.is_front() && !errand.wakes;
        let holder = if defers { head.holder.as_deref() } else { head.runner() };
        if let Some(holder) = holder.filter(|holder| holder != id) {
            match fleet.standing(holder)? {
                Standing::Alive(address) => return Ok(Found::Elsewhere(holder.into(), address)),
                Standing::Unknown => return Ok(Found::Later),
                Standing::Dead => {}
            }
        }
        if is_for_another {
            return fleet.want(key, head).map(|()| Found::Later);
        }
        let mut kept = None;
        if errand.takes && !self.is_leaving.load(SeqCst) {
            self.catch_up()?;
            self.member.take(head, |hold| kept = Some(self.keep(hold)))?;
        }
        Ok(kept.transpose()?.map_or(Found::Later, |held| Found::Here(held.visit())))
    }

    /// Takes the store's changes to API keys and shared secrets, if it has any.
    fn catch_up(&self) -> Result<()> {
        self.member.check()?;
        let mut commons = self.commons.lock();
        if commons.is_behind(&self.member)? { commons.merge(&self.member) } else { Ok(()) }
    }

    fn held(&self, key: &Key) -> Option<Arc<Held>> {
        self.holds.lock().get(key).cloned()
    }

    fn gate(&self, key: &Key) -> Arc<Mutex<()>> {
        let mut gates = self.gates.lock();
        gates.retain(|_, gate| gate.strong_count() > 0);
        let gate = gates.get(key).and_then(Weak::upgrade).unwrap_or_default();
        gates.insert(key.clone(), Arc::downgrade(&gate));
        gate
    }

    /// The caller has the gate, here and in the next two.
    fn keep(self: &Arc<Self>, hold: Hold) -> Result<Arc<Held>> {
        let held = Arc::new(Held::new(hold));
        let stewarded = held.clone();
        self.spawn(move |node| node.steward(&stewarded))?;
        self.holds.lock().insert(held.hold.key().clone(), held.clone());
        Ok(held)
    }

    fn end(&self, held: &Arc<Held>) -> Result<()> {
        held.hold.abandon()?;
        self.holds.lock().retain(|_, own| !Arc::ptr_eq(own, held));
        held.ended.send_replace(true);
        Ok(())
    }

    fn enrol_within(self: &Arc<Self>, store: &Store) -> Result<Arc<Held>> {
        let former = self.held(&self.member.key_of(store));
        if !Member::is_new(store) {
            return former.ok_or_else(|| not_held(store));
        }
        former.iter().try_for_each(|former| self.end(former))?;
        self.keep(self.member.enrol(store)?)
    }

    /// One that was here at the start is somebody's data, and is never deleted.
    fn enrol_old(self: &Arc<Self>, store: &Store) -> Result<()> {
        let gate = self.gate(&self.member.key_of(store));
        let _in = gate.lock();
        match self.enrol_within(store) {
            Err(error) if matches!(error.kind, ErrorKind::Input | ErrorKind::Unverified) => {
                let aside = self.member.set_aside(store)?;
                (self.warn)(&Error::failed(format!(
                    "{error}, so it is kept in {}",
                    aside.display()
                )));
                Ok(())
            }
            enrolled => enrolled.map(drop),
        }
    }

    /// Answers keepers and commands.
    fn attend(self: &Arc<Self>, listener: &std::os::unix::net::UnixListener) {
        for stream in listener.incoming() {
            let answered = stream.cannot("answer", "a keeper").and_then(|stream| {
                self.spawn(move |node| Tether::answer(&stream, |plea| node.grant(plea)))
            });
            if answered.is_err() {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }

    fn grant(self: &Arc<Self>, plea: Plea) -> Result<Duration> {
        match plea {
            Plea::Share => self.share().map(|()| Duration::ZERO),
            Plea::Check(folder) => self.holding(&folder)?.hold.check(),
            Plea::Commit(folder) => {
                self.holding(&folder)?.hold.store_up_to(Depth::Papers).map(|()| Duration::ZERO)
            }
        }
    }

    /// It waits at the gate only for a new computer: whoever is there may be waiting for this
    /// keeper to end.
    fn holding(&self, folder: &Path) -> Result<Arc<Held>> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let store = Store::new(folder.ancestors().nth(2).unwrap_or(folder), &name);
        let key = self.member.key_of(&store);
        if Member::is_new(&store) {
            drop(self.gate(&key).try_lock_for(Duration::from_secs(3)));
        }
        self.held(&key).filter(|held| held.hold.has_folder()).ok_or_else(|| not_held(&store))
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) -> Result<()> {
        let node = self.clone();
        std::thread::Builder::new().spawn(move || work(&node)).map(drop).cannot("start", "a thread")
    }
}

fn not_held(store: &Store) -> Error {
    Error::new(ErrorKind::Busy, format!("this node does not have {}", store.name()))
        .fix("try again")
}

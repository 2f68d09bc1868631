//! The one process of an awake computer. It holds the sandboxes, serves their worlds, alone writes
//! the log, and exits as soon as it has no client, no sandbox and no key that was released to it.

mod calls;
pub(crate) mod child;
mod client;
mod courier;
mod desk;
mod guest;
mod indexer;
mod job;
mod memory;
pub(crate) mod net;
mod port;
mod renewal;
mod run;
mod sandbox;
mod session;
mod supervisor;
mod vaults;
mod visits;
mod wire;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_guest::protocol;
use arc_spec::State;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use self::courier::Courier;
use self::indexer::Indexer;
pub use self::memory::Memory;
use self::sandbox::Sandbox;
use self::session::Session;
use crate::control::{Hello, Reply, VERSION};
use crate::monitor::Monitor;
use crate::outside::Network;
use crate::worlds::Worlds;
use crate::{Context, Error, Result, Store, ambient, bell};

/// The longest that an entry waits to be synced and signed.
const SEAL_INTERVAL: Duration = Duration::from_secs(1);
/// How often the wait for an expiry looks at the clock, which may have been set or suspended.
const CLOCK_CHECK: Duration = Duration::from_secs(10);
/// How long runs have to end when the keeper itself is told to.
const QUIT_GRACE: Duration = Duration::from_secs(2);

struct Keeper {
    me: Weak<Self>,
    store: Store,
    monitor: Arc<Monitor>,
    worlds: Worlds,
    network: Arc<Network>,
    courier: Courier,
    indexer: Mutex<Indexer>,
    sessions: Mutex<BTreeMap<String, Arc<Session>>>,
    /// The sandboxes that others have started, at any depth, and the folder of their disks.
    children: Mutex<Vec<Weak<Session>>>,
    nursery: OnceLock<PathBuf>,
    visits: Mutex<visits::Visits>,
    /// Held by the one client that is signing orders.
    turn: tokio::sync::Mutex<()>,
    /// Has one more owner for each [`Chore`].
    chores: Arc<()>,
    /// Told when a sandbox has stopped, or a chore is done.
    stopped: Notify,
    /// Told when grants were issued.
    granted: Notify,
    quitting: watch::Sender<bool>,
}

/// Keeps the keeper from exiting, for work that may outlast a sandbox and has no client.
struct Chore<'a>(&'a Keeper, #[expect(dead_code, reason = "it counts by living")] Arc<()>);

/// Keeps the computer in `store` until it is idle. `lock` is that of [`Store::try_lock`].
pub fn serve(store: Store, listener: UnixListener, lock: File) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot("start", "the keeper")?;
    listener.set_nonblocking(true).cannot("start", "the keeper")?;
    let context = runtime.enter();
    // A log that reaches a file size limit must be an error, not the keeper's death.
    let _ignored = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))
        .cannot("start", "the keeper")?;
    bell::ring(&store);
    let monitor = Monitor::open(&store).inspect_err(|error| turn_away(&listener, error))?;
    let network = Arc::new(Network::new(store.clone(), monitor.clone()));
    let keeper = Arc::new_cyclic(|me| Keeper {
        me: me.clone(),
        worlds: Worlds::new(store.clone(), monitor.clone(), network.clone()),
        network,
        indexer: Indexer::new(store.clone(), monitor.read(State::size)).into(),
        store,
        monitor,
        courier: Courier::default(),
        sessions: Mutex::default(),
        children: Mutex::default(),
        nursery: OnceLock::new(),
        visits: Mutex::default(),
        turn: tokio::sync::Mutex::default(),
        chores: Arc::default(),
        stopped: Notify::new(),
        granted: Notify::new(),
        quitting: watch::Sender::new(false),
    });
    let last_client =
        runtime.block_on(keeper.clone().attend(listener)).cannot("serve", keeper.store.name());
    let caught_up = keeper.monitor.catch_up(true);
    let _ = keeper.store.at_socket(|path| fs::remove_file(path));
    // The last client now finds the log complete and no keeper, and need not wait for the disk.
    let served = last_client.map(drop);
    let sealed = keeper.monitor.seal().and(caught_up);
    drop((lock, context));
    runtime.shutdown_background();
    // With the lock gone, neither a slow witness nor the index holds up anybody.
    let delivered = served.and(sealed).and_then(|()| keeper.courier.deliver(&keeper.store));
    keeper.indexer.lock().finish(keeper.monitor.read(State::size));
    delivered
}

impl Keeper {
    /// Serves until there is nothing left to do, and returns the last connection, still open.
    async fn attend(
        self: Arc<Self>,
        listener: UnixListener,
    ) -> std::io::Result<Option<client::Client>> {
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::spawn(self.clone().seal_in_batches());
        tokio::spawn(self.clone().end_expired_grants());
        tokio::spawn(self.clone().visit_witnesses());
        if let Some(mooring) = self.monitor.mooring.clone() {
            tokio::spawn(self.clone().renew_hold(mooring));
        }
        let mut clients = JoinSet::new();
        loop {
            let finished = tokio::select! {
                biased;
                accepted = listener.accept() => {
                    match accepted {
                        Ok((stream, _)) => drop(clients.spawn(client::attend(self.clone(), stream))),
                        // Out of descriptors. Those who wait are served when some come free.
                        Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                    }
                    continue;
                }
                Some(client) = clients.join_next() => client.ok(),
                () = self.stopped.notified() => None,
                () = async { tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () } } => {
                    self.quit(QUIT_GRACE).await;
                    None
                }
            };
            if clients.is_empty()
                && self.sandboxes().is_empty()
                && Arc::strong_count(&self.chores) == 1
                && (!self.worlds.keyring.is_needed() || *self.quitting.borrow())
            {
                return Ok(finished);
            }
        }
    }

    fn session(&self, name: &str) -> Arc<Session> {
        self.sessions.lock().entry(name.into()).or_default().clone()
    }

    fn is_asleep(&self, session: &str) -> bool {
        self.monitor.read(|state| state.asleep().iter().any(|asleep| asleep == session))
    }

    fn chore(&self) -> Chore<'_> {
        Chore(self, self.chores.clone())
    }

    fn sandboxes(&self) -> Vec<Arc<Sandbox>> {
        let mut all: Vec<_> = self.sessions.lock().values().cloned().collect();
        all.extend(self.children.lock().iter().filter_map(Weak::upgrade));
        all.iter().filter_map(|session| session.sandbox()).collect()
    }

    /// Stops the sandbox of one session, or of all at once.
    async fn stop(self: &Arc<Self>, only: Option<&str>, grace: Duration) {
        let sessions = self.sessions.lock().clone();
        let mut stops = JoinSet::new();
        for (_, session) in
            sessions.into_iter().filter(|(name, _)| only.is_none_or(|only| only == name))
        {
            let keeper = self.clone();
            stops.spawn(async move { session.stop(&keeper, grace).await });
        }
        stops.join_all().await;
    }

    async fn quit(self: &Arc<Self>, grace: Duration) {
        self.quitting.send_replace(true);
        self.stop(None, grace).await;
    }

    /// Brings every world and every sandbox's network in line with the grants as they are now.
    /// When it returns, nothing that has ended is still served.
    async fn enforce(self: &Arc<Self>) {
        self.monitor.narrow();
        self.granted.notify_one();
        self.blocking(|keeper| keeper.worlds.refresh()).await;
        for sandbox in self.sandboxes() {
            sandbox.refresh_network().await;
        }
    }

    /// Runs a call that blocks, without holding up the keeper.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        call: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let keeper = self.clone();
        match tokio::task::spawn_blocking(move || call(&keeper)).await {
            Ok(value) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The keeper is exiting.
            Err(_) => std::future::pending().await,
        }
    }

    async fn seal_in_batches(self: Arc<Self>) {
        loop {
            self.monitor.untidy().await;
            tokio::time::sleep(SEAL_INTERVAL).await;
            // Whatever could not be written is refused to those who ask, and tried again here.
            let _ = self
                .blocking(|keeper| keeper.monitor.catch_up(false).and(keeper.monitor.seal()))
                .await;
            self.indexer.lock().offer(self.monitor.read(State::size), self.monitor.is_tidy());
        }
    }

    async fn visit_witnesses(self: Arc<Self>) {
        loop {
            tokio::time::sleep(courier::INTERVAL).await;
            let _ = self.blocking(|keeper| keeper.courier.deliver(&keeper.store)).await;
        }
    }

    /// The monitor refuses an expired grant by itself. This makes the kernel forget what it showed.
    async fn end_expired_grants(self: Arc<Self>) {
        let mut seen = ambient::now();
        loop {
            let now = ambient::now();
            match self.monitor.read(|state| state.next_expiry(seen)) {
                Some(expiry) if expiry <= now => {
                    seen = now;
                    self.enforce().await;
                }
                Some(expiry) => {
                    let wait = expiry.timestamp().duration_since(now.timestamp()).unsigned_abs();
                    let _ =
                        tokio::time::timeout(wait.min(CLOCK_CHECK), self.granted.notified()).await;
                }
                None => self.granted.notified().await,
            }
        }
    }
}

impl Drop for Chore<'_> {
    fn drop(&mut self) {
        self.0.stopped.notify_one();
    }
}

/// Tells the clients that are waiting why there will be no keeper.
fn turn_away(listener: &UnixListener, error: &Error) {
    while let Ok((mut stream, _)) = listener.accept() {
        let frames = [protocol::encode(&hello()), protocol::encode(&Reply::Failed(error.clone()))];
        let _ = frames.into_iter().try_for_each(|frame| stream.write_all(&frame?));
    }
}

fn hello() -> Hello {
    Hello { version: VERSION, pid: std::process::id() }
}

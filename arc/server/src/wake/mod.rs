//! Decides when a session wakes. Every route that may start a sandbox comes through here.

mod bells;
mod chores;
mod hooks;
mod look;
mod notify;
mod ports;
mod room;
mod routes;
mod tend;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_aos::client::Caller;
use arc_aos::control::{Job, Port};
use arc_aos::mail::{Letter, Message};
use arc_aos::{Context, Error, ErrorKind, Result};
use arc_owner::{Computer, Operator, Unattended};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use self::bells::Bells;
pub(crate) use self::bells::watch;
pub use self::hooks::hook_path;
pub(crate) use self::look::due;
use self::room::{Rank, Room, Ticket};
pub(crate) use self::routes::routes;
use crate::app::{App, Config, blocking};
use crate::failure::Answer;
use crate::live::Live;

/// How many things the server does at once that nobody waits for, and how long one of them may
/// keep the next waiting.
const LANES: usize = 8;
const LANE_TIME: Duration = Duration::from_secs(1);

/// How many sessions a server lets be awake, and whom it tells that something waits.
pub struct Waking {
    /// The most sessions that may be awake at once.
    pub max_awake: Option<usize>,
    /// How many more may wait their turn.
    pub max_queue: usize,
    /// How long a request may wait for its turn.
    pub queue_timeout: Duration,
    /// The URL that is told of each approval and request that waits, and each message that fails.
    pub notify: Option<String>,
}

pub(crate) struct Scheduler {
    room: Room,
    lanes: Semaphore,
    /// Until [`watch`] takes them.
    bells: Mutex<Option<Bells>>,
    refusals: AtomicU64,
    preemptions: AtomicU64,
    firings: AtomicU64,
}

/// How things stand, and what has happened since the server started.
pub(crate) struct Counts {
    /// Sessions whose sandboxes are up or starting.
    pub awake: u64,
    /// Sessions that wait for room.
    pub queued: u64,
    pub wakes: u64,
    /// Requests that found the queue full, or waited too long in it.
    pub refusals: u64,
    /// Sessions that were put to sleep to make room.
    pub preemptions: u64,
    /// Of timers.
    pub firings: u64,
}

impl Scheduler {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        config.waking.notify.as_deref().map(notify::check).transpose()?;
        let (stir, stirred) = mpsc::unbounded_channel();
        Ok(Self {
            room: Room::new(config.waking.max_awake, stir),
            lanes: Semaphore::new(LANES),
            bells: Mutex::new(Some(Bells::new(&config.home, stirred)?)),
            refusals: AtomicU64::new(0),
            preemptions: AtomicU64::new(0),
            firings: AtomicU64::new(0),
        })
    }

    pub(crate) fn counts(&self) -> Counts {
        let [awake, queued, wakes] = self.room.count();
        let [refusals, preemptions, firings] = [&self.refusals, &self.preemptions, &self.firings]
            .map(|count| count.load(Ordering::Relaxed));
        Counts { awake, queued, wakes, refusals, preemptions, firings }
    }

    /// A seat for a session that has work, or a place in a queue of up to `bound`.
    fn enter(&self, computer: &Computer, session: &str, bound: usize) -> Result<Ticket> {
        let rank = Rank::Working(computer.settings().priority);
        let ticket = self.room.take(&computer.store().folder(), session, rank, bound);
        ticket.ok_or_else(|| self.refusal("its queue is full"))
    }

    fn refusal(&self, reason: &str) -> Error {
        self.refusals.fetch_add(1, Ordering::Relaxed);
        let cause = format!("the server has as many sessions awake as it may, and {reason}");
        Error::new(ErrorKind::Busy, cause)
            .fix("try again later, stop a session, or raise the server's --max-awake")
    }

    /// Runs a call that blocks and that nobody waits for, so that a thousand timers which are due
    /// together do not take a thousand threads.
    async fn in_turn<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        let lane = self.lanes.acquire().await;
        let mut work = std::pin::pin!(blocking(call));
        let early = timeout(LANE_TIME, &mut work).await;
        drop(lane);
        match early {
            Ok(outcome) => outcome,
            Err(_) => work.await,
        }
    }
}

/// Waits until the session may be awake, and then calls `start`, which may block.
pub(crate) async fn admit<T: Send + 'static>(
    app: &App,
    computer: &Computer,
    session: &str,
    start: impl FnOnce(&Operator, &Computer, &str) -> Result<T> + Send + 'static,
) -> Answer<T> {
    check_runs(app)?;
    let (scheduler, waking) = (&app.scheduler, &app.config.waking);
    let mut ticket = scheduler.enter(computer, session, waking.max_queue)?;
    let seated = timeout(waking.queue_timeout, ticket.seated()).await;
    seated.map_err(|_| scheduler.refusal("none went to sleep in time"))?;
    let (app, computer) = (app.clone(), computer.clone());
    Ok(blocking(move || start(&app.config.operator, &computer, ticket.session())).await?)
}

/// Starts a run.
pub(crate) async fn run(app: &App, computer: &Computer, session: &str, job: Job) -> Answer<Live> {
    admit(app, computer, session, |operator, computer, session| {
        Live::new(operator.run(computer, session, job, &mut Unattended)?)
    })
    .await
}

/// Stores a message, and wakes its session now or when there is room. Unless it `resumes`, a
/// session that a user has paused stays so.
pub(crate) async fn send(
    app: &App,
    computer: &Computer,
    letter: Letter,
    resumes: bool,
) -> Answer<Message> {
    check_runs(app)?;
    let ticket = app.scheduler.enter(computer, &letter.session, app.config.waking.max_queue)?;
    let (app, computer) = (app.clone(), computer.clone());
    Ok(blocking(move || post(&app.config.operator, &computer, letter, ticket, resumes)).await?)
}

/// A session that nobody has used, with the disk of `snapshot` or else an empty one. It comes from
/// the computer's pool, if that has one.
pub(crate) async fn fresh(
    app: &App,
    computer: &Computer,
    snapshot: Option<String>,
) -> Answer<String> {
    let (app, computer) = (app.clone(), computer.clone());
    Ok(blocking(move || app.config.operator.fresh_session(&computer, snapshot.as_deref())).await?)
}

/// A connection to a port in a session, which is woken for it.
async fn connect(
    app: &App,
    computer: &Computer,
    session: &str,
    port: Port,
) -> Answer<tokio::net::UnixStream> {
    let stream = admit(app, computer, session, move |operator, computer, session| {
        operator.dial(computer, session, port)
    });
    let stream = stream.await?;
    let adopted =
        stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
    Ok(adopted.cannot("reach the port", port.guest)?)
}

fn check_runs(app: &App) -> Result<()> {
    if app.node.as_ref().is_some_and(|node| node.is_front()) {
        return Err(Error::new(ErrorKind::Busy, "a front starts no sandbox").fix("try again"));
    }
    Ok(())
}

/// If the session has no seat yet, the look that follows the ticket's return keeps its place.
fn post(
    operator: &Operator,
    computer: &Computer,
    letter: Letter,
    ticket: Ticket,
    resumes: bool,
) -> Result<Message> {
    let waker: &mut dyn Caller = &mut Unattended;
    operator.post(computer, letter, ticket.is_seated().then_some(waker), resumes)
}

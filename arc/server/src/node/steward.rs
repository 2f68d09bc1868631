//! Looks after one computer for as long as this node has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arc_aos::client::Connection;
use arc_aos::{Error, Result, ambient};
use arc_owner::fleet::{Depth, Hold, Member};
use arc_spec::Time;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Node, Role};
use crate::wake;

/// How often the log and the messages of an awake computer are stored, and how often its disks.
const TICK: Duration = Duration::from_millis(500);
const SAVE: Duration = Duration::from_secs(30);
/// How long a failure to store the disks is left alone.
const RESPITE: Duration = Duration::from_secs(5);
/// How long it keeps one that has moved away, which may soon come back by another node.
const MOVED_LINGER: Duration = Duration::from_secs(1);
/// How long runs have to end when their node does.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct Held {
    pub hold: Hold,
    /// Turns true when the computer has left the home.
    pub ended: watch::Sender<bool>,
    visits: AtomicUsize,
    /// When it was last seen awake or in use.
    used: Mutex<Instant>,
}

/// Keeps a computer from being let go for idleness.
pub(crate) struct Visit(pub(super) Arc<Held>);

/// What a steward remembers between two ticks.
struct Memo {
    was_awake: bool,
    /// The length of the log when the disks were last stored, and when they are next due.
    saved: u64,
    next_save: Instant,
}

impl Held {
    pub(super) fn new(hold: Hold) -> Self {
        let (ended, visits) = Default::default();
        Self { hold, ended, visits, used: Instant::now().into() }
    }

    pub(super) fn visit(self: &Arc<Self>) -> Visit {
        self.visits.fetch_add(1, SeqCst);
        Visit(self.clone())
    }

    fn is_idle_for(&self, time: Duration) -> bool {
        self.visits.load(SeqCst) == 0 && self.used.lock().elapsed() >= time
    }

    fn log_length(&self) -> u64 {
        self.hold.store().log().metadata().map_or(0, |log| log.len())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *self.0.used.lock() = Instant::now();
        self.0.visits.fetch_sub(1, SeqCst);
    }
}

impl Node {
    pub(super) fn steward(&self, held: &Arc<Held>) {
        let next_save = Instant::now() + SAVE;
        let mut memo = Memo { was_awake: false, saved: held.log_length(), next_save };
        let mut warned = None;
        loop {
            std::thread::sleep(TICK);
            if *held.ended.borrow() || self.is_leaving.load(SeqCst) {
                return;
            }
            let fault = self.tick(held, &mut memo).err();
            // A node that cannot reach its store says so once, and not for each computer.
            let is_news = fault != warned && self.member.check().is_ok() && !held.hold.is_over();
            if let Some(error) = fault.as_ref().filter(|_| is_news) {
                let cause = format!("{}: {error}", held.hold.store().name());
                (self.warn)(&Error { cause, ..error.clone() });
            }
            warned = fault;
        }
    }

    /// What a node that is leaving does with each computer.
    pub(super) fn see_off(&self, held: &Arc<Held>) -> Result<()> {
        let (store, gate) = (held.hold.store(), self.gate(held.hold.key()));
        let _in = gate.lock();
        if held.hold.is_over() {
            return Ok(());
        }
        let began = Instant::now();
        // One by one, since stopping all would also forget those that are hibernated.
        let status = Connection::existing(store)?.filter(|_| self.role != Role::Any);
        for session in
            status.and_then(|keeper| keeper.status().ok()).iter().flat_map(|it| &it.sessions)
        {
            let _ = Connection::existing(store)?.map(|keeper| keeper.stop(Some(session), GRACE));
        }
        while !self.let_go(held)? {
            if self.role == Role::Any || began.elapsed() > 2 * GRACE {
                return held.hold.store_up_to(Depth::Trees);
            }
            let _ = Connection::existing(store)?.map(Connection::quit);
            std::thread::sleep(TICK / 10);
        }
        Ok(())
    }

    fn tick(&self, held: &Arc<Held>, memo: &mut Memo) -> Result<()> {
        let (hold, gate) = (&held.hold, self.gate(held.hold.key()));
        if hold.is_over() || !hold.has_folder() {
            // Whoever replaces the folder has a visit.
            let _in = gate.lock();
            let is_gone = hold.is_over() || !hold.has_folder() && !Member::is_new(hold.store());
            return if is_gone || held.is_idle_for(SAVE) { self.end(held) } else { Ok(()) };
        }
        let (is_awake, length, now) =
            (hold.store().try_lock()?.is_none(), held.log_length(), Instant::now());
        if is_awake {
            *held.used.lock() = now;
        } else if self.is_done_with(held)? {
            let _in = gate.lock();
            if !self.is_done_with(held)? || self.let_go(held)? {
                return Ok(());
            }
        }
        let has_slept = !is_awake && length != memo.saved;
        if has_slept && memo.was_awake || (is_awake || has_slept) && now >= memo.next_save {
            (memo.was_awake, memo.next_save) = (is_awake, now + RESPITE);
            hold.store_up_to(Depth::Trees)?;
            (memo.saved, memo.next_save) = (length, now + SAVE);
        } else if is_awake != memo.was_awake {
            hold.store_up_to(Depth::Card)?;
            memo.was_awake = is_awake;
        } else if is_awake || has_slept {
            hold.store_up_to(Depth::Papers)?;
        }
        if self.is_front() {
            hold.set_due(self.due(held)?)?;
        }
        hold.check().and_then(|_| hold.tidy())
    }

    /// Whether a computer that has no keeper should be let go.
    fn is_done_with(&self, held: &Held) -> Result<bool> {
        let is_idle = held.is_idle_for(self.linger)
            || held.is_idle_for(MOVED_LINGER) && held.hold.has_moved();
        Ok(is_idle && (self.is_front() || self.due(held)?.is_none_or(|due| due > ambient::now())))
    }

    /// The caller has the gate.
    fn let_go(&self, held: &Arc<Held>) -> Result<bool> {
        let has_gone = held.hold.release(|| self.due(held))?;
        if has_gone { self.end(held).map(|()| true) } else { Ok(false) }
    }

    fn due(&self, held: &Held) -> Result<Option<Time>> {
        wake::due(&held.hold.store().folder(), self.notifies)
    }
}

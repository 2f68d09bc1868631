//! Keeps one thread awake between requests that come in quick succession.
//!
//! A request takes half as long if no thread has to be woken for it. The kernel wakes any that
//! waits in `read`, so while one listens the rest stand aside. They come back when requests queue
//! up, or when none has been answered for a moment. So an idle connection costs nothing.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long the listener looks for the next request before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
/// How long those that stand aside wait for a sign of life.
const STALL: Duration = Duration::from_millis(4);
/// After this many answers in a row that found another request waiting, one more thread helps.
const BACKLOG: u32 = 4;
/// Looking pays for itself only while it mostly finds something. With no credit, it is tried seldom.
const MAX_CREDIT: u32 = 16;
const RETRY_EVERY: u64 = 16;

pub(super) struct Pace {
    connection: OwnedFd,
    /// With one core, nobody can ask while it looks.
    may_spin: bool,
    state: Mutex<State>,
    called: Condvar,
}

struct State {
    /// How many threads are neither busy with a request nor standing aside.
    listeners: usize,
    answers: u64,
    backlog: u32,
    credit: u32,
}

impl Pace {
    pub(super) fn new(connection: OwnedFd, threads: usize) -> Self {
        let may_spin = rustix::thread::sched_getaffinity(None).is_ok_and(|set| set.count() > 1);
        let state = State { listeners: threads, answers: 0, backlog: 0, credit: MAX_CREDIT };
        Self { connection, may_spin, state: Mutex::new(state), called: Condvar::new() }
    }

    /// Runs `job`, which answers a request, and returns when this thread should read the next.
    pub(super) fn answer(&self, job: impl FnOnce()) {
        self.state.lock().listeners -= 1;
        job();
        let has_more = self.has_request();
        let mut state = self.state.lock();
        state.answers += 1;
        state.backlog = if has_more { state.backlog + 1 } else { 0 };
        if state.backlog >= BACKLOG {
            state.backlog = 0;
            self.called.notify_one();
        }
        if !has_more && state.listeners > 0 {
            let mut seen = None;
            while seen.replace(state.answers) != Some(state.answers)
                && self.called.wait_for(&mut state, STALL).timed_out()
            {}
            state.listeners += 1;
            return;
        }
        state.listeners += 1;
        if !has_more
            && self.may_spin
            && (state.credit > 0 || state.answers.is_multiple_of(RETRY_EVERY))
        {
            drop(state);
            let is_found = self.spin();
            let credit = &mut self.state.lock().credit;
            *credit = if is_found { MAX_CREDIT.min(*credit + 1) } else { credit.saturating_sub(2) };
        }
    }

    fn spin(&self) -> bool {
        let began = Instant::now();
        loop {
            let is_found = self.has_request();
            // That is also so if this thread lost its core meanwhile.
            let is_late = began.elapsed() > SPIN;
            if is_found || is_late {
                return !is_late;
            }
        }
    }

    fn has_request(&self) -> bool {
        let mut connection = [PollFd::new(&self.connection, PollFlags::IN)];
        poll(&mut connection, Some(&Timespec::default())) != Ok(0)
    }
}

//! Calls to a source. Each runs on a thread of its own, so that its caller can give up on it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::crew::Crew;
use crate::Path;
use crate::records::Records;

/// How long a source still has once nobody wants to wait. A kernel reports every signal as an
/// interruption, even one that its program handles, and a healthy source should outrun those.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// The same for a change, which cannot simply be made again.
const LONG_GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

/// How many failures are remembered, and how many characters of each.
pub(crate) const MAX_FAILURES: usize = 16;
const MAX_REASON: usize = 500;

thread_local! {
    static SERVING: RefCell<Option<Arc<Interruption>>> = const { RefCell::new(None) };
}

/// When one request was interrupted, if it was.
#[derive(Default)]
pub(crate) struct Interruption(OnceLock<Instant>);

/// Something that a source refused or did not answer.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) time: Instant,
    pub(crate) path: Path,
    pub(crate) reason: String,
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(super) enum Errand {
    Look,
    Change,
}

/// Says whether the source may still be told of a path.
type Guard = dyn Fn(&Path) -> io::Result<()> + Send + Sync;

pub(crate) struct Line {
    pub(super) guard: OnceLock<Arc<Guard>>,
    records: Mutex<Option<Arc<dyn Records>>>,
    patience: Duration,
    crew: Arc<Crew>,
    hurried: Mutex<Option<Instant>>,
    is_ending: AtomicBool,
    failures: Mutex<VecDeque<Failure>>,
}

impl Interruption {
    pub(crate) fn raise(&self) {
        self.0.get_or_init(Instant::now);
    }

    /// Runs `work`, whose waits for a source end soon after this is raised.
    pub(crate) fn covers<T>(self: Arc<Self>, work: impl FnOnce() -> T) -> T {
        let outer = SERVING.replace(Some(self));
        let outcome = work();
        SERVING.set(outer);
        outcome
    }
}

impl Line {
    pub(super) fn new(records: Arc<dyn Records>) -> Self {
        Self {
            guard: OnceLock::new(),
            patience: records.patience(),
            records: Mutex::new(Some(records)),
            crew: Arc::default(),
            hurried: Mutex::default(),
            is_ending: AtomicBool::new(false),
            failures: Mutex::default(),
        }
    }

    /// Leaves the calls that are under way a moment more.
    pub(crate) fn hurry(&self) {
        *self.hurried.lock() = Some(Instant::now());
    }

    /// Leaves every call, from now on, only a moment.
    pub(crate) fn wind_down(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
        self.hurry();
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::SeqCst)
    }

    /// Lets go of the source.
    pub(crate) fn close(&self) {
        let records = self.records.lock().take();
        self.wind_down();
        drop(records);
    }

    pub(crate) fn failures(&self) -> Vec<Failure> {
        self.failures.lock().iter().cloned().collect()
    }

    pub(super) fn records(&self) -> io::Result<Arc<dyn Records>> {
        self.records.lock().clone().ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Makes a call that changes nothing. That nothing is at `path` is no failure to remember.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        path: &Path,
        call: impl FnOnce(&dyn Records, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.call(path, Errand::Look, call).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error,
            _ => self.note(path, error),
        })
    }

    /// Makes a call that changes something.
    pub(super) fn tell(
        &self,
        path: &Path,
        call: impl FnOnce(&dyn Records, &Path) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        self.call(path, Errand::Change, call)
    }

    /// Keeps the reason for the agent to read, and returns it as one short line.
    pub(crate) fn note(&self, path: &Path, error: io::Error) -> io::Error {
        let tame = |character: char| if character.is_control() { ' ' } else { character };
        let reason: String = error.to_string().chars().take(MAX_REASON).map(tame).collect();
        let mut failures = self.failures.lock();
        failures.retain(|old| (&old.path, &old.reason) != (path, &reason));
        if failures.len() == MAX_FAILURES {
            failures.pop_front();
        }
        let (time, path) = (Instant::now(), path.clone());
        failures.push_back(Failure { time, path, reason: reason.clone() });
        io::Error::new(error.kind(), reason)
    }

    /// Repeats `attempt`, which waits for as long as it is told, until it succeeds or time is up.
    pub(super) fn wait<T>(
        &self,
        errand: Errand,
        mut attempt: impl FnMut(Duration) -> Option<T>,
    ) -> io::Result<T> {
        // Most languages take `EINTR` from `close` for success.
        let (grace, kind, doubt) = match errand {
            Errand::Look => (GRACE, ErrorKind::Interrupted, ""),
            Errand::Change => (LONG_GRACE, ErrorKind::TimedOut, ", and may still make the change"),
        };
        let began = Instant::now();
        let mut end = began + if self.is_ending() { GRACE } else { self.patience };
        loop {
            if let Some(outcome) = attempt(POLL) {
                return Ok(outcome);
            }
            if let Some(hurried) = self.hurried.lock().filter(|hurried| *hurried >= began) {
                end = end.min(hurried + GRACE);
            }
            let interrupted = SERVING.with_borrow(|serving| serving.as_ref()?.0.get().copied());
            if interrupted.is_some_and(|time| time.elapsed() >= grace) {
                let reason = format!("interrupted: the source had not answered{doubt}");
                return Err(io::Error::new(kind, reason));
            }
            if Instant::now() >= end {
                let seconds = began.elapsed().as_secs();
                let reason = format!("the source gave no answer in {seconds} s{doubt}");
                return Err(io::Error::new(ErrorKind::TimedOut, reason));
            }
        }
    }

    fn call<T: Send + 'static>(
        &self,
        path: &Path,
        errand: Errand,
        call: impl FnOnce(&dyn Records, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (records, path, guard) = (self.records()?, path.clone(), self.guard.get().cloned());
        let (sender, answer) = mpsc::sync_channel(1);
        // A call that is still queued when its caller gives up is never made.
        let wanted = Arc::new(());
        let still_wanted = Arc::downgrade(&wanted);
        self.crew.run(move || {
            if still_wanted.strong_count() > 0 {
                let allowed = guard.map_or(Ok(()), |guard| guard(&path));
                _ = sender.send(allowed.and_then(|()| call(&*records, &path)));
            }
        });
        let busy = || io::Error::new(ErrorKind::ResourceBusy, "too many calls wait for the source");
        self.wait(errand, |patience| match answer.recv_timeout(patience) {
            Ok(answer) => Some(answer),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(busy())),
        })?
    }
}

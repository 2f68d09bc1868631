//! Threads that are started when there is work, and end when there is none.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_THREADS: usize = 32;
const MAX_QUEUED: usize = 4096;
const LINGER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Crew {
    roster: Mutex<Roster>,
    queued: Condvar,
}

#[derive(Default)]
struct Roster {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    idle: usize,
}

impl Crew {
    /// Runs `job` on another thread. If too many wait, or no thread can be had, it is dropped.
    pub(super) fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut roster = self.roster.lock();
        if roster.jobs.len() >= roster.idle && roster.threads < MAX_THREADS {
            let (crew, thread) = (self.clone(), std::thread::Builder::new());
            let started = thread.name("world-shelf".into()).spawn(move || crew.work());
            roster.threads += usize::from(started.is_ok());
        }
        if roster.threads > 0 && roster.jobs.len() < MAX_QUEUED {
            roster.jobs.push_back(Box::new(job));
            self.queued.notify_one();
        }
    }

    fn work(&self) {
        let mut roster = self.roster.lock();
        loop {
            while let Some(job) = roster.jobs.pop_front() {
                MutexGuard::unlocked(&mut roster, job);
            }
            roster.idle += 1;
            let waited = self.queued.wait_for(&mut roster, LINGER);
            roster.idle -= 1;
            if waited.timed_out() && roster.jobs.is_empty() {
                roster.threads -= 1;
                return;
            }
        }
    }
}

//! Keeps the log's index up to date, with the time that nothing else wants.

use std::thread::{self, JoinHandle};

use crate::{Store, log};

const NICENESS: i32 = 10;
/// The most entries that it leaves for later while more are coming.
const MAX_BEHIND: u64 = 200_000;

pub(super) struct Indexer {
    store: Store,
    /// How many entries the log had when it was last asked.
    size: u64,
    working: Option<JoinHandle<()>>,
}

impl Indexer {
    pub(super) fn new(store: Store, size: u64) -> Self {
        Self { store, size, working: None }
    }

    /// Tells it that the log has `size` entries, and whether it has stopped growing.
    pub(super) fn offer(&mut self, size: u64, is_quiet: bool) {
        if is_quiet || size - self.size > MAX_BEHIND {
            self.begin(size);
        }
    }

    /// Starts on a log of `size` entries, unless it is still busy. Whatever fails, a reader does.
    fn begin(&mut self, size: u64) {
        if self.working.as_ref().is_none_or(JoinHandle::is_finished)
            && log::is_worth_indexing(std::mem::replace(&mut self.size, size), size)
        {
            let store = self.store.clone();
            let work = move || {
                let _ =
                    rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
                let _ = log::catch_up(&store, size);
            };
            self.working = thread::Builder::new().name("log-index".into()).spawn(work).ok();
        }
    }

    /// Indexes a log of `size` entries, and waits until that is done.
    pub(super) fn finish(&mut self, size: u64) {
        self.working.take().map(JoinHandle::join);
        self.begin(size);
        self.working.take().map(JoinHandle::join);
    }
}

//! A few jobs at a time, whose results come in order.

use std::collections::VecDeque;
use std::thread::{Builder, Scope, ScopedJoinHandle};

use crate::error::{At, Result};

/// Each may hold a pack twice, sealed and not, so this bounds the memory. A third would leave no
/// room under 128 MiB for a full cache.
const AT_ONCE: usize = 2;

pub(crate) struct Transfers<'scope, 'env, T> {
    scope: &'scope Scope<'scope, 'env>,
    running: VecDeque<ScopedJoinHandle<'scope, Result<T>>>,
}

impl<'scope, 'env, T: Send + 'scope> Transfers<'scope, 'env, T> {
    pub(crate) fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        Self { scope, running: VecDeque::new() }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.running.len() >= AT_ONCE
    }

    pub(crate) fn start(&mut self, job: impl FnOnce() -> Result<T> + Send + 'scope) -> Result<()> {
        self.running.push_back(Builder::new().spawn_scoped(self.scope, job).at("a new thread")?);
        Ok(())
    }

    /// Waits for the oldest job, if there is one.
    pub(crate) fn oldest(&mut self) -> Result<Option<T>> {
        let join = |job: ScopedJoinHandle<'scope, _>| {
            job.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        self.running.pop_front().map(join).transpose()
    }

    /// Starts as many of `jobs` as there is room for, and waits for the oldest.
    pub(crate) fn next_of(
        &mut self,
        jobs: &mut impl Iterator<Item: FnOnce() -> Result<T> + Send + 'scope>,
    ) -> Result<Option<T>> {
        while !self.is_full()
            && let Some(job) = jobs.next()
        {
            self.start(job)?;
        }
        self.oldest()
    }
}

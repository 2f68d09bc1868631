//! Lets a folder be read as the file that [stands in](crate::records::Records::stand_in) for it.
//!
//! A lookup does not say whether more of the path follows, so such a name is found as a folder. Its
//! opening does say that a file was wanted. That is answered with `ESTALE`, at which the kernel
//! walks the path once more, and for that one thread the name then leads to the file.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::world::{NodeId, StandIn};

/// A thread that was killed never ends its detour, and its number is given out again.
const LIFETIME: Duration = Duration::from_secs(10);
const MAX_DETOURS: usize = 1024;

/// By thread.
#[derive(Default)]
pub(super) struct Detours(Mutex<HashMap<u32, (StandIn, Instant)>>);

impl Detours {
    /// Whether `thread` is to walk again. It is not if it just has, and came by `.` or a descriptor.
    pub(super) fn begin(&self, thread: u32, stand_in: StandIn) -> bool {
        let mut all = self.0.lock();
        all.retain(|_, (_, since)| since.elapsed() < LIFETIME);
        let is_again = all.remove(&thread).is_some_and(|(last, _)| last == stand_in);
        let begins = !is_again && all.len() < MAX_DETOURS;
        all.extend(begins.then(|| (thread, (stand_in, Instant::now()))));
        begins
    }

    /// The name that `thread` is to find in place of `name`.
    pub(super) fn instead(&self, thread: u32, parent: NodeId, name: &[u8]) -> Option<Vec<u8>> {
        let all = self.0.lock();
        let (stand_in, since) = all.get(&thread)?;
        (stand_in.parent == parent && stand_in.folder == name && since.elapsed() < LIFETIME)
            .then(|| stand_in.file.clone())
    }

    pub(super) fn end(&self, thread: u32) {
        self.0.lock().remove(&thread);
    }
}

//! The requests that wait for a shelf, away from the few threads that serve everything else.

use std::collections::HashMap;
use std::sync::Arc;

use fuser::RequestId;
use parking_lot::Mutex;

use crate::Shelf;
use crate::shelf::Interruption;

#[derive(Default)]
pub(super) struct Waiting(Mutex<HashMap<u64, Arc<Interruption>>>);

/// Ends a request's wait, whether its job was run or dropped.
struct Place(Arc<Waiting>, u64);

impl Waiting {
    /// If the shelf has too much to do, `job` is dropped, which answers with `EIO`.
    pub(super) fn hand_over(
        self: &Arc<Self>,
        shelf: &Shelf,
        request: RequestId,
        job: impl FnOnce() + Send + 'static,
    ) {
        let interruption = self.0.lock().entry(request.0).or_default().clone();
        let place = Place(self.clone(), request.0);
        shelf.attend(move || {
            interruption.covers(job);
            drop(place);
        });
    }

    pub(super) fn interrupt(&self, request: RequestId) {
        if let Some(interruption) = self.0.lock().get(&request.0) {
            interruption.raise();
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

//! The monitor's side of a call to a tool.

use std::sync::Arc;

use arc_spec::{Action, Cost, Denial, Digest, Entry, Meter, Outcome, WorldPath};

use super::{Door, Price, Stop};

/// A call that has been allowed and recorded. If it is dropped, it is recorded as interrupted.
pub(crate) struct Calling {
    door: Arc<Door>,
    began: u64,
    cost: Cost,
}

impl Door {
    /// Checks, charges and records a call. The entry is durable on return, as a tool may act anywhere.
    pub(crate) async fn begin_call(
        self: &Arc<Self>,
        tool: &WorldPath,
        input: &[u8],
        approval: Option<u64>,
    ) -> Result<Calling, Stop> {
        let (entry, cost) = self.call_of(tool, input);
        let entry = Entry { content: Some(Digest::of(input)), approval, ..entry };
        let price = Price { sure: cost, least: cost, ..Price::default() };
        let (began, _) = self.monitor.books.lock().admit(entry, price)?;
        let calling = Calling { door: self.clone(), began, cost };
        self.monitor.secure(began).await.map_err(|_| Stop::Unrecorded)?;
        Ok(calling)
    }

    /// Whether all is well with a call but for the owner's approval.
    pub(crate) fn lacks_approval(&self, tool: &WorldPath, input: &[u8]) -> bool {
        let (entry, cost) = self.call_of(tool, input);
        let mut books = self.monitor.books.lock();
        let now = books.now();
        books.decide(&entry, cost, now) == Err(Denial::Unapproved)
    }

    fn call_of(&self, tool: &WorldPath, input: &[u8]) -> (Entry, Cost) {
        let (outcome, path) = (Outcome::Pending, Some(tool.clone()));
        let cost = Cost::of(Meter::Calls, 1).plus(Cost::of(Meter::Write, input.len() as u64));
        (Entry { outcome, path, ..self.blank(Action::ToolCall) }, cost)
    }
}

impl Calling {
    /// Returns once its grant no longer allows it.
    pub(crate) async fn ended(&self) -> Stop {
        let mut narrowings = self.door.monitor.narrowings();
        loop {
            if let Err(stop) = self.door.carry(self.began, Meter::Read, 0) {
                return stop;
            }
            if narrowings.changed().await.is_err() {
                return Stop::Unrecorded;
            }
        }
    }

    /// Charges and records what the tool said, which may be passed on only if this succeeds.
    pub(crate) fn finish(mut self, said: &[u8], has_failed: bool) -> Result<(), Stop> {
        let length = said.len() as u64;
        self.door.carry(self.began, Meter::Read, length).inspect_err(|stop| self.fail(stop))?;
        self.cost[Meter::Read] = length;
        self.settle(Some(Digest::of(said)), has_failed.then(|| "the tool failed".into()))
    }

    /// Records that it gave no answer.
    pub(crate) fn fail(&self, reason: impl std::fmt::Display) {
        // If there is no room, the entry is owed, and that stops every later action.
        let _ = self.settle(None, Some(reason.to_string()));
    }

    fn settle(&self, content: Option<Digest>, reason: Option<String>) -> Result<(), Stop> {
        let outcome = if reason.is_some() { Outcome::Failed } else { Outcome::Ok };
        let mut books = self.door.monitor.books.lock();
        let Some(entry) = books.close(self.began, outcome, self.cost) else { return Ok(()) };
        books.report(Entry { content, reason, ..entry }).map_err(|_| Stop::Unrecorded)
    }
}

impl Drop for Calling {
    fn drop(&mut self) {
        self.fail("interrupted");
    }
}

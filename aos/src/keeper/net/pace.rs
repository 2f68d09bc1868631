//! Holds a guest to a rate by making it wait, so that an honest burst is slowed and never lost.

use std::time::Duration;

use tokio::time::Instant;

/// How far ahead of its rate a guest may get.
const BURST: Duration = Duration::from_millis(100);

pub(super) struct Pace {
    step: Duration,
    /// When all that was let through so far will have been paid for.
    paid: Instant,
}

impl Pace {
    pub(super) fn new(each_second: u32) -> Self {
        Self { step: Duration::from_secs(1) / each_second, paid: Instant::now() }
    }

    pub(super) async fn wait(&mut self) {
        let now = Instant::now();
        self.paid = self.paid.max(now) + self.step;
        if self.paid > now + BURST {
            tokio::time::sleep_until(self.paid - BURST).await;
        }
    }
}

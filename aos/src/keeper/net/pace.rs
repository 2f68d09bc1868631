//! Holds a guest to a rate. What it asks is made to wait, so that an honest burst is slowed and never
//! lost. What has no effect is only counted.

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

/// How many messages without effect a guest may have sent lately.
#[derive(Default)]
pub(in crate::keeper) struct Allowance(Option<Instant>);

impl Allowance {
    /// An honest guest sends a few when a run or a stream ends on both sides at once.
    const STEP: Duration = Duration::from_micros(200);
    const BURST: Duration = Duration::from_secs(20);

    /// Counts one more, and returns whether that is not yet a flood.
    pub(in crate::keeper) fn spend(&mut self) -> bool {
        let now = Instant::now();
        *self.0.insert(self.0.map_or(now, |paid| paid.max(now)) + Self::STEP) <= now + Self::BURST
    }

    /// Allows for a few more.
    pub(super) fn refund(&mut self) {
        self.0 = self.0.and_then(|paid| paid.checked_sub(4 * Self::STEP));
    }
}

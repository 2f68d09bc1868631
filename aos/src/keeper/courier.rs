//! Shows the log's head to its witnesses, while the keeper lives and once more at its end.

use std::time::Duration;

use parking_lot::Mutex;

use crate::control::Uplink;
use crate::log::History;
use crate::{Result, Store, witnesses};

/// The longest that an entry waits for its witnesses, while they answer.
pub(super) const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Courier {
    /// How the last sandbox that started reaches the network.
    pub uplink: Mutex<Uplink>,
    /// The length of the log when every witness last cosigned.
    shown: Mutex<u64>,
}

impl Courier {
    /// It blocks. A witness that fails is tried again next time, and `arc witness ls` says why.
    pub(super) fn deliver(&self, store: &Store) -> Result<()> {
        if witnesses::list(store)?.is_empty() {
            return Ok(());
        }
        let length = &mut *self.shown.lock();
        let (history, uplink) = (History::open(store)?, self.uplink.lock().clone());
        if history.length() > *length {
            let round = witnesses::round(history, &uplink)?;
            if round.failures.is_empty() {
                *length = round.history.length();
            }
        }
        Ok(())
    }
}

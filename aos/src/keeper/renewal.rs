//! A keeper on a node of a fleet lives only as long as that node may have its computer.

use std::sync::Arc;
use std::time::Duration;

use super::{Keeper, QUIT_GRACE};
use crate::monitor::Mooring;

/// How often it asks, and how long it waits for each answer.
const RENEWAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(2);
/// How long its programs and its vaults' keys outlast the node's hold, in case that comes back.
const MAX_ADRIFT: Duration = Duration::from_secs(45);

impl Keeper {
    pub(super) async fn renew_hold(self: Arc<Self>, mooring: Arc<Mooring>) {
        let mut was = mooring.calm();
        while mooring.adrift().is_none_or(|time| time < MAX_ADRIFT) {
            tokio::time::sleep(RENEWAL).await;
            let asked = mooring.clone();
            let _ = tokio::time::timeout(PATIENCE, self.blocking(move |_| asked.renew())).await;
            if mooring.adrift().is_some() {
                self.monitor.narrow();
            }
            // Messages have waited for this.
            let now = mooring.calm();
            if now.is_some() && now != was {
                self.sessions.lock().values().for_each(|session| session.presence.touch());
            }
            was = now;
        }
        self.quit(QUIT_GRACE).await;
        self.stopped.notify_one();
    }
}

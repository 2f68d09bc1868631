//! What the log says of one session's run, which an exit status cannot.

use arc_aos::log::Lines;
use arc_aos::{Error, Result, Store};
use arc_spec::{Action, Cost, Denial, Entry, Outcome};

#[derive(Default)]
pub(super) struct Evidence {
    pub cost: Cost,
    /// How the world last let the session down, unless a request has been served since.
    pub letdown: Option<String>,
}

impl Evidence {
    /// Reads from `offset`, in bytes, to the end.
    pub(super) fn gather(store: &Store, session: &str, offset: u64) -> Result<Self> {
        let (mut evidence, mut lines) = (Self::default(), Lines::open(store, offset)?);
        while let Some(line) = lines.next_line()? {
            let entry = Entry::parse(line).map_err(Error::failed)?;
            if entry.session.as_deref() == Some(session) {
                evidence.add(entry);
            }
        }
        Ok(evidence)
    }

    fn add(&mut self, Entry { seq, action, outcome, cost, net, reason, .. }: Entry) {
        self.cost = self.cost.plus(cost);
        // All the sessions of a batch draw on the same budgets and the same clock.
        let mut shared = [Denial::Budget, Denial::Expired].iter().map(Denial::to_string);
        if outcome == Outcome::Denied {
            if let Some(denial) = shared.find(|denial| reason.as_ref() == Some(denial)) {
                self.letdown = Some(format!("{denial} (entry {seq})"));
            }
            return;
        }
        let Some(net) = net.filter(|_| action == Action::NetRequest) else { return };
        let what = match (net.status, outcome) {
            (_, Outcome::Pending) => return,
            (Some(status @ (401 | 429 | 500..)), _) => Some(format!("answered {status}")),
            (None, Outcome::Failed) => Some(format!("failed: {}", reason.unwrap_or_default())),
            _ => None,
        };
        self.letdown = what.map(|what| format!("{} {what} (entry {seq})", net.url));
    }
}

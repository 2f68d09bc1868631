//! What became of each `Idempotency-Key`. The log is the only record, so no crash or restore can
//! make a key new again.

use std::collections::HashMap;
use std::sync::Arc;

use arc_spec::{Action, Digest, Entry, Meter, Order, Outcome};
use memchr::memmem;
use parking_lot::Mutex;

use crate::log::Lines;
use crate::{Error, Result, Store};

/// An index of the log, built when the first key is seen.
#[derive(Default)]
pub(super) struct Repeats(Arc<Mutex<Index>>);

/// The request that used a key, unless it is known to have failed.
#[derive(Clone, Copy)]
pub(super) struct First {
    pub seq: u64,
    /// `pending`, `unknown` or `ok`.
    pub outcome: &'static str,
    pub status: Option<u16>,
}

#[derive(Default)]
struct Index {
    firsts: HashMap<Digest, First>,
    scanned: u64,
}

impl Repeats {
    /// Reads what the log has gained.
    pub(super) async fn catch_up(&mut self, store: &Store) -> Result<()> {
        let (index, store) = (self.0.clone(), store.clone());
        tokio::task::spawn_blocking(move || index.lock().scan(&store))
            .await
            .map_err(Error::failed)?
    }

    pub(super) fn standing(&self, key: Digest) -> Option<First> {
        self.0.lock().firsts.get(&key).copied()
    }
}

impl Index {
    fn scan(&mut self, store: &Store) -> Result<()> {
        let signs = [
            memmem::Finder::new(r#""idempotency":"#),
            memmem::Finder::new(Action::EffectSettle.name()),
        ];
        let mut lines = Lines::open(store, self.scanned)?;
        while let Some(line) = lines.next_line()? {
            if signs.iter().any(|sign| sign.find(line).is_some()) {
                self.add(&Entry::parse(line).map_err(Error::failed)?);
            }
            self.scanned = lines.offset();
        }
        Ok(())
    }

    fn add(&mut self, entry: &Entry) {
        if let Some(&Order::Settle { began, happened }) =
            entry.order.as_ref().map(|order| &order.body)
        {
            self.firsts.retain(|_, first| first.seq != began || happened);
            self.firsts
                .values_mut()
                .filter(|first| first.seq == began)
                .for_each(|first| first.outcome = "ok");
        }
        let Some(net) = entry
            .net
            .as_ref()
            .filter(|_| entry.action == Action::NetRequest && entry.outcome != Outcome::Denied)
        else {
            return;
        };
        let Some(key) = net.idempotency else { return };
        let outcome = match entry.outcome {
            Outcome::Pending => "pending",
            _ if net.unknown => "unknown",
            _ if entry.cost[Meter::Calls] > 0 && net.status.is_none_or(|status| status < 400) => {
                "ok"
            }
            _ => {
                self.firsts.remove(&key);
                return;
            }
        };
        self.firsts.insert(
            key,
            First { seq: entry.began.unwrap_or(entry.seq), outcome, status: net.status },
        );
    }
}

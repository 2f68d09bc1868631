//! The grants that were issued, and what each has spent.

use serde::{Deserialize, Serialize};

use super::State;
use crate::{Budget, Cost, Entry, Grant, GrantId, Meter, Terms, Time};

/// A grant that a log has accepted, with its account.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Held {
    grant: Grant,
    seq: u64,
    issued: Time,
    spent: Cost,
    reserved: Cost,
    /// One for each budget of the terms.
    windows: Vec<Window>,
    suspended: bool,
}

/// Whether a grant can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It can.
    Active,
    /// It is outside its time, or one above it is.
    Expired,
    /// It or one above it has a budget, and the owner has taken over since.
    Suspended,
    /// It or one above it was revoked, or its mount is gone.
    Revoked,
}

/// What a budget spent in the last period in which it spent anything.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Window {
    index: i64,
    spent: u64,
}

impl Held {
    /// The signed grant.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Its ID.
    pub fn id(&self) -> GrantId {
        self.grant.id()
    }

    /// Its terms.
    pub fn terms(&self) -> &Terms {
        self.grant.terms()
    }

    /// The time of its entry.
    pub fn issued(&self) -> Time {
        self.issued
    }

    /// All that it and the grants derived from it have spent.
    pub fn spent(&self) -> Cost {
        self.spent
    }

    /// Each budget, and how much of it is spent or reserved at `time`.
    pub fn budgets(&self, time: Time) -> impl Iterator<Item = (&Budget, u64)> {
        self.terms().budgets.iter().zip(&self.windows).map(move |(budget, window)| {
            let spent = if window.index == period_index(budget, self.issued, time) {
                window.spent
            } else {
                0
            };
            (budget, spent.saturating_add(self.reserved[budget.meter]))
        })
    }

    pub(super) fn new(grant: Grant, entry: &Entry) -> Self {
        let windows = vec![Window::default(); grant.terms().budgets.len()];
        Self {
            grant,
            seq: entry.seq,
            issued: entry.time,
            spent: Cost::default(),
            reserved: Cost::default(),
            windows,
            suspended: false,
        }
    }

    pub(super) fn headroom(&self, meter: Meter, time: Time) -> Option<u64> {
        self.budgets(time)
            .filter(|(budget, _)| budget.meter == meter)
            .map(|(budget, used)| budget.limit.saturating_sub(used))
            .min()
    }

    pub(super) fn suspend(&mut self) {
        self.suspended = true;
    }

    fn debit(&mut self, entry: &Entry, released: Cost) {
        self.reserved = self.reserved.minus(released).plus(entry.reserved);
        self.spent = self.spent.plus(entry.cost);
        for (budget, window) in self.grant.terms().budgets.iter().zip(&mut self.windows) {
            let index = period_index(budget, self.issued, entry.time);
            let before = if window.index == index { window.spent } else { 0 };
            *window = Window { index, spent: before.saturating_add(entry.cost[budget.meter]) };
        }
    }
}

impl State {
    /// Every grant, oldest first, but for those of runs that have ended.
    pub fn grants(&self) -> Vec<&Held> {
        let mut all: Vec<&Held> = self.grants.iter().chain(&self.revoked).collect();
        all.sort_by_key(|held| held.seq);
        all
    }

    /// Whether `held` can be used at `time`.
    pub fn standing(&self, held: &Held, time: Time) -> Standing {
        // This is asked of each grant in turn, so it must not go through them all.
        let place = self.grants.binary_search_by_key(&held.seq, |live| live.seq);
        if !place.is_ok_and(|place| self.grants[place].id() == held.id()) {
            Standing::Revoked
        } else if !self.chain(held).all(|link| link.grant.delegation().is_active(time)) {
            Standing::Expired
        } else if self.chain(held).any(|link| link.suspended) {
            Standing::Suspended
        } else {
            Standing::Active
        }
    }

    /// The first time after `time` at which a grant expires.
    pub fn next_expiry(&self, time: Time) -> Option<Time> {
        self.grants
            .iter()
            .filter_map(|held| held.terms().expires)
            .map(Time::from_seconds)
            .filter(|end| *end > time)
            .min()
    }

    /// The grant `id`, unless it is revoked.
    pub fn held(&self, id: GrantId) -> Option<&Held> {
        self.grants.iter().find(|held| held.id() == id)
    }

    /// `held`, then each grant above it.
    pub fn chain<'a>(&'a self, held: &'a Held) -> impl Iterator<Item = &'a Held> {
        std::iter::successors(Some(held), |link| self.held(link.terms().parent?))
    }

    /// Charges an entry to its grant and to every one above it, and frees what it had `released`.
    pub(super) fn debit(&mut self, entry: &Entry, released: Cost) {
        let mut next = entry.grant;
        while let Some(held) = next.and_then(|id| {
            self.grants.iter_mut().chain(&mut self.revoked).find(|held| held.id() == id)
        }) {
            held.debit(entry, released);
            next = held.terms().parent;
        }
    }
}

fn period_index(budget: &Budget, issued: Time, time: Time) -> i64 {
    let elapsed = time.timestamp().duration_since(issued.timestamp()).as_secs();
    budget.period.map_or(0, |period| elapsed / i64::from(period))
}

//! What the monitor's lock guards: the log, and the accounts of changes that are under way.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arc_spec::{
    Action, Cost, Denial, Entry, FileKind, GrantId, Meter, Outcome, Request, State, Subject, Time,
};
use tokio::sync::Notify;

use super::tally::Tally;
use crate::log::Writer;
use crate::{Result, ambient};

/// The least that a growing file reserves ahead of its writes.
const MIN_SLACK: u64 = 256 << 10;

pub(super) struct Books {
    pub log: Writer,
    /// What each unsettled change has been allowed to cost so far, by the `seq` of its first entry.
    allowed: BTreeMap<u64, u64>,
    /// Entries of things that have happened, which the log had no room for.
    owed: VecDeque<Entry>,
    tally: Tally,
    stirred: Arc<Notify>,
}

/// Why an action may not happen.
pub(super) enum Stop {
    Denied(Denial),
    Unrecorded,
}

impl Books {
    pub(super) fn new(log: Writer, stirred: Arc<Notify>) -> Self {
        Self {
            log,
            allowed: BTreeMap::new(),
            owed: VecDeque::new(),
            tally: Tally::default(),
            stirred,
        }
    }

    pub(super) fn state(&self) -> &State {
        self.log.state()
    }

    /// The time that an entry written now would carry.
    pub(super) fn now(&self) -> Time {
        self.state().clock(ambient::now())
    }

    /// Writes an entry, after any that are owed.
    pub(super) fn record(&mut self, entry: Entry, now: Time) -> Result<u64> {
        self.stir();
        self.pay_owed(now)?;
        self.log.append(entry, now)
    }

    /// Writes an entry now, or as soon as there is room.
    pub(super) fn report(&mut self, entry: Entry) -> Result<()> {
        self.stir();
        self.owed.push_back(entry);
        self.pay_owed(ambient::now())
    }

    /// Finds a grant for the action that `entry` describes, charges or reserves `bytes`, and
    /// records it. Or records the refusal.
    pub(super) fn admit(&mut self, mut entry: Entry, bytes: u64) -> Result<u64, Stop> {
        let now = self.now();
        let is_change = entry.outcome == Outcome::Pending;
        let cost = Cost::of(if is_change { Meter::Write } else { Meter::Read }, bytes);
        let decide = |state: &State| {
            // With no byte left to write, emptying a file could only lose it.
            let least = if entry.action == Action::FileWrite {
                Cost::of(Meter::Write, bytes.max(1))
            } else {
                cost
            };
            ask(&entry, least, now, |subject, request| state.authorize(subject, request))
        };
        let grant = match self.with_slack_freed(now, decide) {
            Ok(grant) => grant,
            Err(denial) => {
                self.refuse(Entry { content: None, ..entry }, denial);
                return Err(Stop::Denied(denial));
            }
        };
        entry.grant = Some(grant);
        if is_change {
            entry.reserved = self.reservation(grant, bytes, bytes, now);
        } else {
            entry.cost = cost;
        }
        let seq = self.record(entry, now).map_err(|_| Stop::Unrecorded)?;
        if is_change {
            self.allowed.insert(seq, bytes);
        }
        Ok(seq)
    }

    /// Whether the change that `began` may go on, to cost `bytes` in all.
    pub(super) fn extend(&mut self, began: u64, bytes: u64) -> Option<()> {
        let now = self.now();
        self.pay_owed(now).ok()?;
        let more = |state: &State| {
            let pending = state.pending(began).ok_or(Denial::NotGranted)?;
            let (grant, more) = (
                pending.grant.ok_or(Denial::NotGranted)?,
                bytes.saturating_sub(pending.reserved[Meter::Write]),
            );
            ask(pending, Cost::of(Meter::Write, more), now, |subject, request| {
                state.authorize_by(grant, subject, request)
            })?;
            Ok((grant, more))
        };
        let (grant, more) = self.with_slack_freed(now, more).ok()?;
        let reserved = self.reservation(grant, bytes, more, now);
        if more > 0 && !reserved.is_zero() {
            let raised =
                Entry { reserved, ..self.state().pending(began)?.sequel(Outcome::Pending) };
            self.record(raised, now).ok()?;
        }
        self.allowed.get_mut(&began).map(|allowed| *allowed = bytes.max(*allowed))
    }

    /// The result of the change that `began`, at a cost of `bytes`, if it is still unsettled.
    pub(super) fn close(&mut self, began: u64, outcome: Outcome, bytes: u64) -> Option<Entry> {
        let cost = Cost::of(Meter::Write, bytes.min(self.allowed.remove(&began)?));
        Some(Entry { cost, ..self.state().pending(began)?.sequel(outcome) })
    }

    /// Records that the action which `entry` describes was refused, or counts it if it is a repeat.
    pub(super) fn refuse(&mut self, entry: Entry, denial: Denial) {
        self.stir();
        let entry = Entry { outcome: Outcome::Denied, reason: Some(denial.to_string()), ..entry };
        if let Some(first) = self.tally.count(entry) {
            // Nothing happened, so nothing is lost if there is no room to say so.
            let _ = self.record(first, ambient::now());
        }
    }

    pub(super) fn flush_tally(&mut self) {
        for entry in self.tally.drain() {
            let _ = self.record(entry, ambient::now());
        }
    }

    /// Writes what is owed, and the counts of refusals if they are due or this is the `last` time.
    pub(super) fn catch_up(&mut self, last: bool) -> Result<()> {
        if last || self.tally.is_due() {
            self.flush_tally();
        }
        self.pay_owed(ambient::now())
    }

    pub(super) fn is_untidy(&self) -> bool {
        self.log.is_dirty() || !self.owed.is_empty() || !self.tally.is_empty()
    }

    fn stir(&self) {
        if !self.is_untidy() {
            self.stirred.notify_one();
        }
    }

    fn pay_owed(&mut self, now: Time) -> Result<()> {
        while let Some(entry) = self.owed.front() {
            self.log.append(entry.clone(), now)?;
            self.owed.pop_front();
        }
        Ok(())
    }

    /// What to reserve for a change that costs `bytes`, `more` of them not reserved before.
    ///
    /// It doubles, so that a long file takes few entries, and is nothing without a budget.
    fn reservation(&self, grant: GrantId, bytes: u64, more: u64, now: Time) -> Cost {
        let headroom = self.state().headroom(grant, Meter::Write, now).filter(|_| bytes > 0);
        let slack = headroom.map(|left| left.saturating_sub(more).min(bytes.max(MIN_SLACK)));
        Cost::of(Meter::Write, slack.map_or(0, |slack| bytes.saturating_add(slack)))
    }

    /// Asks again, if a budget said no, once no change holds more than it has used.
    fn with_slack_freed<T>(
        &mut self,
        now: Time,
        decide: impl Fn(&State) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        match decide(self.state()) {
            Err(Denial::Budget) => {}
            decided => return decided,
        }
        let trim = |(&began, &used): (&u64, &u64)| {
            let pending = self
                .state()
                .pending(began)
                .filter(|pending| pending.reserved[Meter::Write] > used)?;
            Some(Entry {
                reserved: Cost::of(Meter::Write, used),
                ..pending.sequel(Outcome::Pending)
            })
        };
        for entry in self.allowed.iter().filter_map(trim).collect::<Vec<_>>() {
            self.record(entry, now).map_err(|_| Denial::Budget)?;
        }
        decide(self.state())
    }
}

/// Puts the question that `entry` stands for.
pub(super) fn ask<T>(
    entry: &Entry,
    cost: Cost,
    time: Time,
    decide: impl FnOnce(Subject<'_>, &Request<'_>) -> Result<T, Denial>,
) -> Result<T, Denial> {
    let (Some(session), Some(path)) = (&entry.session, &entry.path) else {
        return Err(Denial::NotGranted);
    };
    let is_folder = entry.kind == Some(FileKind::Folder);
    let request = Request { action: entry.action, path, to: entry.to.as_ref(), is_folder, cost };
    decide(Subject { actor: &entry.actor, session, time }, &request)
}

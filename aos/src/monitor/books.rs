//! What the monitor's lock guards: the log, and the accounts of changes that are under way.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;

use arc_spec::{
    Action, Cost, Denial, Digest, Entry, GrantId, Meter, Outcome, Request, SourceKind, State,
    Subject, Time, WorldPath,
};
use tokio::sync::{Notify, watch};

use super::Mooring;
use super::tally::Tally;
use crate::log::Writer;
use crate::{ErrorKind, Result, ambient};

/// The least that a growing file reserves ahead of its writes.
const MIN_SLACK: u64 = 256 << 10;

pub(super) struct Books {
    pub log: Writer,
    /// What each unsettled change has been allowed to cost so far, by the `seq` of its first entry.
    allowed: BTreeMap<u64, Cost>,
    /// Entries of things that have happened, which the log had no room for.
    owed: VecDeque<Entry>,
    tally: Tally,
    stirred: Arc<Notify>,
    /// Told whenever what was allowed may have stopped being so, or the owner has answered.
    pub narrowed: watch::Sender<()>,
    pub mooring: Option<Arc<Mooring>>,
}

/// What an action will cost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Price {
    /// What is known to be spent if it goes ahead.
    pub sure: Cost,
    /// What a grant must have left for it to begin.
    pub least: Cost,
    /// The most that a model is likely to use.
    pub guess: Cost,
}

/// Why an action may not happen.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(crate) enum Stop {
    #[error("{0}")]
    Denied(Denial),
    #[error("cannot be recorded")]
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
            narrowed: watch::Sender::new(()),
            mooring: None,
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

    /// The grant that would pay `least` for the action that `entry` describes.
    pub(super) fn decide(
        &mut self,
        entry: &Entry,
        least: Cost,
        now: Time,
    ) -> Result<GrantId, Denial> {
        self.with_slack_freed(now, |state| {
            ask(entry, least, now, |subject, request| state.authorize(subject, request))
        })
    }

    /// Finds a grant for the action that `entry` describes, charges or reserves its price, and
    /// records it. Or records the refusal.
    pub(super) fn admit(&mut self, mut entry: Entry, price: Price) -> Result<(u64, GrantId), Stop> {
        self.check_held()?;
        let now = self.now();
        let grant = self.decide(&entry, price.least, now).map_err(|denial| {
            self.refuse(entry.clone(), denial);
            Stop::Denied(denial)
        })?;
        let state = self.state();
        let mount =
            state.held(grant).and_then(|held| state.mount_of(held)).map(|mounted| &mounted.mount);
        if let Some(top) =
            mount.filter(|mount| mount.options.sensitive).map(|mount| mount.path.clone())
        {
            self.mark(&entry, top, now).map_err(|_| Stop::Unrecorded)?;
        }
        entry.grant = Some(grant);
        entry.content = self.recordable(&entry, entry.content);
        if entry.outcome != Outcome::Pending {
            let seq = self.record(Entry { cost: price.sure, ..entry }, now);
            return seq.map(|seq| (seq, grant)).map_err(|_| Stop::Unrecorded);
        }
        let mut allowed = price.sure;
        for meter in Meter::ALL.into_iter().filter(|meter| meter.is_of_model()) {
            allowed[meter] = self
                .state()
                .headroom(grant, meter, now)
                .map_or(0, |left| left.min(price.guess[meter]));
        }
        // A new file would otherwise take a second entry for its first byte.
        let likely = allowed.combine(Cost::of(Meter::Write, price.least[Meter::Write]), u64::max);
        let likely = if entry.action == Action::FileWrite { likely } else { allowed };
        entry.reserved = self.reservation(grant, Cost::default(), likely, now);
        let seq = self.record(entry, now).map_err(|_| Stop::Unrecorded)?;
        self.allowed.insert(seq, allowed);
        Ok((seq, grant))
    }

    /// Whether the change that `began` may go on, to cost `bytes` in all on `meter`.
    pub(super) fn extend(&mut self, began: u64, meter: Meter, bytes: u64) -> Result<(), Stop> {
        let now = self.now();
        self.pay_owed(now).map_err(|_| Stop::Unrecorded)?;
        self.check_held()?;
        let allowed = self.allowed.get(&began).ok_or(Stop::Denied(Denial::NotGranted))?;
        let allowed = allowed.combine(Cost::of(meter, bytes), u64::max);
        let decide = |state: &State| {
            let pending = state.pending(began).ok_or(Denial::NotGranted)?;
            let grant = pending.grant.ok_or(Denial::NotGranted)?;
            ask(pending, allowed.minus(pending.reserved), now, |subject, request| {
                state.authorize_by(grant, subject, request)
            })?;
            Ok((grant, pending.reserved))
        };
        let (grant, before) = self.with_slack_freed(now, decide).map_err(Stop::Denied)?;
        let reserved = self.reservation(grant, before, allowed, now);
        if let Some(pending) = self.state().pending(began).filter(|_| reserved != before) {
            let raised = Entry { reserved, ..pending.sequel(Outcome::Pending) };
            self.record(raised, now).map_err(|_| Stop::Unrecorded)?;
        }
        self.allowed.insert(began, allowed);
        Ok(())
    }

    /// The result of the change that `began`, if it is still unsettled. Only what a model used can
    /// be more than was allowed.
    pub(super) fn close(&mut self, began: u64, outcome: Outcome, mut cost: Cost) -> Option<Entry> {
        let allowed = self.allowed.remove(&began)?;
        for meter in Meter::ALL.into_iter().filter(|meter| !meter.is_of_model()) {
            cost[meter] = cost[meter].min(allowed[meter]);
        }
        Some(Entry { cost, ..self.state().pending(began)?.sequel(outcome) })
    }

    /// `content`, unless `entry` is about a vault, where a hash would confirm a guess at a file.
    pub(super) fn recordable(&self, entry: &Entry, content: Option<Digest>) -> Option<Digest> {
        let state = self.state();
        let grant = entry.grant.filter(|_| !state.vaults().is_empty());
        let mounted = grant.and_then(|grant| state.mount_of(state.held(grant)?));
        content.filter(|_| mounted.is_none_or(|it| it.mount.kind() != SourceKind::Vault))
    }

    /// Marks the computer, durably, because of what `cause` is about to see of the mount at `top`.
    pub(super) fn mark(&mut self, cause: &Entry, top: WorldPath, now: Time) -> Result<()> {
        self.log.check_sound()?;
        if self.state().mark().is_some() {
            return Ok(());
        }
        let Entry { actor, session, run, via, .. } = cause.clone();
        self.record(
            Entry {
                session,
                run,
                via,
                path: Some(top),
                ..Entry::new(actor, Action::ComputerMark, Outcome::Ok)
            },
            now,
        )?;
        self.narrowed.send_replace(());
        self.log.sync()
    }

    /// Records that the action which `entry` describes was refused, or counts it if it is a repeat.
    pub(super) fn refuse(&mut self, entry: Entry, reason: impl Display) {
        self.stir();
        let entry = Entry {
            outcome: Outcome::Denied,
            reason: Some(reason.to_string()),
            content: None,
            approval: None,
            ..entry
        };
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

    /// Once another node may have the computer, this log may be of no account, and a revocation unseen.
    fn check_held(&self) -> Result<(), Stop> {
        let adrift = self.mooring.as_ref().and_then(|mooring| mooring.adrift());
        adrift.map_or(Ok(()), |_| Err(Stop::Unrecorded))
    }

    fn stir(&self) {
        if !self.is_untidy() {
            self.stirred.notify_one();
        }
    }

    fn pay_owed(&mut self, now: Time) -> Result<()> {
        while let Some(entry) = self.owed.front() {
            let written = self.log.append(entry.clone(), now);
            // One that the replay refuses would hold up every later entry, revocations too.
            if written.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Input) {
                self.owed.pop_front();
            }
            written?;
        }
        Ok(())
    }

    /// What to reserve for a change that has reserved `before`, and may now cost `allowed`.
    ///
    /// Bytes double, so that a long stream takes few entries, and are nothing without a budget.
    fn reservation(&self, grant: GrantId, before: Cost, allowed: Cost, now: Time) -> Cost {
        let mut reserved = before.combine(allowed, u64::max);
        for meter in
            [Meter::Read, Meter::Write].into_iter().filter(|meter| allowed[*meter] > before[*meter])
        {
            let (bytes, more) = (allowed[meter], allowed[meter] - before[meter]);
            let slack = self
                .state()
                .headroom(grant, meter, now)
                .map(|left| left.saturating_sub(more).min(bytes.max(MIN_SLACK)));
            reserved[meter] = slack.map_or(0, |slack| bytes.saturating_add(slack));
        }
        reserved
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
        let trim = |(&began, &allowed): (&u64, &Cost)| {
            let pending = self.state().pending(began)?;
            let reserved = pending.reserved.combine(allowed, u64::min);
            (reserved != pending.reserved)
                .then(|| Entry { reserved, ..pending.sequel(Outcome::Pending) })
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
    let (Some(session), Some(request)) = (&entry.session, Request::of(entry, cost)) else {
        return Err(Denial::NotMounted);
    };
    decide(Subject { actor: &entry.actor, session, time }, &request)
}

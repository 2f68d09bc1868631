//! What a computer did: its sandboxes, its runs and its actions in the world.

use serde::{Deserialize, Serialize};

use super::outside::{check_account, least};
use super::{Effect, Mounted, Request, State, Subject};
use crate::{Action, Cost, Did, Entry, Invalid, Meter, Net, Outcome, Permission, ensure};

/// The most changes that may be unsettled at once.
const MAX_PENDING: usize = 16384;
/// The most runs and sandboxes that may be up at once.
const MAX_RUNNING: usize = 4096;

/// A change that has begun and has no result yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Change {
    latest: Entry,
    /// The meters on which its chain has a budget. A run's grants are forgotten when it ends.
    budgeted: Vec<Meter>,
}

/// A run, or without one a session's sandbox.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Running {
    session: Option<String>,
    run: Option<String>,
    /// The sub-agent whose it is, unless it is the computer's.
    #[serde(default)]
    agent: Option<Did>,
}

impl Running {
    fn owns(&self, mounted: &Mounted) -> bool {
        self.run.is_some()
            && self.agent.is_none()
            && (&self.session, &self.run) == (&mounted.session, &mounted.mount.run)
    }
}

impl State {
    /// The latest pending entry of the change that began at `seq`.
    pub fn pending(&self, seq: u64) -> Option<&Entry> {
        self.pending.get(&seq).map(|change| &change.latest)
    }

    /// The latest pending entry of every change that is unsettled.
    pub fn unsettled(&self) -> impl Iterator<Item = &Entry> {
        self.pending.values().map(|change| &change.latest)
    }

    /// The entries that close all that is open, for a host whose keeper died: each change counts
    /// as failed, and costs all that it had reserved. What a request did is unknown.
    /// What is hibernated stays open.
    pub fn loose_ends(&self, reason: &str) -> Vec<Entry> {
        let failed = |entry| Entry { reason: Some(reason.into()), ..entry };
        let changes = self.pending.values().map(|change| &change.latest).map(|latest| {
            let net =
                latest.net.clone().map(|net| Box::new(Net { unknown: net.is_effect(), ..*net }));
            failed(Entry { cost: latest.reserved, net, ..latest.sequel(Outcome::Failed) })
        });
        // A run's mounts come before its start, so they can be all that there is of it.
        let mounted =
            self.mounts.iter().filter(|mounted| mounted.mount.run.is_some()).map(|mounted| {
                Running {
                    session: mounted.session.clone(),
                    run: mounted.mount.run.clone(),
                    agent: None,
                }
            });
        let open = self.running.iter().cloned().chain(mounted).filter(|open| !self.sleeps(open));
        changes.chain(self.ends(open.collect(), reason)).collect()
    }

    /// The entries that end the hibernated sandbox of `session`, and its runs, without waking it.
    pub fn never_woken(&self, session: &str, reason: &str) -> Vec<Entry> {
        let is_its =
            |open: &&Running| open.session.as_deref() == Some(session) && self.sleeps(open);
        self.ends(self.running.iter().filter(is_its).cloned().collect(), reason)
    }

    fn sleeps(&self, open: &Running) -> bool {
        open.agent.is_none()
            && self.is_asleep(open.session.as_deref())
            && self.running.contains(open)
    }

    fn ends(&self, mut open: Vec<Running>, reason: &str) -> Vec<Entry> {
        open.sort();
        open.dedup();
        open.sort_by_key(|running| running.run.is_none());
        let ends = open.into_iter().map(|Running { session, run, agent }| {
            let action = if run.is_some() { Action::RunEnd } else { Action::SandboxStop };
            let end =
                Entry::new(agent.unwrap_or(self.identity.did.clone()), action, Outcome::Failed);
            Entry { session, run, reason: Some(reason.into()), ..end }
        });
        ends.collect()
    }

    /// Whether the run or the sandbox that `entry` names has started and not ended.
    pub(super) fn is_up(&self, entry: &Entry) -> bool {
        self.running.contains(&self.named(entry))
    }

    pub(super) fn named(&self, entry: &Entry) -> Running {
        let agent = Some(entry.actor.clone()).filter(|actor| *actor != self.identity.did);
        Running { session: entry.session.clone(), run: entry.run.clone(), agent }
    }

    pub(super) fn start(&mut self, entry: Entry) {
        self.running.push(self.named(&entry));
        self.admit(entry);
    }

    pub(super) fn check_lifecycle(&self, entry: &Entry) -> Result<Effect, Invalid> {
        use Action::{RunEnd, RunStart, SandboxStart, SandboxStop};
        ensure!(
            matches!(entry.action, SandboxStart | SandboxStop | RunStart | RunEnd),
            "`{}` needs the owner's signature",
            entry.action
        );
        self.check_descent(entry)?;
        ensure!(
            entry.session.is_some()
                && entry.run.is_some() == matches!(entry.action, RunStart | RunEnd)
                && entry.command.is_some() == (entry.action == RunStart)
                && entry.grant.is_none()
                && matches!(entry.outcome, Outcome::Ok | Outcome::Failed),
            "it does not have the fields of a `{}`",
            entry.action
        );
        let named = self.named(entry);
        let is_running = self.running.contains(&named);
        match entry.action {
            SandboxStart | RunStart => {
                ensure!(!is_running, "it starts what is already running");
                ensure!(
                    named.agent.is_some() || !self.is_asleep(entry.session.as_deref()),
                    "its sandbox is hibernated"
                );
                ensure!(
                    self.running.len() < MAX_RUNNING,
                    "more than {MAX_RUNNING} runs are up at once"
                );
                Ok(Effect::Start)
            }
            _ => {
                let has_mounts = self.mounts.iter().any(|mounted| named.owns(mounted));
                ensure!(is_running || has_mounts, "it ends what is not running");
                Ok(Effect::End)
            }
        }
    }

    pub(super) fn check_action(&self, entry: &Entry) -> Result<Effect, Invalid> {
        ensure!(
            entry.outcome == Outcome::Pending || entry.reserved.is_zero(),
            "only a pending entry reserves"
        );
        ensure!(
            entry.cost.is_zero() || matches!(entry.outcome, Outcome::Ok | Outcome::Failed),
            "only a result has a cost"
        );
        ensure!(self.is_agent(&entry.actor), "its actor is neither the computer nor a did:key");
        if entry.outcome == Outcome::Denied {
            ensure!(entry.began.is_none(), "a change that began cannot be denied");
            return Ok(Effect::None);
        }
        ensure!(
            entry.began.is_some()
                || entry.via.is_some()
                || self.depth(&entry.actor, entry).is_some_and(|depth| depth > 0)
                || !self.is_asleep(entry.session.as_deref()),
            "its sandbox is hibernated"
        );
        let request = Request::of(entry, Cost::default());
        let (Some(session), Some(request), Some(grant)) = (&entry.session, request, entry.grant)
        else {
            return Err(Invalid::new(format!(
                "no grant allowed `{}`: it lacks its session, path or grant",
                entry.action
            )));
        };
        let two_names =
            matches!(entry.action, Action::FileRename | Action::FileExchange | Action::FileLink);
        ensure!(
            entry.to.is_some() == two_names,
            "it does not have the paths of a `{}`",
            entry.action
        );
        let Request { path, is_folder, .. } = request;
        ensure!(
            !(is_folder
                && matches!(
                    entry.action,
                    Action::FileRead | Action::FileWrite | Action::NetRequest | Action::ToolCall
                )),
            "a folder has no bytes for `{}`",
            entry.action
        );
        let authorize = |cost| {
            let subject = Subject { actor: &entry.actor, session, time: entry.time };
            self.authorize_by(grant, subject, &Request { cost, ..request }).map_err(|denial| {
                Invalid::new(format!("no grant allowed `{}` on {path}: {denial}", entry.action))
            })
        };
        match entry.began {
            None => {
                let is_change = entry.action.permission() != Some(Permission::Read);
                authorize(least(entry))?;
                self.check_approval(entry)?;
                self.check_source(entry, grant)?;
                ensure!(
                    is_change == (entry.outcome == Outcome::Pending),
                    "a change, and only a change, starts as pending"
                );
                ensure!(
                    !is_change || self.pending.len() < MAX_PENDING,
                    "more than {MAX_PENDING} changes are unsettled"
                );
            }
            Some(began) => {
                let Change { latest: pending, budgeted } =
                    self.pending.get(&began).map(Box::as_ref).ok_or_else(|| {
                        Invalid::new(format!("entry {began} is not an unsettled change"))
                    })?;
                let same = |a: &Entry, b: &Entry| {
                    (&a.actor, a.action, &a.session, &a.path, &a.to, a.kind, a.grant)
                        == (&b.actor, b.action, &b.session, &b.path, &b.to, b.kind, b.grant)
                        && a.approval == b.approval
                        && (a.approval.is_none() || a.net.is_none() || a.content == b.content)
                        && a.net.as_deref().map(Net::request) == b.net.as_deref().map(Net::request)
                };
                ensure!(same(entry, pending), "it is not the change that began at entry {began}");
                // What was reserved stays allowed, even if the grant has ended since.
                let more = entry.reserved.minus(pending.reserved);
                if !more.is_zero() {
                    authorize(more)?;
                }
                for &meter in budgeted.iter().filter(|meter| !meter.is_of_model()) {
                    ensure!(
                        entry.cost[meter] <= pending.reserved[meter],
                        "it costs more than it reserved from the {meter} budget"
                    );
                }
            }
        }
        check_account(entry)?;
        Ok(Effect::Spend)
    }

    /// Whether a host may act under this name. It may not borrow the owner's, or another computer's.
    pub(super) fn is_agent(&self, did: &Did) -> bool {
        *did == self.identity.did || did.key().is_ok()
    }

    pub(super) fn spend(&mut self, entry: Entry) {
        let earlier = entry.began.and_then(|began| self.pending.remove(&began));
        let released = earlier.as_ref().map_or_else(Cost::default, |change| change.latest.reserved);
        self.debit(&entry, released);
        self.questions.retain(|question| Some(question.entry.seq) != entry.approval);
        if entry.net.as_ref().is_some_and(|net| net.unknown) {
            self.keep_unknown(&entry);
        }
        if entry.outcome == Outcome::Pending {
            let is_budgeted = |meter: &Meter| {
                entry.grant.is_some_and(|id| self.headroom(id, *meter, entry.time).is_some())
            };
            let budgeted = match earlier {
                Some(change) => change.budgeted,
                None => Meter::ALL.into_iter().filter(is_budgeted).collect(),
            };
            self.pending.insert(
                entry.began.unwrap_or(entry.seq),
                Box::new(Change { latest: entry, budgeted }),
            );
        }
    }

    pub(super) fn end(&mut self, ended: &Running) {
        self.running.retain(|running| running != ended);
        if let Some(agent) = &ended.agent {
            if ended.run.is_none() {
                self.dismiss(agent);
            }
            return;
        }
        self.asleep
            .retain(|session| ended.run.is_some() || ended.session.as_ref() != Some(session));
        while let Some(mounted) = self.mounts.iter().find(|mounted| ended.owns(mounted)) {
            self.unmount(&mounted.mount.id.clone());
        }
    }
}

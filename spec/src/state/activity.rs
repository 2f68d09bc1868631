//! What a computer did: its sandboxes, its runs and its actions in the world.

use super::{Effect, Request, State, Subject};
use crate::{Action, Cost, Entry, FileKind, Invalid, Meter, Outcome, Permission, ensure};

/// The most changes that may be unsettled at once.
const MAX_PENDING: usize = 16384;
/// The most runs and sandboxes that may be up at once.
const MAX_RUNNING: usize = 4096;

impl State {
    /// The latest pending entry of the change that began at `seq`.
    pub fn pending(&self, seq: u64) -> Option<&Entry> {
        self.pending.get(&seq)
    }

    /// The entries that close all that is open, for a host whose keeper died: each change counts
    /// as failed, and costs all that it had reserved.
    pub fn loose_ends(&self, reason: &str) -> Vec<Entry> {
        let failed = |entry| Entry { reason: Some(reason.into()), ..entry };
        let changes = self.pending.values().map(|pending| {
            failed(Entry { cost: pending.reserved, ..pending.sequel(Outcome::Failed) })
        });
        let end = |action, session: &Option<String>, run: &Option<String>| {
            failed(Entry {
                session: session.clone(),
                run: run.clone(),
                ..Entry::new(self.identity.did.clone(), action, Outcome::Failed)
            })
        };
        let mut entries: Vec<Entry> = changes.collect();
        // A run's mounts come before its start, so they can be all that there is of it.
        let mounted = self.mounts.iter().map(|mounted| (&mounted.session, &mounted.mount.run));
        let mut runs: Vec<_> = self
            .running
            .iter()
            .map(|start| (&start.session, &start.run))
            .chain(mounted)
            .filter(|(_, run)| run.is_some())
            .collect();
        runs.sort();
        runs.dedup();
        entries.extend(runs.into_iter().map(|(session, run)| end(Action::RunEnd, session, run)));
        let sandboxes = self.running.iter().filter(|start| start.run.is_none());
        entries.extend(sandboxes.map(|start| end(Action::SandboxStop, &start.session, &None)));
        entries
    }

    pub(super) fn check_lifecycle(&self, entry: &Entry) -> Result<Effect, Invalid> {
        use Action::{RunEnd, RunStart, SandboxStart, SandboxStop};
        ensure!(
            matches!(entry.action, SandboxStart | SandboxStop | RunStart | RunEnd),
            "`{}` needs the owner's signature",
            entry.action
        );
        ensure!(entry.actor == self.identity.did, "its actor is not the computer");
        ensure!(
            entry.session.is_some()
                && entry.run.is_some() == matches!(entry.action, RunStart | RunEnd)
                && entry.command.is_some() == (entry.action == RunStart)
                && entry.path.is_none()
                && entry.grant.is_none()
                && matches!(entry.outcome, Outcome::Ok | Outcome::Failed),
            "it does not have the fields of a `{}`",
            entry.action
        );
        let is_running = self
            .running
            .iter()
            .any(|start| (&start.session, &start.run) == (&entry.session, &entry.run));
        match entry.action {
            SandboxStart | RunStart => {
                ensure!(!is_running, "it starts what is already running");
                ensure!(
                    self.running.len() < MAX_RUNNING,
                    "more than {MAX_RUNNING} runs are up at once"
                );
                Ok(Effect::Start)
            }
            _ => {
                let has_mounts = entry.run.is_some()
                    && self.mounts.iter().any(|mounted| mounted.mount.run == entry.run);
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
        if entry.outcome == Outcome::Denied {
            ensure!(entry.began.is_none(), "a change that began cannot be denied");
            return Ok(Effect::None);
        }
        let (Some(session), Some(path), Some(grant)) = (&entry.session, &entry.path, entry.grant)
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
        let authorize = |cost| {
            let subject = Subject { actor: &entry.actor, session, time: entry.time };
            let request = Request {
                action: entry.action,
                path,
                to: entry.to.as_ref(),
                is_folder: entry.kind == Some(FileKind::Folder),
                cost,
            };
            self.authorize_by(grant, subject, &request).map_err(|denial| {
                Invalid::new(format!("no grant allowed `{}` on {path}: {denial}", entry.action))
            })
        };
        match entry.began {
            None => {
                let is_change = entry.action.permission() == Some(Permission::Write);
                authorize(entry.cost.plus(entry.reserved))?;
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
                let pending = self.pending(began).ok_or_else(|| {
                    Invalid::new(format!("entry {began} is not an unsettled change"))
                })?;
                let same = |a: &Entry, b: &Entry| {
                    (&a.actor, a.action, &a.session, &a.path, &a.to, a.kind, a.grant)
                        == (&b.actor, b.action, &b.session, &b.path, &b.to, b.kind, b.grant)
                };
                ensure!(same(entry, pending), "it is not the change that began at entry {began}");
                // What was reserved stays allowed, even if the grant has ended since.
                let more = entry.reserved.minus(pending.reserved);
                if !more.is_zero() {
                    authorize(more)?;
                }
                for meter in Meter::ALL {
                    ensure!(
                        entry.cost[meter] <= pending.reserved[meter]
                            || !self.is_budgeted(grant, meter),
                        "it costs more than it reserved from the {meter} budget"
                    );
                }
            }
        }
        Ok(Effect::Spend)
    }

    pub(super) fn spend(&mut self, entry: Entry) {
        let earlier = entry.began.and_then(|began| self.pending.remove(&began));
        self.debit(&entry, earlier.map_or_else(Cost::default, |pending| pending.reserved));
        if entry.outcome == Outcome::Pending {
            self.pending.insert(entry.began.unwrap_or(entry.seq), entry);
        }
    }

    pub(super) fn end(&mut self, entry: &Entry) {
        self.running.retain(|start| (&start.session, &start.run) != (&entry.session, &entry.run));
        while let Some(mounted) =
            self.mounts.iter().find(|mounted| entry.run.is_some() && mounted.mount.run == entry.run)
        {
            self.unmount(&mounted.mount.id.clone());
        }
    }
}

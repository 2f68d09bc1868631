//! Sub-agents: who started each, what it may be given, and what ends with it.

use serde::{Deserialize, Serialize};

use super::{Held, Standing, State, Subject};
use crate::{
    Action, Budget, Did, Entry, Invalid, Permission, SourceKind, Terms, WorldPath, ensure,
};

/// How many generations of sub-agents there may be beneath a computer.
pub const MAX_DEPTH: usize = 8;

/// A sub-agent whose sandbox is up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Agent {
    did: Did,
    session: Option<String>,
    depth: usize,
    /// The mount whose tool server it is.
    serves: Option<WorldPath>,
}

impl State {
    /// The whole of each grant that `subject` holds for the server of the mount at `server`, to be
    /// passed on to that.
    pub fn held_for(&self, subject: Subject<'_>, server: &WorldPath) -> Vec<Terms> {
        let is_for_it = |held: &&Held| {
            held.terms().server.as_ref() == Some(server)
                && held.grant().delegation().aud == *subject.actor
                && self.is_in(held, subject.session)
                && self.standing(held, subject.time) == Standing::Active
        };
        // The limits of its own would start anew, and those above it hold anyway.
        let whole = |held: &Held| Terms {
            hide: Default::default(),
            budgets: Vec::new(),
            parent: Some(held.id()),
            ..held.terms().clone()
        };
        self.grants.iter().filter(is_for_it).map(whole).collect()
    }

    /// `wanted` as a part of the oldest grant of `subject` that has all of it. Without an expiry, it
    /// gets that grant's. The error tells nothing that `subject` could not see.
    pub fn derive(&self, subject: Subject<'_>, wanted: &Terms) -> Result<Terms, Invalid> {
        let mut closest = Invalid::new(format!("you hold no grant that covers {}", wanted.path));
        let has_path = |held: &&Held| {
            [false, true]
                .iter()
                .any(|is_folder| self.covers(held, &wanted.path, *is_folder, Permission::Read))
        };
        for held in
            self.usable(subject).filter(has_path).filter(|held| held.terms().server.is_none())
        {
            let terms = Terms {
                mount: held.terms().mount.clone(),
                expires: wanted.expires.or(held.terms().expires),
                parent: Some(held.id()),
                ..wanted.clone()
            };
            match self.chain(held).try_for_each(|link| fits(&terms, link.terms())) {
                Ok(()) => return Ok(terms),
                Err(reason) => closest = Invalid::new(format!("{}: {reason}", wanted.path)),
            }
        }
        Err(closest)
    }

    /// Checks the actor and the `parent` of an entry about a sandbox or a run.
    pub(super) fn check_descent(&self, entry: &Entry) -> Result<(), Invalid> {
        let is_own = entry.actor == self.identity.did;
        ensure!(self.is_agent(&entry.actor), "its actor is not the computer or a sub-agent");
        let is_birth = !is_own && entry.action == Action::SandboxStart;
        ensure!(
            entry.parent.is_some() == is_birth,
            "only a sub-agent's `sandbox.start` has a `parent`, and it must"
        );
        let is_served = |path: &WorldPath| {
            let mut mounts = self.mounts.iter().map(|mounted| &mounted.mount);
            is_birth && mounts.any(|mount| mount.path == *path && mount.kind() == SourceKind::Mcp)
        };
        ensure!(entry.path.as_ref().is_none_or(is_served), "its `path` is not a server's mount");
        if let Some(parent) = &entry.parent {
            ensure!(self.agent(&entry.actor).is_none(), "it starts what is already running");
            let depth = self.depth(parent, entry);
            let depth =
                depth.ok_or_else(|| Invalid::new("the sub-agent's parent is not running"))?;
            ensure!(depth < MAX_DEPTH, "sub-agents can be at most {MAX_DEPTH} deep");
        }
        ensure!(
            is_own || entry.action != Action::RunStart || self.depth(&entry.actor, entry).is_some(),
            "its actor is not the computer, or a sub-agent whose sandbox is up"
        );
        Ok(())
    }

    /// How many generations `agent` is beneath the computer, if it is up in the session of `entry`.
    pub(super) fn depth(&self, agent: &Did, entry: &Entry) -> Option<usize> {
        if *agent == self.identity.did {
            return Some(0);
        }
        self.agent(agent).filter(|agent| agent.session == entry.session).map(|agent| agent.depth)
    }

    /// Whether `agent` is the server of the mount at `path`.
    pub(super) fn serves(&self, agent: &Did, path: &WorldPath) -> bool {
        self.agent(agent).is_some_and(|agent| agent.serves.as_ref() == Some(path))
    }

    /// Takes note of a sub-agent, if `entry` starts one's sandbox.
    pub(super) fn admit(&mut self, entry: Entry) {
        if let Some(above) = entry.parent.as_ref().and_then(|parent| self.depth(parent, &entry)) {
            let Entry { actor: did, session, path: serves, .. } = entry;
            self.agents.push(Agent { did, session, depth: above + 1, serves });
        }
    }

    fn agent(&self, did: &Did) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.did == *did)
    }

    /// Ends the grants of a sub-agent whose sandbox has stopped.
    pub(super) fn dismiss(&mut self, agent: &Did) {
        self.agents.retain(|up| up.did != *agent);
        let is_its = |held: &Held| held.grant().delegation().aud == *agent;
        while let Some(held) = self.grants.iter().find(|held| is_its(held)) {
            self.revoke(held.id());
        }
        // Kept, these would make the state grow with every sub-agent. But a change that is still
        // open reaches the accounts above it through them.
        let is_clear = |change: &Entry| {
            change.actor == self.identity.did
                || change.grant.is_some_and(|id| self.held(id).is_some())
        };
        if self.unsettled().all(is_clear) {
            let is_up = |did: &Did| self.agents.iter().any(|up| up.did == *did);
            self.revoked.retain(|held| {
                let holder = &held.grant().delegation().aud;
                *holder == self.identity.did || is_up(holder)
            });
        }
    }
}

/// As the replay's own check, and also refuses a larger limit for a shorter period.
fn fits(terms: &Terms, above: &Terms) -> Result<(), Invalid> {
    terms.narrows(above)?;
    for budget in &terms.budgets {
        let outruns = |other: &Budget| {
            other.meter == budget.meter
                && budget.period.is_some_and(|period| Some(period) <= other.period)
                && budget.limit > other.limit
        };
        ensure!(
            !above.budgets.iter().any(outruns),
            "the {} budget is larger than the parent grant's",
            budget.meter
        );
    }
    Ok(())
}

//! What leaves a computer: requests, the mark that stops them, and those with no known outcome.

use serde::{Deserialize, Serialize};

use super::{Effect, Mounted, State};
use crate::{
    Action, Cost, Entry, GrantId, Invalid, Meter, Net, Outcome, Permission, Time, Url, WorldPath,
    ensure,
};

/// The most effects that may be unknown before no more may begin.
pub const MAX_UNKNOWN: usize = 1024;
const MAX_METHOD: usize = 64;
const MAX_MODEL: usize = 256;
/// The most bytes that a replay keeps of the reason why an effect is unknown.
const MAX_KEPT_REASON: usize = 1024;

/// That the computer has seen something sensitive.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The entry that made it.
    pub seq: u64,
    /// Its time.
    pub time: Time,
    /// The sensitive mount.
    pub path: WorldPath,
}

impl State {
    /// The mark, if the computer has one.
    pub fn mark(&self) -> Option<&Mark> {
        self.mark.as_ref()
    }

    /// The results of the requests whose outcome is unknown, oldest first.
    pub fn unknown_effects(&self) -> &[Entry] {
        &self.unknown
    }

    /// Whether the mark stops this kind of action on `mounted`.
    pub(super) fn is_stopped(&self, mounted: &Mounted, permission: Permission) -> bool {
        let options = &mounted.mount.options;
        self.mark.is_some()
            && !options.sensitive
            && !options.cleared
            && (permission != Permission::Read || mounted.mount.kind().is_remote())
    }

    pub(super) fn check_mark(&self, entry: &Entry) -> Result<Effect, Invalid> {
        let is_sensitive = |path: &WorldPath| {
            self.mounts
                .iter()
                .any(|mounted| mounted.mount.options.sensitive && mounted.mount.path == *path)
        };
        let path = entry
            .path
            .clone()
            .filter(is_sensitive)
            .ok_or_else(|| Invalid::new("a mark names no sensitive mount"))?;
        ensure!(self.mark.is_none(), "the computer is marked already");
        ensure!(
            self.is_agent(&entry.actor) && entry.outcome == Outcome::Ok,
            "it does not have the fields of a mark"
        );
        Ok(Effect::Mark(Some(Mark { seq: entry.seq, time: entry.time, path })))
    }

    pub(super) fn check_unmark(&self, seq: u64) -> Result<Effect, Invalid> {
        ensure!(
            self.mark.as_ref().is_some_and(|mark| mark.seq == seq),
            "entry {seq} is not the computer's mark"
        );
        // Only the start of a request marks, so the rest of its reply would come in unmarked.
        let is_sensitive = |entry: &Entry| {
            let mounted = entry.grant.and_then(|id| self.mount_of(self.held(id)?));
            entry.net.is_some() && mounted.is_some_and(|mounted| mounted.mount.options.sensitive)
        };
        ensure!(
            !self.unsettled().any(is_sensitive),
            "a request to a sensitive mount is still open"
        );
        Ok(Effect::Mark(None))
    }

    /// Checks what is particular to the mount of an action that begins, and that `grant` allows.
    pub(super) fn check_source(&self, entry: &Entry, grant: GrantId) -> Result<(), Invalid> {
        let Some(Mounted { mount, .. }) = self.held(grant).and_then(|held| self.mount_of(held))
        else {
            return Ok(());
        };
        ensure!(
            !mount.options.sensitive || self.mark.is_some(),
            "it used a sensitive mount, and the computer is not marked"
        );
        let (Some(net), Some(site)) = (&entry.net, mount.site()) else { return Ok(()) };
        let url: Url = net.url.parse()?;
        ensure!(
            url.to_string() == net.url
                && site.place(&url, &mount.path) == entry.path
                && site.is_tunnel() == (net.method == Net::TUNNEL),
            "no grant allowed `{}`: its URL is not at its path",
            entry.action
        );
        ensure!(net.secret == mount.options.secret, "its secret is not its mount's");
        // What passes inside these is no request, and can be neither counted nor approved.
        let is_socket = net.method == Net::WEBSOCKET;
        let is_counted = [Meter::Calls, Meter::Tokens, Meter::MicroUsd]
            .into_iter()
            .any(|meter| self.headroom(grant, meter, entry.time).is_some());
        ensure!(
            !(is_socket && is_counted),
            "a WebSocket cannot be held to a budget of calls, tokens or dollars"
        );
        ensure!(
            entry.approval.is_none() || !(is_socket || site.is_tunnel()),
            "a WebSocket or a tunnel cannot be approved"
        );
        ensure!(
            !net.is_effect() || self.unknown.len() < MAX_UNKNOWN,
            "{MAX_UNKNOWN} effects are unknown and not settled"
        );
        Ok(())
    }

    pub(super) fn keep_unknown(&mut self, result: &Entry) {
        let shorten = |reason: &str| reason[..reason.floor_char_boundary(MAX_KEPT_REASON)].into();
        self.unknown
            .push(Entry { reason: result.reason.as_deref().map(shorten), ..result.clone() });
    }
}

/// What a grant must have left for `entry` to begin. Any request that can change something may
/// run a model, whatever it reserves.
pub(super) fn least(entry: &Entry) -> Cost {
    let may_run = entry.net.as_ref().is_some_and(|net| net.permission() == Permission::Write);
    let mut least = entry.cost.plus(entry.reserved);
    for meter in Meter::ALL.into_iter().filter(|meter| meter.is_of_model()) {
        least[meter] = least[meter].max(may_run.into());
    }
    least
}

/// Checks that the figures of an action that was allowed agree with what it says happened.
pub(super) fn check_account(entry: &Entry) -> Result<(), Invalid> {
    let Some(net) = &entry.net else {
        let all = entry.cost.plus(entry.reserved);
        let calls = u64::from(entry.action == Action::ToolCall);
        ensure!(
            all[Meter::Calls] == calls && all[Meter::Tokens] == 0 && all[Meter::MicroUsd] == 0,
            "an action on a file costs only bytes, and a tool's one call more"
        );
        return Ok(());
    };
    if entry.outcome == Outcome::Pending {
        ensure!(entry.reserved[Meter::Calls] == 1, "a request reserves one call");
        return Ok(());
    }
    let cost = entry.cost;
    let has_left = net.status.is_some() || cost[Meter::Read] > 0 || cost[Meter::Write] > 0;
    ensure!(
        (has_left.into()..=1).contains(&cost[Meter::Calls]),
        "a request costs one call, or none if nothing was sent"
    );
    ensure!(
        net.usage.as_ref().is_none_or(|usage| usage.total() == cost[Meter::Tokens]),
        "its tokens are not those of its usage"
    );
    ensure!(
        net.unknown == (cost[Meter::Calls] == 1 && net.is_in_doubt()),
        "it is `unknown` exactly if it was sent to change something, and got no answer"
    );
    Ok(())
}

/// Checks an entry's `net` by itself.
pub(super) fn check_fields(entry: &Entry) -> Result<(), Invalid> {
    // A question with none is about a call to a tool.
    ensure!(
        entry.net.is_some() == (entry.action == Action::NetRequest)
            || entry.action == Action::ApprovalRequest,
        "only a request has a `net`, and every request has one"
    );
    let Some(net) = &entry.net else { return Ok(()) };
    ensure!(
        net.method.len() <= MAX_METHOD
            && net
                .usage
                .iter()
                .flat_map(|usage| &usage.model)
                .all(|model| model.len() <= MAX_MODEL),
        "its method or its model is too long"
    );
    ensure!(
        !net.method.is_empty() || entry.outcome == Outcome::Denied,
        "only a refusal may lack a method"
    );
    ensure!(
        (entry.began.is_some() && entry.outcome != Outcome::Pending) || **net == net.request(),
        "only a result says how a request went"
    );
    Ok(())
}

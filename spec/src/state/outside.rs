//! What leaves a computer: requests, the mark that stops them, and those with no known outcome.

use serde::{Deserialize, Serialize};

use super::{Effect, Mounted, State};
use crate::{Action, Entry, Invalid, Net, Outcome, Permission, Time, Url, WorldPath, ensure};

/// The most effects that may be unknown before no more may begin.
pub const MAX_UNKNOWN: usize = 1024;
const MAX_METHOD: usize = 64;
const MAX_MODEL: usize = 256;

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
            && (permission != Permission::Read || mounted.mount.is_site())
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

    /// Checks what is particular to the mount of an action that begins, and is allowed otherwise.
    pub(super) fn check_source(&self, entry: &Entry, mounted: &Mounted) -> Result<(), Invalid> {
        let mount = &mounted.mount;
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
        ensure!(
            !net.is_effect() || self.unknown.len() < MAX_UNKNOWN,
            "{MAX_UNKNOWN} effects are unknown and not settled"
        );
        Ok(())
    }
}

/// Checks an entry's `net` by itself.
pub(super) fn check_fields(entry: &Entry) -> Result<(), Invalid> {
    let is_request = matches!(entry.action, Action::NetRequest | Action::ApprovalRequest);
    ensure!(
        entry.net.is_some() == is_request,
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
        entry.began.is_some() && entry.outcome != Outcome::Pending || **net == net.request(),
        "only a result says how a request went"
    );
    ensure!(
        !net.unknown || net.is_effect(),
        "only a request that changes something can be `unknown`"
    );
    Ok(())
}

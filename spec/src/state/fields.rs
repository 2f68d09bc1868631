//! Which fields an entry may carry, whatever came before it.

use crate::{Action, Entry, Invalid, Outcome, ensure};

/// The most bytes in a `session`, a `run`, a `via` or a `salt`, all of which a replay keeps.
pub(super) const MAX_NAME: usize = 256;

pub(super) fn check(entry: &Entry) -> Result<(), Invalid> {
    let mut names =
        [&entry.session, &entry.run, &entry.via].into_iter().flatten().chain([&entry.salt]);
    ensure!(
        names.all(|name| name.len() <= MAX_NAME),
        "its session, run, via or salt is longer than {MAX_NAME} bytes"
    );
    ensure!(
        entry.count.is_none() || entry.outcome == Outcome::Denied,
        "only a refusal has a `count`"
    );
    ensure!(
        entry.reason.is_none() || entry.outcome != Outcome::Pending,
        "a pending entry has no `reason`"
    );
    ensure!(
        entry.approval.is_none() || entry.outcome != Outcome::Denied,
        "a refusal uses no approval"
    );
    if entry.action.is_in_world() {
        ensure!(
            entry.command.is_none()
                && entry.command_hash.is_none()
                && entry.executable.is_none()
                && entry.status.is_none()
                && entry.backend.is_none()
                && entry.image.is_none()
                && entry.tools.is_empty(),
            "`{}` has fields that belong to a run or a sandbox",
            entry.action
        );
    } else {
        ensure!(
            entry.cost.is_zero()
                && entry.reserved.is_zero()
                && entry.began.is_none()
                && entry.to.is_none()
                && entry.approval.is_none(),
            "`{}` has fields that belong to an action in the world",
            entry.action
        );
    }
    ensure!(
        entry.plea.is_some() == (entry.action == Action::GrantRequest),
        "only a `grant.request` has a `plea`, and it must"
    );
    ensure!(
        entry.port.is_some() == matches!(entry.action, Action::PortOpen | Action::PortClose),
        "only a `port.open` or a `port.close` has a `port`, and it must"
    );
    ensure!(
        entry.parent.is_none() || entry.action == Action::SandboxStart,
        "only a `sandbox.start` has a `parent`"
    );
    super::messages::check_fields(entry)?;
    super::outside::check_fields(entry)
}

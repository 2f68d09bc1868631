//! What the host's user does to a sandbox from outside: its sleep, and the ports that lead in.

use super::{Effect, State};
use crate::{Action, Entry, Invalid, Outcome, ensure};

impl State {
    /// The sessions whose sandboxes are hibernated.
    pub fn asleep(&self) -> &[String] {
        &self.asleep
    }

    pub(super) fn is_asleep(&self, session: Option<&str>) -> bool {
        self.asleep.iter().any(|asleep| Some(asleep.as_str()) == session)
    }

    pub(super) fn check_sleep(&self, entry: &Entry) -> Result<Effect, Invalid> {
        ensure!(entry.actor == self.identity.did, "its actor is not the computer");
        ensure!(
            entry.session.is_some()
                && (entry.run.is_none() || entry.port.is_some())
                && entry.command.is_none()
                && entry.path.is_none()
                && entry.grant.is_none()
                && entry.outcome == Outcome::Ok,
            "it does not have the fields of a `{}`",
            entry.action
        );
        if entry.port.is_some() {
            return Ok(Effect::None);
        }
        ensure!(self.is_up(entry), "its sandbox is not up");
        let wakes = entry.action == Action::SandboxWake;
        ensure!(
            self.is_asleep(entry.session.as_deref()) == wakes,
            "a hibernated sandbox, and no other, can wake"
        );
        Ok(match entry.action {
            Action::SandboxHibernate => Effect::Sleep,
            Action::SandboxWake => Effect::Wake,
            _ => Effect::None,
        })
    }
}

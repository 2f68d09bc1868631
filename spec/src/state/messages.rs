//! A session's messages: their arrival, each delivery, and what came of it.

use super::fields::MAX_NAME;
use super::{Effect, State};
use crate::Action::{MessageArrive, MessageDeliver, MessageFail, MessageReply};
use crate::{Entry, Invalid, Outcome, ensure};

impl State {
    pub(super) fn check_message(&self, entry: &Entry) -> Result<Effect, Invalid> {
        ensure!(entry.actor == self.identity.did, "its actor is not the computer");
        let fits = match (entry.action, entry.outcome) {
            (MessageArrive | MessageDeliver, Outcome::Ok) => entry.content.is_some(),
            (MessageReply, Outcome::Ok) => true,
            (MessageReply | MessageFail, Outcome::Failed) => entry.content.is_none(),
            _ => false,
        };
        ensure!(
            fits && entry.session.is_some()
                && entry.run.is_none()
                && entry.via.is_none()
                && entry.command.is_none()
                && entry.path.is_none()
                && entry.grant.is_none(),
            "it does not have the fields of a `{}`",
            entry.action
        );
        ensure!(
            entry.action != MessageDeliver
                || self.is_up(entry) && !self.is_asleep(entry.session.as_deref()),
            "its sandbox is not awake"
        );
        Ok(Effect::None)
    }
}

pub(super) fn check_fields(entry: &Entry) -> Result<(), Invalid> {
    let follows = matches!(entry.action, MessageDeliver | MessageReply | MessageFail);
    ensure!(
        entry.sender.is_some() == (follows || entry.action == MessageArrive),
        "only an entry about a message has a `sender`, and it must"
    );
    ensure!(
        entry.sender.as_ref().is_none_or(|sender| sender.len() <= MAX_NAME),
        "its sender is longer than {MAX_NAME} bytes"
    );
    ensure!(
        entry.message.is_some() == follows && entry.message.is_none_or(|seq| seq < entry.seq),
        "only what follows a message's arrival names it in `message`, and it must"
    );
    Ok(())
}

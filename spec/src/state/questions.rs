//! What waits for the owner: actions that need an approval, and grants that an agent asked for.

use serde::{Deserialize, Serialize};

use super::{Effect, State};
use crate::{Action, Digest, Entry, Invalid, Net, Outcome, Time, ensure};

/// The most questions of each kind that may be open at once.
pub const MAX_QUESTIONS: usize = 64;
/// How long a question, and an approval that has not been used, last from the asking.
const LIFETIME: i64 = 24 * 3600;
/// The most bytes in a question's entry, which a replay keeps.
const MAX_QUESTION: usize = 16 << 10;

/// An `approval.request` or a `grant.request` that is still of use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Its entry.
    pub entry: Entry,
    /// The hash of its line, which the owner's answer names.
    pub hash: Digest,
    /// Whether the owner has approved it, and the action has yet to happen.
    pub approved: bool,
}

impl Question {
    /// Whether `action` is exactly what this asks about.
    pub fn is_about(&self, action: &Entry) -> bool {
        // A retry has another `head`. All of it that matters is in `content`.
        let target =
            |entry: &Entry| entry.net.as_ref().map(|net| Net { head: None, ..net.request() });
        let asked = &self.entry;
        asked.content.is_some()
            && matches!(
                action.action,
                Action::ApprovalRequest | Action::NetRequest | Action::ToolCall
            )
            && (&asked.actor, &asked.session, &asked.path, asked.content)
                == (&action.actor, &action.session, &action.path, action.content)
            && target(asked) == target(action)
    }

    fn is_live(&self, time: Time) -> bool {
        time.seconds().saturating_sub(self.entry.time.seconds()) < LIFETIME
    }
}

impl State {
    /// The questions that are open, or approved and not yet used, oldest first.
    pub fn questions(&self, time: Time) -> impl Iterator<Item = &Question> {
        self.questions.iter().filter(move |question| question.is_live(time))
    }

    pub(super) fn check_question(&self, entry: &Entry) -> Result<Effect, Invalid> {
        let is_approval = entry.action == Action::ApprovalRequest;
        ensure!(
            self.is_agent(&entry.actor)
                && entry.outcome == Outcome::Ok
                && entry.session.is_some()
                && entry.grant.is_none()
                && entry.path.is_some() == is_approval
                && entry.content.is_some() == is_approval
                && entry.to_line()?.len() <= MAX_QUESTION,
            "it does not have the fields of a `{}`, or is too long",
            entry.action
        );
        let open =
            self.questions(entry.time).filter(|question| question.entry.action == entry.action);
        ensure!(
            open.count() < MAX_QUESTIONS,
            "more than {MAX_QUESTIONS} requests wait for the owner"
        );
        Ok(Effect::Ask)
    }

    pub(super) fn check_answer(
        &self,
        hash: Digest,
        approves: bool,
        time: Time,
    ) -> Result<Effect, Invalid> {
        let question = self.questions(time).find(|question| question.hash == hash);
        ensure!(
            question.is_some_and(|question| !(approves && question.approved)),
            "it answers no open request"
        );
        Ok(Effect::Answer(hash, approves))
    }

    /// Checks that an action which names an approval is the one that was approved.
    pub(super) fn check_approval(&self, entry: &Entry) -> Result<(), Invalid> {
        let Some(seq) = entry.approval else { return Ok(()) };
        let question = self.questions(entry.time).find(|question| question.entry.seq == seq);
        ensure!(
            question.is_some_and(|question| question.approved && question.is_about(entry)),
            "no grant allowed `{}`: the owner did not approve exactly this, or it was done before",
            entry.action
        );
        Ok(())
    }

    /// Adds the question that is now the head of the log.
    pub(super) fn ask(&mut self, entry: Entry) {
        self.questions.retain(|question| question.is_live(entry.time));
        self.questions.push(Question { entry, hash: self.head, approved: false });
    }

    /// Only the approval of an action leaves anything to be used.
    pub(super) fn answer(&mut self, hash: Digest, approves: bool) {
        self.questions.retain_mut(|question| {
            question.approved |= question.hash == hash;
            question.hash != hash || (approves && question.entry.action == Action::ApprovalRequest)
        });
    }
}

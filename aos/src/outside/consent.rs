//! Holds a call to a tool until the owner has approved exactly it.

use arc_spec::{Action, Digest, Entry, WorldPath};
use tokio::time::{Instant, timeout_at};

use super::Border;
use super::asking::PATIENCE;
use crate::ErrorKind;

/// The longest input that is put to the owner, and stored until they answer.
const MAX_ASKED: usize = 1 << 20;

impl Border {
    /// The approval for this call, which it must use before any other task runs. There is none if
    /// the call needs none, or is to be refused. An error is fit for the agent.
    pub(crate) async fn consent(
        &self,
        tool: &WorldPath,
        input: &[u8],
    ) -> Result<Option<u64>, String> {
        let Self { network, door, .. } = self;
        let (mut narrowed, mut asked) = (network.monitor.narrowings(), None);
        let deadline = Instant::now() + PATIENCE;
        while door.lacks_approval(tool, input) {
            if input.len() > MAX_ASKED {
                return Err(format!("an input over {MAX_ASKED} bytes cannot be approved"));
            }
            let (path, content) = (Some(tool.clone()), Some(Digest::of(input)));
            let question = Entry { path, content, ..door.blank(Action::ApprovalRequest) };
            let seq = match door.question(|open| open.is_about(&question)) {
                Some(open) if open.approved => {
                    network.spend(open.entry.seq);
                    return Ok(Some(open.entry.seq));
                }
                Some(open) => open.entry.seq,
                // It was denied, unless a twin of this call got the approval.
                None if asked.is_some_and(|seq| !network.is_spent(seq)) => break,
                None => self.put(question, input).map_err(|error| match error.kind {
                    ErrorKind::Input => "too many requests wait for your owner",
                    _ => "its request for approval cannot be recorded",
                })?,
            };
            asked = Some(seq);
            if !matches!(timeout_at(deadline, narrowed.changed()).await, Ok(Ok(()))) {
                return Err(format!(
                    "it waits for your owner's approval, as request {seq}; repeat it unchanged later"
                ));
            }
        }
        Ok(None)
    }
}

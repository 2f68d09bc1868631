//! Calls a tool in a world. Every way in comes through here.

use std::time::Duration;

use arc_afs::Shelf;
use arc_spec::{Denial, WorldPath};
use tokio::sync::OwnedSemaphorePermit;

use super::View;
use crate::monitor::Stop;

/// The most bytes that a tool is given, and that it may answer with.
pub(crate) const MAX_TOOL_BYTES: usize = 16 << 20;
/// How many of one mount's tools a sandbox may run at once. More wait their turn.
pub(super) const MAX_TURNS: usize = 16;
/// How long a tool has to answer.
const PATIENCE: Duration = Duration::from_secs(300);

/// Why a call gave no result.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("{0}")]
    Refused(Stop),
    #[error("{0}")]
    Failed(String),
}

impl CallError {
    /// What the caller is told. What is out of sight is refused alike, whatever the reason.
    pub(crate) fn told(&self) -> String {
        match self {
            Self::Refused(Stop::Denied(Denial::NotMounted | Denial::Hidden)) => {
                Denial::NotGranted.to_string()
            }
            Self::Refused(Stop::Denied(Denial::ReadOnly)) => {
                "no grant lets you run it; that takes `--allow exec`".into()
            }
            other => other.to_string(),
        }
    }
}

impl View {
    /// Waits for a turn at the mount that has `path`, so that a dead source holds up no other.
    pub(crate) async fn turn(&self, path: &WorldPath) -> Option<OwnedSemaphorePermit> {
        let turns = {
            let attached = self.attached.lock();
            attached.iter().find(|(top, _)| path.is_within(top))?.1.turns.clone()
        };
        turns.acquire_owned().await.ok()
    }

    /// Runs the tool at `path`. Dropping the future interrupts it.
    pub(crate) async fn call(
        &self,
        path: &WorldPath,
        input: Vec<u8>,
    ) -> Result<Vec<u8>, CallError> {
        let too_much = |what| format!("its {what} is over the limit of {MAX_TOOL_BYTES} bytes");
        if input.len() > MAX_TOOL_BYTES {
            return Err(CallError::Failed(too_much("input")));
        }
        // Its request is decided, charged and recorded as any other, and is cut as any other.
        if let Some((source, tool)) = self.source_of(path).filter(|_| self.door.may_request(path)) {
            return source.call(&tool, input).await.map_err(CallError::Failed);
        }
        self.door.conclude().await;
        let approval = self.border.consent(path, &input).await.map_err(CallError::Failed)?;
        let calling =
            self.door.begin_call(path, &input, approval).await.map_err(CallError::Refused)?;
        let fail = |reason: String| {
            calling.fail(&reason);
            CallError::Failed(reason)
        };
        let (source, tool) =
            self.source_of(path).ok_or_else(|| fail("its source could not be opened".into()))?;
        let answer = tokio::select! {
            answer = source.call(&tool, input) => answer,
            stop = calling.ended() => {
                calling.fail(stop);
                return Err(CallError::Refused(stop));
            }
            () = tokio::time::sleep(PATIENCE) => {
                return Err(fail(format!("it gave no answer in {} seconds", PATIENCE.as_secs())));
            }
        };
        source.files().as_shelf().into_iter().for_each(Shelf::outdate);
        let said = answer.as_deref().unwrap_or_else(|reason| reason.as_bytes());
        if said.len() > MAX_TOOL_BYTES {
            return Err(fail(too_much("answer")));
        }
        calling.finish(said, answer.is_err()).map_err(CallError::Refused)?;
        answer.map_err(CallError::Failed)
    }
}

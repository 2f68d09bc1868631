//! Holds a request until the owner has approved exactly it.

use std::fs;
use std::time::Duration;

use arc_gateway::Request;
use arc_spec::{Action, Digest, Entry, Outcome};

use super::refusals::Reason;
use super::{Border, Network};
use crate::{ErrorKind, Result, files};

/// How long a request is held. After that, an approval serves its retry.
const PATIENCE: Duration = Duration::from_secs(300);
/// Headers that differ between two tries of one request, and say nothing of what it does.
const INCIDENTAL: [&str; 8] = [
    "content-length",
    "date",
    "traceparent",
    "tracestate",
    "x-request-id",
    "x-stainless-retry-count",
    "amz-sdk-request",
    "amz-sdk-invocation-id",
];

/// Waits for an approval of `request`, and returns what was approved and the question's `seq`.
pub(super) async fn ask(
    border: &Border,
    request: &mut Request,
    action: &Entry,
) -> Result<(Digest, u64), Reason> {
    let Border { network, door, .. } = border;
    let whole = spell_out(request, action).await?;
    let content = Digest::of(&whole);
    let question = Entry {
        action: Action::ApprovalRequest,
        outcome: Outcome::Ok,
        content: Some(content),
        ..action.clone()
    };
    let mut narrowed = network.monitor.narrowings();
    let seq = match door.question(|asked| asked.is_about(&question)) {
        Some(asked) => asked.entry.seq,
        None => {
            let put = || {
                let path = network.store.asked(content);
                let _one_at_a_time = network.asking.lock();
                path.parent().map_or(Ok(()), files::make_folder)?;
                files::write(&path, &whole).and_then(|()| door.put(question))
            };
            let refused = |error: crate::Error| {
                if error.kind == ErrorKind::Input { Reason::Crowded } else { Reason::Unrecorded }
            };
            let seq = put().map_err(refused);
            network.forget_answered();
            seq?
        }
    };
    let answer = async {
        loop {
            match door.question(|asked| asked.entry.seq == seq) {
                None => return Err(Reason::Declined),
                Some(asked) if asked.approved => return Ok((content, seq)),
                Some(_) => drop(narrowed.changed().await),
            }
        }
    };
    tokio::time::timeout(PATIENCE, answer).await.unwrap_or(Err(Reason::Unanswered(seq)))
}

impl Network {
    /// Deletes the stored requests that no longer wait for anybody.
    pub(crate) fn forget_answered(&self) {
        let _one_at_a_time = self.asking.lock();
        let waiting: Vec<_> = self.monitor.read(|state| {
            let open = state
                .questions(state.clock(crate::ambient::now()))
                .filter(|question| !question.approved);
            open.filter_map(|question| Some(self.store.asked(question.entry.content?))).collect()
        });
        let stored = self
            .store
            .asked(Digest::default())
            .parent()
            .map(fs::read_dir)
            .into_iter()
            .flatten()
            .flatten()
            .flatten();
        // One that stays is tried again the next time.
        stored
            .map(|file| file.path())
            .filter(|path| !waiting.contains(path))
            .for_each(|path| drop(fs::remove_file(path)));
    }
}

/// The request as the owner sees it: its line, its headers in order of name, and its body.
async fn spell_out(request: &mut Request, action: &Entry) -> Result<Vec<u8>, Reason> {
    let body = request.body().await.map_err(Reason::Unreadable)?;
    let url = action
        .net
        .as_ref()
        .and_then(|net| net.url.parse::<arc_spec::Url>().ok())
        .ok_or(Reason::Malformed)?;
    let mut headers: Vec<(&str, &[u8])> = request
        .headers()
        .filter(|(name, value)| !INCIDENTAL.contains(name) || value.len() > 64)
        .collect();
    headers.sort_by_key(|(name, _)| *name);
    let mut whole =
        format!("{} {}{}\n", request.method(), url.origin(), request.raw_target()).into_bytes();
    for (name, value) in headers {
        whole.extend([name.as_bytes(), b": ", value, b"\n"].concat());
    }
    whole.push(b'\n');
    whole.extend(body);
    Ok(whole)
}

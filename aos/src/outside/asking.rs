//! Holds a request until the owner has approved exactly it.

use std::fs;
use std::time::Duration;

use arc_gateway::Request;
use arc_spec::{Action, Digest, Entry, MAX_QUESTIONS, Outcome, Url};
use tokio::sync::watch;
use tokio::time::Instant;

use super::refusals::Reason;
use super::{Border, Network};
use crate::{ErrorKind, Result, files};

/// How long a request is held. After that, an approval serves its retry.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);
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

/// A request that has been put to the owner.
pub(super) struct Asked {
    content: Digest,
    /// The `seq` of the question.
    seq: u64,
    deadline: Instant,
}

impl Asked {
    pub(super) fn is_approved(&self, border: &Border) -> bool {
        border
            .door
            .question(|question| question.approved && question.entry.seq == self.seq)
            .is_some()
    }

    /// Has `action` use the approval up.
    pub(super) fn spend(&self, border: &Border, action: &mut Entry) {
        (action.content, action.approval) = (Some(self.content), Some(self.seq));
        border.network.spend(self.seq);
    }

    /// Asks, unless that is done, and waits until the owner has given any order.
    pub(super) async fn wait(
        asked: &mut Option<Self>,
        border: &Border,
        request: &mut Request,
        action: &Entry,
        mut narrowed: watch::Receiver<()>,
    ) -> Result<(), Reason> {
        // If a twin of this request got the approval, this one needs another.
        asked.take_if(|asked| border.network.is_spent(asked.seq));
        let Some(Self { seq, deadline, .. }) = *asked else {
            return Self::ask(border, request, action).await.map(|new| *asked = Some(new));
        };
        border.door.question(|question| question.entry.seq == seq).ok_or(Reason::Declined)?;
        tokio::time::timeout_at(deadline, narrowed.changed())
            .await
            .map(drop)
            .map_err(|_| Reason::Unanswered(seq))
    }

    async fn ask(border: &Border, request: &mut Request, action: &Entry) -> Result<Self, Reason> {
        let whole = spell_out(request, action).await?;
        let content = Digest::of(&whole);
        let question = Entry {
            action: Action::ApprovalRequest,
            outcome: Outcome::Ok,
            content: Some(content),
            ..action.clone()
        };
        let earlier = border.door.question(|asked| asked.is_about(&question));
        let seq = earlier.map_or_else(|| border.put(question, &whole), |asked| Ok(asked.entry.seq));
        let seq = seq.map_err(|error| {
            if error.kind == ErrorKind::Input { Reason::Crowded } else { Reason::Unrecorded }
        })?;
        Ok(Self { content, seq, deadline: Instant::now() + PATIENCE })
    }
}

impl Border {
    /// Stores the `whole` of what `question` is about, asks it, and returns its `seq`.
    pub(super) fn put(&self, question: Entry, whole: &[u8]) -> Result<u64> {
        let path = self.network.store.asked(Digest::of(whole));
        let one_at_a_time = self.network.asking.lock();
        let stored = path.parent().map_or(Ok(()), files::make_folder);
        let seq =
            stored.and_then(|()| files::write(&path, whole)).and_then(|()| self.door.put(question));
        drop(one_at_a_time);
        self.network.forget_answered();
        seq
    }
}

impl Network {
    /// Notes that the approval of the question `seq` is used.
    pub(super) fn spend(&self, seq: u64) {
        let mut spent = self.asking.lock();
        spent.truncate(MAX_QUESTIONS);
        spent.push_front(seq);
    }

    pub(super) fn is_spent(&self, seq: u64) -> bool {
        self.asking.lock().contains(&seq)
    }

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

/// A request's line, and those of its headers that `is_given`, in order of name.
pub(super) fn spell_head(
    request: &Request,
    origin: &str,
    is_given: impl Fn(&str, &[u8]) -> bool,
) -> Vec<u8> {
    let mut headers: Vec<(&str, &[u8])> =
        request.headers().filter(|(name, value)| is_given(name, value)).collect();
    headers.sort_by_key(|(name, _)| *name);
    let mut head = format!("{} {origin}{}\n", request.method(), request.raw_target()).into_bytes();
    for (name, value) in headers {
        [name.as_bytes(), b": ", value, b"\n"].iter().for_each(|part| head.extend(*part));
    }
    head
}

/// The request as the owner sees it.
async fn spell_out(request: &mut Request, action: &Entry) -> Result<Vec<u8>, Reason> {
    let body = request.body().await.map_err(Reason::Unreadable)?;
    let url: Url =
        action.net.as_ref().and_then(|net| net.url.parse().ok()).ok_or(Reason::Malformed)?;
    let head = spell_head(request, &url.origin(), |name, value| {
        !INCIDENTAL.contains(&name) || value.len() > 64
    });
    Ok([&head[..], b"\n", &body].concat())
}

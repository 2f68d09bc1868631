//! Why a request was refused: a few words for the log, and a message that a model can act on.

use std::fmt;

use arc_gateway::Refusal;
use arc_spec::{Denial, Net};
use serde_json::{Map, json};

use super::repeats::First;
use crate::monitor::Stop;

pub(super) enum Reason {
    Denied(Denial),
    Unrecorded,
    Malformed,
    /// A WebSocket, under terms that only requests can be held to.
    NoSocket,
    /// The mount's secret, of this name, is not set.
    NoSecret(String),
    Repeated(First),
    /// Too many effects are unknown.
    Unsettled,
    /// The owner has not answered the question with this `seq` in time.
    Unanswered(u64),
    Declined,
    /// Too many requests wait for the owner.
    Crowded,
    /// The body could not be read for the owner to see.
    Unreadable(Refusal),
}

pub(super) fn of_stop(stop: Stop, net: &Net) -> Refusal {
    match stop {
        Stop::Denied(denial) => Reason::Denied(denial),
        Stop::Unrecorded => Reason::Unrecorded,
    }
    .refusal(net)
}

impl Reason {
    pub(super) fn refusal(self, net: &Net) -> Refusal {
        let Net { method, url, .. } = net;
        let ask = |allow: &str| {
            format!("To ask your owner, run: arc request URL --allow {allow} --purpose \"why\"")
        };
        let mut details = Map::new();
        let (status, kind, message) = match self {
            // What is hidden must not be told from what was never granted.
            Self::Denied(Denial::NotMounted | Denial::NotGranted | Denial::Hidden | Denial::Across | Denial::Pinned) => {
                (403, "not_granted", format!("{url} is not granted to this computer. {}", ask(net.permission().name())))
            }
            Self::Denied(Denial::Expired) => (403, "grant_expired", format!("The grant for {url} has expired. {}", ask(net.permission().name()))),
            Self::Denied(Denial::ReadOnly) => (403, "read_only", format!("Only GET and HEAD are granted on {url}, not {method}. {}", ask("write"))),
            Self::Denied(Denial::Budget) => {
                (403, "budget_spent", format!("The budget for {url} is spent. Do not retry: stop, and tell your owner. /world/.self/grants.json has the figures."))
            }
            Self::Denied(Denial::Marked) => {
                (403, "computer_marked", format!("This computer has read sensitive material, and {url} is not cleared for it. Only your owner can change that."))
            }
            Self::Denied(Denial::Unapproved) | Self::Declined => (403, "not_approved", format!("Your owner did not approve this {method} to {url}.")),
            Self::Unanswered(seq) => {
                details.insert("request".into(), json!(seq));
                (403, "approval_pending", format!("This {method} waits for your owner's approval, as request {seq}. Nothing was sent. Repeat it unchanged later."))
            }
            Self::Crowded => (403, "too_many_requests_waiting", "Too many requests wait for your owner. Nothing was sent.".into()),
            Self::NoSocket => (426, "websocket_refused", format!("The terms for {url} hold only for plain HTTP requests. Use those instead of a WebSocket.")),
            Self::NoSecret(name) => (403, "secret_missing", format!("The secret {name} is not set. Your owner can set it with `arc secret set`.")),
            Self::Repeated(First { seq, outcome, status }) => {
                details.extend([("first".into(), json!(seq)), ("outcome".into(), json!(outcome)), ("status".into(), json!(status))]);
                (409, "already_sent", format!("A request with this Idempotency-Key was sent before, and its outcome is `{outcome}`. It was not sent again."))
            }
            Self::Unsettled => (403, "effects_unsettled", "Too many earlier requests have no known outcome. Your owner must settle them with `arc effects`.".into()),
            Self::Unrecorded => (403, "not_recorded", "The computer's log cannot be written, so nothing may leave. Tell your owner.".into()),
            Self::Malformed => (400, "bad_request", "The method or the path is too long, or not allowed.".into()),
            Self::Unreadable(refusal) => return refusal,
        };
        Refusal { status, kind, message, details }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denial) => denial.fmt(f),
            Self::Unrecorded => f.write_str("not recorded"),
            Self::Malformed => f.write_str("bad request"),
            Self::NoSocket => f.write_str("no WebSocket under these terms"),
            Self::NoSecret(name) => write!(f, "the secret {name} is not set"),
            Self::Repeated(first) => write!(f, "a repeat of entry {}", first.seq),
            Self::Unsettled => f.write_str("too many unknown effects"),
            Self::Unanswered(seq) => write!(f, "request {seq} is not answered yet"),
            Self::Declined => Denial::Unapproved.fmt(f),
            Self::Crowded => f.write_str("too many requests wait"),
            Self::Unreadable(refusal) => f.write_str(&refusal.kind.replace('_', " ")),
        }
    }
}

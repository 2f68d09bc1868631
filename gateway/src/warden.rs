//! What the gateway asks before anything leaves.

use std::sync::Arc;

use crate::{Request, Route, Usage};

/// Decides, meters and records. The gateway keeps no authority of its own.
pub trait Warden: Send + Sync + 'static {
    /// Leave for one exchange.
    type Pass: Pass;

    /// What is spoken at `target`, if anything is granted there. If not, the connection is closed.
    fn service(&self, target: &Target) -> Option<Service>;

    /// Checks and durably records a request or a tunnel, or records its refusal. Nothing is
    /// resolved, dialled or sent before it succeeds. It may wait long, and may be cancelled.
    fn admit(
        &self,
        request: &mut Request,
    ) -> impl Future<Output = Result<Self::Pass, Refusal>> + Send;

    /// Records a refusal that the gateway made by itself, before any admission.
    fn refused(&self, target: &Target, refusal: &Refusal);
}

/// One exchange that was admitted.
pub trait Pass: Send + Sync + 'static {
    /// How to reach the upstream, and with which secret.
    fn route(&self) -> Arc<Route>;

    /// Asks to pass these bytes of a body, a WebSocket message or a tunnel on. They are as the
    /// sandbox wrote them or will see them, so they never hold a secret.
    fn carry(&self, direction: Direction, bytes: &[u8]) -> Result<(), Refusal>;

    /// Completes when the leave is withdrawn. The exchange is then cut, even if it is quiet.
    fn withdrawn(&self) -> impl Future<Output = Refusal> + Send;

    /// Records the end. It is awaited exactly once, whatever happened, and before the client can
    /// tell that the reply is complete.
    fn settle(&self, report: Report) -> impl Future<Output = ()> + Send;
}

/// Where a sandbox connected to. It is the only name that is ever dialled for that connection.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    /// A lower-case DNS name with no final dot, or an IP address with no brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

/// What is spoken on a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Service {
    /// HTTP in TLS, which the gateway ends.
    Https,
    /// Plain HTTP.
    Http,
    /// Anything, passed on as it is.
    Tcp,
}

/// Which way bytes go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the sandbox.
    Sent,
    /// To the sandbox.
    Received,
}

/// How an exchange ended.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// How far it got.
    pub fate: Fate,
    /// Why it did not finish, if it did not. It holds no secret and no text of the upstream's.
    pub failure: Option<String>,
    /// What a model used. A request that may have reached a model always has it.
    pub usage: Option<Usage>,
}

/// What the upstream can have done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Nothing: no byte of the request was sent.
    Unsent,
    /// Anything: it was sent, in whole or in part, and no answer came.
    Unknown,
    /// It answered with this status.
    Answered(u16),
    /// A tunnel was connected.
    Connected,
}

/// A no, which the client gets as `{"error": {"type", "message"}}`.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct Refusal {
    /// The HTTP status: 403 for all that a retry cannot change.
    pub status: u16,
    /// The `type`, such as `budget_spent`.
    pub kind: &'static str,
    /// The `message`: the cause, and what a model can do about it.
    pub message: String,
    /// More fields for the `error` object.
    pub details: serde_json::Map<String, serde_json::Value>,
}

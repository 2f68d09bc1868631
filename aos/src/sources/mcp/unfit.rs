//! A server's answer that is over a limit.

use rmcp::model::RequestId;
use serde_json::json;

/// What it has too much of.
#[derive(Debug, thiserror::Error)]
#[error("its server's answer has {0}")]
pub(super) struct Unfit(pub String);

impl Unfit {
    /// The message that takes its place, as the answer to the request `id`.
    pub(super) fn answer_to(&self, id: RequestId) -> String {
        let error = json!({"code": -32603, "message": self.to_string()});
        json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string()
    }
}

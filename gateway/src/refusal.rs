//! The gateway's own refusals, and how any refusal looks to a client.

use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};

use crate::Refusal;
use crate::pipe::Pipe;

// These messages reach the sandbox and the log, so none may quote an upstream, a proxy or a secret.
impl Refusal {
    pub(crate) fn own(status: u16, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into(), details: serde_json::Map::new() }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::own(400, "bad_request", message)
    }

    pub(crate) fn unreachable(message: impl Into<String>) -> Self {
        Self::own(502, "upstream_unreachable", message)
    }

    pub(crate) fn upstream(message: impl Into<String>) -> Self {
        Self::own(502, "upstream_failed", message)
    }

    pub(crate) fn timeout(message: impl Into<String>) -> Self {
        Self::own(504, "upstream_timeout", message)
    }

    pub(crate) fn busy(what: &str) -> Self {
        Self::own(503, "gateway_busy", format!("Too many {what} at once. Let some finish first."))
    }

    pub(crate) fn stopping() -> Self {
        Self::own(503, "sandbox_stopping", "The sandbox is stopping.")
    }

    pub(crate) fn client_left() -> Self {
        Self::own(400, "client_left", "The client went away before the end.")
    }

    pub(crate) fn response(&self) -> Response<Pipe> {
        let mut error = self.details.clone();
        error.insert("type".into(), self.kind.into());
        error.insert("message".into(), self.message.as_str().into());
        let body = format!("{}\n", serde_json::json!({ "error": error }));

        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::FORBIDDEN);
        let mut response = Response::new(Pipe::whole(body.into()));
        *response.status_mut() = status;
        // A caller in this process can so tell it from an upstream's reply.
        response.extensions_mut().insert(self.clone());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if status.is_client_error() {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

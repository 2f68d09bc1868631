//! Why a request was not carried out, as a status and a body.

use std::fmt::Display;

use arc_aos::{Error, ErrorKind};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// What a route returns.
pub(crate) type Answer<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub error: Error,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error }
    }

    /// Also for what is another owner's, which must look the same.
    pub(crate) fn not_found(what: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, Error::input(format!("there is no {what}")))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Input => StatusCode::BAD_REQUEST,
            ErrorKind::Unverified => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::NoAuthority => StatusCode::FORBIDDEN,
            ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Error { kind, cause, fix } = self.error;
        let kind = match kind {
            ErrorKind::Input => "input",
            ErrorKind::Unverified => "unverified",
            ErrorKind::NoAuthority => "no_authority",
            ErrorKind::Busy => "busy",
            ErrorKind::Failed => "failed",
        };
        let body = json!({"error": {"type": kind, "message": cause, "fix": fix}});
        (self.status, Json(body)).into_response()
    }
}

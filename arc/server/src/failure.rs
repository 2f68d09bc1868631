//! Why a request was not carried out, as a status and a body.

use std::fmt::Display;

use arc_aos::{Error, ErrorKind};
use arc_owner::reports::wire::Fault;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

/// What a route returns.
pub(crate) type Answer<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub error: Error,
}

/// Why a request was not carried out.
#[derive(Serialize, ToSchema)]
pub(crate) struct Refusal {
    pub error: Fault,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error }
    }

    /// For what a keeper declines because of how things stand, which is no fault of the server's.
    pub(crate) fn declined(error: Error) -> Self {
        match error.kind {
            ErrorKind::Failed | ErrorKind::Input => Self::new(StatusCode::CONFLICT, error),
            _ => error.into(),
        }
    }

    /// For what a fleet cannot do just now.
    pub(crate) fn unavailable(error: Error) -> Self {
        match error.kind {
            ErrorKind::Input => error.into(),
            _ => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, Error { kind: ErrorKind::Busy, ..error })
            }
        }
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
    /// The error goes along, for the guard to reword.
    fn into_response(self) -> Response {
        let refusal = Refusal { error: self.error.clone().into() };
        (self.status, Extension(self.error), Json(refusal)).into_response()
    }
}

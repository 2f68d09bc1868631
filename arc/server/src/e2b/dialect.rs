//! Puts failures in the shapes by which the SDKs pick their exceptions.

use std::fmt::Display;

use arc_aos::Error;
use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::connect;
use crate::failure::Failure;

/// The most of a reason that is passed on.
const MAX_REASON: usize = 64 << 10;

pub(super) fn refusal(status: StatusCode, cause: impl Display) -> Failure {
    Failure::new(status, Error::input(cause))
}

/// The SDKs know a sandbox that is not running by this status, and the words "was not found".
pub(super) fn gone() -> Failure {
    let cause = "the sandbox was not found running: it was paused or killed, or its time was up";
    refusal(StatusCode::BAD_GATEWAY, cause)
}

/// A failure as the control API gives it.
pub(super) fn control_error(failure: &Failure) -> Value {
    json!({"code": failure.status.as_u16(), "message": words(&failure.error)})
}

/// A failure as the sandbox API gives it, which is Connect's way.
pub(super) fn sandbox_error(failure: &Failure) -> Value {
    let code = match failure.status.as_u16() {
        401 => "unauthenticated",
        403 => "permission_denied",
        404 => "not_found",
        409 => "already_exists",
        412 => "failed_precondition",
        429 | 507 => "resource_exhausted",
        400..500 => "invalid_argument",
        502 | 503 => "unavailable",
        504 => "deadline_exceeded",
        _ => "internal",
    };
    json!({"code": code, "message": words(&failure.error)})
}

pub(super) fn words(Error { cause, fix, .. }: &Error) -> String {
    fix.as_ref().map_or_else(|| cause.clone(), |fix| format!("{cause}; {fix}"))
}

/// It goes around the guard, whose refusals an SDK must be able to read too.
pub(crate) async fn translate(request: Request, next: Next) -> Response {
    let is_stream = request.headers().get(CONTENT_TYPE).is_some_and(|it| it == connect::STREAM);
    let shape: fn(&Failure) -> Response = match request.uri().path().split('/').nth(1) {
        Some("sandboxes" | "secrets" | "snapshots" | "templates" | "v2" | "v3" | "volumes") => {
            |failure| (failure.status, Json(control_error(failure))).into_response()
        }
        Some("filesystem.Filesystem" | "process.Process") if is_stream => {
            |failure| connect::whole(Err(failure))
        }
        Some("files" | "filesystem.Filesystem" | "health" | "process.Process") => {
            |failure| (failure.status, Json(sandbox_error(failure))).into_response()
        }
        _ => return next.run(request).await,
    };
    reshape(next.run(request).await, shape).await
}

/// The guard has given every failure the same JSON.
async fn reshape(response: Response, shape: fn(&Failure) -> Response) -> Response {
    if response.status().is_success() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, MAX_REASON).await.unwrap_or_default();
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let [cause, fix] = ["message", "fix"].map(|key| json["error"][key].as_str().map(String::from));
    let cause = cause.unwrap_or_else(|| head.status.to_string());
    let mut shaped = shape(&Failure::new(head.status, Error { fix, ..Error::input(cause) }));
    for name in [CONTENT_TYPE, CONTENT_LENGTH] {
        head.headers.remove(name);
    }
    shaped.headers_mut().extend(head.headers);
    shaped
}

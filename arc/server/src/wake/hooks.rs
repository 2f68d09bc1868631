//! Webhooks. Their signature stands in for a key, and lets a sender post one kind of message.

use arc_aos::mail::Letter;
use arc_aos::{Error, ErrorKind, ambient};
use arc_owner::triggers::{MAX_BODY, Trigger};
use arc_owner::{Computer, Home};
use arc_spec::{Digest, Time};
use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::Sha256;
use utoipa::ToSchema;

use crate::app::App;
use crate::failure::{Answer, Failure};

/// How many seconds a signature's time may be from the server's.
const TOLERANCE: u64 = 300;

/// A webhook that has become a message.
#[derive(Serialize, ToSchema)]
pub(super) struct Received {
    /// The message's ID.
    message: u64,
}

/// Where the webhook `id` of `computer` is posted to, on the server of `home`.
pub fn hook_path(home: &Home, computer: &Computer, id: &str) -> String {
    format!("/v1/hooks/{}/{}/{id}", home.label_of(computer.home().path()), computer.name())
}

/// Receive a webhook
///
/// It is signed as Standard Webhooks has it, or with GitHub's `X-Hub-Signature-256`.
#[utoipa::path(
    post,
    path = "/v1/hooks/{home}/{name}/{id}",
    tag = "triggers",
    security(()),
    params(("home" = String, Path), ("name" = String, Path), ("id" = String, Path)),
    request_body(content = String, content_type = "text/plain"),
    responses((status = 202, description = "It is stored", body = Received)),
)]
pub(super) async fn receive_webhook(
    State(app): State<App>,
    Path((home, name, id)): Path<(String, String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<Received>)> {
    let body = to_bytes(body, MAX_BODY).await.map_err(|_| {
        let cause = format!("the body is over {MAX_BODY} bytes, or was cut");
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, Error::input(cause))
    })?;
    let (computer, trigger) = find(&app, &home, &name, &id).ok_or_else(unsigned)?;
    let delivery = verify(&trigger, &headers, &body, ambient::now()).ok_or_else(unsigned)?;
    let body = str::from_utf8(&body).map_err(|_| Error::input("the body is not UTF-8"))?;
    let letter = Letter {
        sender: format!("webhook:{id}"),
        text: trigger.message.map_or_else(|| body.into(), |own| format!("{own}\n\n{body}")),
        session: trigger.session,
        key: Some(delivery.to_string()),
    };
    let began = ambient::now();
    let message = super::send(&app, &computer, letter, false).await?;
    if message.time < began {
        let cause = format!("this delivery was received before, as message {}", message.id);
        return Err(Failure::new(StatusCode::CONFLICT, Error::input(cause)));
    }
    Ok((StatusCode::ACCEPTED, Json(Received { message: message.id })))
}

fn find(app: &App, home: &str, name: &str, id: &str) -> Option<(Computer, Trigger)> {
    let computer = app.config.home.labelled(home).ok()?.find(name).ok()??;
    let trigger = computer.triggers().ok()?.into_iter().find(|trigger| trigger.id == id)?;
    Some((computer, trigger))
}

/// What tells this delivery from every other, if it is signed. Only signed bytes go into that.
fn verify(trigger: &Trigger, headers: &HeaderMap, body: &[u8], now: Time) -> Option<Digest> {
    let (standard, github) = trigger.keys()?;
    let header = |name| headers.get(name)?.to_str().ok();
    let mac = |key: &[u8], start: &str| {
        Some(Hmac::<Sha256>::new_from_slice(key).ok()?.chain_update(start).chain_update(body))
    };
    let Some(signatures) = header("webhook-signature") else {
        let signature =
            hex::decode(header("x-hub-signature-256")?.strip_prefix("sha256=")?).ok()?;
        return mac(github, "")?.verify_slice(&signature).ok().map(|()| Digest::of(&signature));
    };
    let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
    // With a dot in the ID, the same signed bytes could be split another way.
    if id.contains('.') || time.parse::<i64>().ok()?.abs_diff(now.seconds()) > TOLERANCE {
        return None;
    }
    let mac = mac(&standard, &format!("{id}.{time}."))?;
    let decode = |one: &str| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok();
    let mut signatures = signatures.split(' ').filter_map(decode);
    signatures.any(|one| mac.clone().verify_slice(&one).is_ok()).then(|| Digest::of(id.as_bytes()))
}

/// A webhook that does not exist looks the same.
fn unsigned() -> Failure {
    let error = Error::new(ErrorKind::NoAuthority, "the request has no valid signature")
        .fix("check the URL and the secret, and that the sender's clock is within 5 minutes");
    Failure::new(StatusCode::UNAUTHORIZED, error)
}

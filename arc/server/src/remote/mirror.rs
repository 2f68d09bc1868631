//! What an owner's `arc` needs to keep a verified copy of a log.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use arc_aos::log::Custody;
use arc_aos::{Context, Error};
use arc_owner::remote::wire::Preface;
use arc_spec::Digest;
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;

use super::body_of;
use crate::api::Named;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Since {
    /// How many bytes of the log the caller has. Without it, no entry is sent.
    offset: Option<u64>,
}

/// Get what a mirror of a log lacks
///
/// A line with a checkpoint and the settings, then the log up to that checkpoint.
/// Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/mirror", params(Named, Since),
    responses((status = 200, content_type = "application/x-ndjson")))]
pub(super) async fn mirror(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(Since { offset }): Query<Since>,
) -> Answer<impl IntoResponse> {
    let (computer, launcher) = (client.computer(Scope::Read, &name)?, app.launcher());
    let read = move || -> Answer<Body> {
        let history = computer.history(launcher)?;
        let preface = Preface {
            checkpoint: history.checkpoint()?,
            did: history.state().identity().did.clone(),
            settings: computer.settings().clone(),
            status: computer.status()?,
            hibernated: computer.hibernated_runs(launcher)?,
            is_copy: history.custody()? == Custody::Copy,
        };
        let mut first = serde_json::to_vec(&preface).map_err(Error::failed)?;
        first.push(b'\n');
        let offset = offset.unwrap_or(u64::MAX).min(history.length());
        let log = File::open(computer.store().log())
            .and_then(|mut log| log.seek(SeekFrom::Start(offset)).map(|_| log));
        Ok(body_of(first, log.cannot("read", "the log")?.take(history.length() - offset)))
    };
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], blocking(read).await?))
}

/// List the payloads that were kept
///
/// Each by its hash. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/payloads", params(Named),
    responses((status = 200, body = Vec<String>)))]
pub(super) async fn payloads(
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Vec<Digest>>> {
    let any = client.computer(Scope::Read, &name)?.store().kept(Digest::default());
    let list = move || {
        let all = any.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        all.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect()
    };
    Ok(Json(blocking(list).await))
}

/// Get a payload
///
/// One that was kept, or a request that waits for approval, by its hash. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/payloads/{id}",
    params(Named, ("id" = String, Path)),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn payload(
    client: Client,
    Path((name, id)): Path<(String, String)>,
) -> Answer<impl IntoResponse> {
    let computer = client.computer(Scope::Read, &name)?;
    let (store, missing) = (computer.store(), || Failure::not_found("such payload"));
    let hash: Digest = id.parse().map_err(|_| missing())?;
    let file = File::open(store.kept(hash)).or_else(|_| File::open(store.asked(hash)));
    let body = body_of(Vec::new(), file.map_err(|_| missing())?);
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body))
}

//! Bundles, streamed in and out. None is stored whole.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use arc_aos::{Context, Error, ErrorKind, Result};
use arc_owner::moving::{Import, Imported, Packing};
use arc_owner::remote::wire::{Departure, Extras, Landed};
use arc_owner::words;
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use utoipa::IntoParams;

use super::chunks;
use crate::api::Named;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// Each takes tens of megabytes, for its compression.
static TRANSFERS: Semaphore = Semaphore::const_new(4);
/// How long the other end may stall. A computer cannot start while it is packed.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Naming {
    /// The name to give it, if not the one that it had.
    name: Option<String>,
}

/// See what a bundle would hold
///
/// Takes the scope `manage`.
#[utoipa::path(get, path = "/v1/computers/{name}/packing", params(Named, Extras),
    responses((status = 200, body = Packing)))]
pub(super) async fn packing(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(extras): Query<Extras>,
) -> Answer<Json<Packing>> {
    let computer = client.computer(Scope::Manage, &name)?;
    let measure = move || {
        let how = computer.departing(Departure { extras, lease: Vec::new() })?;
        computer.packing(&how, app.launcher())
    };
    Ok(Json(blocking(measure).await?))
}

/// Seal a computer
///
/// It stops, and this host's lease ends for good. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/seal", params(Named),
    responses((status = 204, description = "Done")))]
pub(super) async fn seal(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<StatusCode> {
    let computer = client.computer(Scope::Manage, &name)?;
    blocking(move || computer.seal(app.launcher())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Export a computer
///
/// The bundle is encrypted to its owner alone. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/bundle", params(Named), request_body = Departure,
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn export(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Json(departure): Json<Departure>,
) -> Answer<impl IntoResponse> {
    let computer = client.computer(Scope::Manage, &name)?;
    let (permit, (own, theirs)) = (permit()?, channel()?);
    let packed = tokio::spawn(blocking(move || {
        let (_permit, how) = (permit, computer.departing(departure)?);
        computer.export(&how, theirs, app.launcher(), |_, _| ())
    }));
    let packed = async { packed.await.map_err(Error::failed)? };
    let mut bundle = Box::pin(chunks(own));
    let Some(first) = bundle.next().await else {
        return Err(packed
            .await
            .err()
            .unwrap_or_else(|| Error::failed("nothing was packed"))
            .into());
    };
    // A failure after that breaks the connection, so that no cut bundle passes for a whole one.
    let last = stream::once(packed).filter_map(async |end| Some(Err(io::Error::other(end.err()?))));
    let body = Body::from_stream(stream::iter([first]).chain(bundle).chain(last));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body))
}

/// Import a computer
///
/// The bundle must be leased to this host. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/bundles",
    params(Naming), request_body(content_type = "application/octet-stream"),
    responses((status = 201, body = Landed)))]
pub(super) async fn import(
    State(app): State<App>,
    client: Client,
    Query(Naming { name }): Query<Naming>,
    body: Body,
) -> Answer<(StatusCode, Json<Landed>)> {
    let home = client.home(Scope::Manage)?.clone();
    let name = name.as_deref().map(words::name).transpose()?;
    let how = Import { name, tenant: Some(client.tenant()), ..Import::default() };
    let (permit, (mut own, theirs)) = (permit()?, channel()?);
    let installed = tokio::spawn(blocking(move || {
        let no_passphrase = || Err(Error::input("a server opens no bundle that has a passphrase"));
        let _permit = permit;
        // A computer that comes back takes the place of what it left.
        let named = app.node.as_ref().zip(how.name.as_ref());
        let _former = named
            .map(|(node, name)| node.borrow(&home, name))
            .transpose()
            .map_err(Failure::unavailable)?;
        let imported = home.import(theirs, &how, no_passphrase, |_, _| ())?;
        app.enrol(&imported.computer).map(|()| imported)
    }));
    let mut body = body.into_data_stream();
    while let Some(Ok(chunk)) = body.next().await
        && own.write_all(&chunk).await.is_ok()
    {}
    drop(own);
    // A client that is still sending would see a broken connection, and not the reason.
    tokio::spawn(tokio::time::timeout(
        Duration::from_secs(5),
        body.take_while(|it| std::future::ready(it.is_ok())).count(),
    ));
    let Imported { computer, notices, .. } = installed.await.map_err(Error::failed)??;
    let notices = notices.into_iter().map(|notice| client.told(notice)).collect();
    Ok((StatusCode::CREATED, Json(Landed { name: computer.name().into(), notices })))
}

fn permit() -> Result<SemaphorePermit<'static>> {
    TRANSFERS.try_acquire().map_err(|_| {
        Error::new(ErrorKind::Busy, "too many bundles are on their way").fix("try again")
    })
}

/// A stream with one end for the server, and one for a call that blocks.
fn channel() -> Result<(tokio::net::UnixStream, File)> {
    let make = || -> io::Result<_> {
        let (own, theirs) = UnixStream::pair()?;
        own.set_nonblocking(true)?;
        theirs.set_write_timeout(Some(PATIENCE))?;
        theirs.set_read_timeout(Some(PATIENCE))?;
        Ok((tokio::net::UnixStream::from_std(own)?, OwnedFd::from(theirs).into()))
    };
    make().cannot("make", "a socket")
}

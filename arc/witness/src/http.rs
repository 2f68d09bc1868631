//! The witness's three routes, over HTTP/1.1.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_aos::{Context, Error, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::Ledger;
use crate::ledger::{Refusal, read_lease, refuse};

const MAX_CONNECTIONS: usize = 64;
const MAX_BODY: usize = 512 << 10;
/// How long a connection, which has one request, may last.
const PATIENCE: Duration = Duration::from_secs(10);

/// Answers on `listener` until the process ends. `report` is told of each failure of the ledger.
pub fn serve(ledger: Ledger, listener: std::net::TcpListener, report: fn(&Error)) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(2).build();
    let (ledger, places) =
        (Arc::new(Mutex::new(ledger)), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let accept = async {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (ledger, place) = (ledger.clone(), Arc::new(place));
            let service = service_fn(move |request| {
                let answer = answer(ledger.clone(), request, place.clone());
                async move { Ok::<_, Infallible>(respond(answer.await, report)) }
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(tokio::time::timeout(PATIENCE, connection));
        }
        Ok(())
    };
    runtime.and_then(|runtime| runtime.block_on(accept)).cannot("run", "the witness")
}

/// `place` is held until the work is done, so that clients who leave cannot pile work up.
async fn answer(
    ledger: Arc<Mutex<Ledger>>,
    request: Request<Incoming>,
    place: impl Send + 'static,
) -> Result<String, Refusal> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await;
    let body = body.map_err(|_| refuse(413)("the body is too long, or was cut"))?.to_bytes();
    let work = tokio::task::spawn_blocking(move || {
        let _place = place;
        let body = str::from_utf8(&body).map_err(refuse(400))?;
        match (head.method, &head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..]) {
            (Method::POST, ["add-checkpoint"]) => ledger.lock().add_checkpoint(body),
            (Method::POST, ["add-lease"]) => {
                read_lease(body).and_then(|lease| ledger.lock().add_lease(&lease))
            }
            (Method::GET, [hash, "checkpoint"]) => ledger.lock().latest(hash),
            _ => Err(refuse(404)("there is no such route")),
        }
    });
    work.await.map_err(Error::failed)?
}

fn respond(answer: Result<String, Refusal>, report: fn(&Error)) -> Response<Full<Bytes>> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let (status, kind, text) = match answer {
        Ok(text) => (200, TEXT, text),
        Err(Refusal::Size(size)) => (409, "text/x.tlog.size", format!("{size}\n")),
        Err(Refusal::Status(status, reason)) => (status, TEXT, format!("{reason}\n")),
        Err(Refusal::Failed(error)) => {
            report(&error);
            (500, TEXT, "the witness cannot use its files\n".into())
        }
    };
    let mut response = Response::new(text.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or_default();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

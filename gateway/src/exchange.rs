//! One request from its arrival to its record: check, admit, forward, settle.

use std::sync::Arc;

use hyper::http::request::Parts;
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::forward::{Outcome, forward};
use crate::gateway::{Phase, Slot};
use crate::progress::Progress;
use crate::reply::Outlet;
use crate::request::Upload;
use crate::usage::{self, Meter};
use crate::websocket::Relay;
use crate::{Pass, Refusal, Request, RequestKind, Route, Warden, headers};

/// Completes when the client no longer waits for the reply.
pub(crate) type Gone = oneshot::Receiver<()>;

pub(crate) async fn run<W: Warden>(
    connection: &Connection<W>,
    parts: Parts,
    mut upload: Upload,
    outlet: Outlet,
    gone: Gone,
) {
    let Connection { gateway, target, service, .. } = connection;
    let accepted = gateway.slot().and_then(|slot| {
        let request = Request::parse(target, *service, parts, &mut upload)?;
        let socket = (request.kind() == RequestKind::WebSocket)
            .then(|| gateway.websockets.try_acquire())
            .transpose()
            .map_err(|_| Refusal::busy("WebSockets are open"))?;
        Ok((slot, request, socket))
    });
    match accepted {
        Ok((slot, mut request, _socket)) => {
            conduct(&*connection.warden, slot, &mut request, outlet, gone).await;
            upload = request.upload;
        }
        Err(refusal) => {
            connection.refuse(&refusal);
            outlet.refuse(&refusal);
        }
    }
    upload.discard().await;
}

async fn conduct<W: Warden>(
    warden: &W,
    slot: Arc<Slot>,
    request: &mut Request,
    mut outlet: Outlet,
    mut gone: Gone,
) {
    let gateway = slot.gateway.clone();
    let admitted = tokio::select! {
        biased;
        admitted = warden.admit(request) => admitted,
        _ = &mut gone => Err(Refusal::client_left()),
        () = gateway.reaches(Phase::Draining) => Err(Refusal::stopping()),
    };
    let pass = match admitted {
        Ok(pass) => pass,
        Err(refusal) => return outlet.refuse(&refusal),
    };
    let route = pass.route();
    let progress = Progress::new(pass, meter(request, &route));
    let changes = !headers::is_safe(&request.head.method);

    let work = async {
        let abandoned = async {
            let _ = gone.await;
            progress.linger(changes).await;
        };
        tokio::select! {
            biased;
            outcome = forward(&slot, &progress, &route, request, &mut outlet) => outcome,
            () = abandoned => Err(Refusal::client_left()),
        }
    };
    match progress.supervise(&gateway, work).await {
        Ok(Outcome::Replied(ending)) => {
            progress.settle(None).await;
            drop(slot);
            outlet.finish(ending).await;
        }
        Ok(Outcome::Upgraded(upgrade)) => {
            let relay = Box::pin(Relay::run(&gateway, &progress, upgrade, outlet)).await;
            progress.settle(relay.failure()).await;
            drop(slot);
            Box::pin(relay.close()).await;
        }
        Err(refusal) => {
            progress.settle(Some(&refusal)).await;
            outlet.refuse(&refusal);
        }
    }
}

fn meter(request: &Request, route: &Route) -> Option<Meter> {
    let socket = request.kind() == RequestKind::WebSocket;
    let forced = route.metered && (socket || !headers::is_safe(&request.head.method));
    // Some servers take a method in any case, and a path in any of its readings.
    let method = request.method().to_ascii_uppercase();
    let mut paths = request.other_readings().iter().map(Vec::as_slice).chain([request.path()]);
    let model = paths.rfind(|path| usage::is_model_call(&method, path));
    (model.is_some() || socket || forced)
        .then(|| Meter::new(model.unwrap_or(request.path()), forced))
}

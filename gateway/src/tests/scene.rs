//! A gateway, a warden that does as it is told, and clients.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::upstream::{HOST, Upstream, Wire};
use crate::dial::Stream;
use crate::pipe::Pipe;
use crate::trust::{Offer, Trust};
use crate::*;

pub(super) const PLACEHOLDER: &str = "arc-placeholder-0123";
pub(super) const SECRET: &str = "sk-made/up+Key=9f8e7d6c";

pub(super) struct Scene {
    pub(super) gateway: Arc<Gateway>,
    pub(super) clerk: Arc<Clerk>,
    pub(super) target: Target,
    wire: Wire,
}

pub(super) struct Clerk {
    service: Service,
    pub(super) desk: Arc<watch::Sender<Desk>>,
    pub(super) route: Mutex<Route>,
}

/// What the warden is to do, and what it was told.
#[derive(Default)]
pub(super) struct Desk {
    pub(super) deny: bool,
    pub(super) buffer: bool,
    pub(super) withdrawn: bool,
    pub(super) delay_settling: bool,
    /// Bytes that `carry` still allows.
    pub(super) allowance: Option<usize>,
    pub(super) admitted: Vec<String>,
    pub(super) bodies: Vec<Bytes>,
    pub(super) refused: Vec<&'static str>,
    pub(super) sent: Vec<u8>,
    pub(super) received: Vec<u8>,
    pub(super) reports: Vec<Report>,
}

pub(super) struct Leave(Arc<watch::Sender<Desk>>, Arc<Route>);

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: String,
}

pub(super) type Pending = JoinHandle<hyper::Result<Response<Incoming>>>;

impl Scene {
    /// A client and an upstream that both speak `wire`.
    pub(super) async fn start(wire: Wire) -> (Self, Upstream) {
        let upstream = Upstream::start(wire).await;
        let service = if wire == Wire::Plain { Service::Http } else { Service::Https };
        (Self { wire, ..Self::new(service, upstream.route(), Egress::default()) }, upstream)
    }

    pub(super) fn new(service: Service, route: Route, egress: Egress) -> Self {
        Self {
            gateway: Gateway::new(Authority::generate("scene").unwrap(), egress),
            clerk: Arc::new(Clerk { service, desk: Arc::default(), route: Mutex::new(route) }),
            target: Target {
                host: HOST.into(),
                port: if service == Service::Http { 80 } else { 443 },
            },
            wire: if service == Service::Https { Wire::Tls } else { Wire::Plain },
        }
    }

    pub(super) fn give_secret(&self) {
        let credential = Credential::fixed(PLACEHOLDER.into(), SECRET.to_owned().into());
        self.clerk.route.lock().credential = Some(credential);
    }

    pub(super) fn set(&self, change: impl FnOnce(&mut Desk)) {
        self.clerk.desk.send_modify(change);
    }

    pub(super) fn desk(&self) -> watch::Ref<'_, Desk> {
        self.clerk.desk.borrow()
    }

    pub(super) async fn until(&self, holds: impl FnMut(&Desk) -> bool) {
        self.clerk.desk.subscribe().wait_for(holds).await.unwrap();
    }

    pub(super) async fn report(&self, index: usize) -> Report {
        self.until(|desk| desk.reports.len() > index).await;
        self.desk().reports[index].clone()
    }

    pub(super) fn connect(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        tokio::spawn(self.gateway.clone().serve(self.clerk.clone(), self.target.clone(), theirs));
        ours
    }

    /// Writes `text` on a new connection, and reads until that is closed.
    pub(super) async fn raw(&self, text: &str) -> String {
        let mut stream = self.connect();
        let _ = stream.write_all(text.as_bytes()).await;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    }

    /// Sends `line`, such as `GET /`, on a new connection.
    pub(super) fn send(&self, line: &str, headers: &[(&str, &str)], body: Pipe) -> Pending {
        let (method, path) = line.split_once(' ').unwrap();
        let (wire, stream) = (self.wire, self.connect());
        let uri =
            if wire == Wire::Http2 { format!("https://other.test{path}") } else { path.into() };
        let head = hyper::Request::builder().method(method).uri(uri);
        let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
        let request = head.body(body).unwrap();
        let roots = self.gateway.authority.as_ref().unwrap().certificate_pem().to_owned();
        tokio::spawn(async move {
            let mut stream: Stream = Box::new(stream);
            if wire != Wire::Plain {
                let offer = if wire == Wire::Http2 { Offer::Both } else { Offer::Http1 };
                let config = Trust::new(Vec::new()).client(Some(&roots), offer).await.unwrap();
                let connecting =
                    TlsConnector::from(config).connect(HOST.try_into().unwrap(), stream);
                stream = Box::new(connecting.await.unwrap());
            }
            let stream = TokioIo::new(stream);
            if wire == Wire::Http2 {
                let (mut sender, connection) =
                    http2::handshake(TokioExecutor::new(), stream).await?;
                tokio::spawn(connection);
                sender.send_request(request).await
            } else {
                let (mut sender, connection) = http1::handshake(stream).await?;
                tokio::spawn(connection);
                sender.send_request(request).await
            }
        })
    }

    pub(super) fn get(&self, path: &str) -> Pending {
        self.send(&format!("GET {path}"), &[], text(""))
    }

    pub(super) fn post(&self, path: &str, body: &str) -> Pending {
        self.send(&format!("POST {path}"), &[], text(body))
    }
}

impl Reply {
    pub(super) async fn of(pending: Pending) -> Self {
        let (head, body) = pending.await.unwrap().unwrap().into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub(super) fn refusal(&self) -> (u16, &str) {
        let json: serde_json::Value = serde_json::from_str(&self.body).unwrap();
        assert!(json["error"]["message"].is_string());
        let kind = json["error"]["type"].as_str().unwrap();
        (self.status, &self.body[self.body.find(kind).unwrap()..][..kind.len()])
    }
}

pub(super) fn text(body: &str) -> Pipe {
    Pipe::whole(body.to_owned().into())
}

pub(super) async fn body_of(pending: Pending) -> Incoming {
    pending.await.unwrap().unwrap().into_body()
}

pub(super) async fn next(body: &mut Incoming) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

/// Lets time pass. The clock runs otherwise, or it would jump while a socket is awaited.
pub(super) async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

impl Warden for Clerk {
    type Pass = Leave;

    fn service(&self, target: &Target) -> Option<Service> {
        (target.host != "ungranted.test").then_some(self.service)
    }

    async fn admit(&self, request: &mut Request) -> Result<Leave, Refusal> {
        if self.desk.borrow().deny {
            let details = serde_json::Map::from_iter([("grant".into(), "g1".into())]);
            return Err(Refusal { details, ..Refusal::own(403, "not_granted", "No.") });
        }
        let buffer = self.desk.borrow().buffer;
        let body = if buffer { Some(request.body().await?) } else { None };
        let path = String::from_utf8_lossy(request.path());
        let line = format!("{:?} {} {path}", request.kind(), request.method());
        self.desk.send_modify(|desk| {
            desk.admitted.push(line);
            desk.bodies.extend(body);
        });
        Ok(Leave(self.desk.clone(), Arc::new(self.route.lock().clone())))
    }

    fn refused(&self, _: &Target, refusal: &Refusal) {
        self.desk.send_modify(|desk| desk.refused.push(refusal.kind));
    }
}

impl Pass for Leave {
    fn route(&self) -> Arc<Route> {
        self.1.clone()
    }

    fn carry(&self, direction: Direction, bytes: &[u8]) -> Result<(), Refusal> {
        if self.0.borrow().allowance.is_some_and(|left| left < bytes.len()) {
            return Err(Refusal::own(403, "budget_spent", "Spent."));
        }
        self.0.send_modify(|desk| {
            desk.allowance = desk.allowance.map(|left| left - bytes.len());
            match direction {
                Direction::Sent => desk.sent.extend(bytes),
                Direction::Received => desk.received.extend(bytes),
            }
        });
        Ok(())
    }

    async fn withdrawn(&self) -> Refusal {
        self.0.subscribe().wait_for(|desk| desk.withdrawn).await.unwrap();
        Refusal::own(403, "revoked", "Revoked.")
    }

    async fn settle(&self, report: Report) {
        self.0.send_modify(|desk| desk.reports.push(report));
        self.0.subscribe().wait_for(|desk| !desk.delay_settling).await.unwrap();
    }
}

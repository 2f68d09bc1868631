//! Requests that start in this process, and take the same way out as a sandbox's.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::Response;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connection::Connection;
use crate::dial::Destination;
use crate::request::Upload;
use crate::trust::Offer;
use crate::{Direction, Egress, Gateway, Pass, Refusal, Report, Request, Route};
use crate::{Service, Target, Warden, headers};

/// A reply whose body is still arriving. Dropping it ends the exchange. An error in its body
/// holds the [`Refusal`] that cut it.
pub type Streamed = Response<BoxBody<Bytes, io::Error>>;

/// Sends the host's own requests, which no warden is asked about. All else holds: the address rule,
/// the host's proxy, verified TLS, and the swapping and scrubbing of a route's secret.
#[derive(Clone)]
pub struct Client(Arc<Gateway>);

/// Admits everything, by one route.
#[derive(Clone)]
struct Open(Arc<Route>);

impl Gateway {
    /// Passes on a request with an absolute URL, just as if a sandbox had sent it. An upstream's
    /// reply is `Ok` whatever its status. Redirects are not followed.
    pub async fn ask<W: Warden>(
        self: Arc<Self>,
        warden: Arc<W>,
        request: hyper::Request<Bytes>,
    ) -> Result<Streamed, Refusal> {
        let (target, service) = Target::of_url(request.uri())
            .ok_or_else(|| Refusal::bad_request("The URL is not an http or https one."))?;
        let (parts, body) = request.into_parts();
        let is_declared = !body.is_empty() || !headers::is_safe(&parts.method);
        let answer = Connection::new(self, warden, target, service)
            .answer(parts, Upload::whole(body, is_declared));
        let mut response = answer.await.map_err(|_| Refusal::stopping())?;
        match response.extensions_mut().remove() {
            Some(refusal) => Err(refusal),
            None => Ok(response.map(BodyExt::boxed)),
        }
    }
}

impl Client {
    /// Makes a client. It reads no file and starts no task until it is used.
    pub fn new(egress: Egress) -> Self {
        Self(Gateway::with(None, egress))
    }

    /// As [`Gateway::ask`].
    pub async fn send(
        &self,
        route: Route,
        request: hyper::Request<Bytes>,
    ) -> Result<Streamed, Refusal> {
        self.0.clone().ask(Arc::new(Open(Arc::new(route))), request).await
    }

    /// A plain stream to `target`, for a protocol other than HTTP.
    pub async fn tunnel(
        &self,
        target: &Target,
        route: &Route,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>, Refusal> {
        let to = Destination::new(target, Service::Tcp, route);
        Ok(self.0.dialler.dial(&to, Offer::Http1).await?.stream)
    }

    /// The settings with which such a `protocol` starts TLS by itself.
    pub async fn tls(&self, route: &Route, protocol: &str) -> Result<ClientConfig, Refusal> {
        let usual = self.0.dialler.trust.client(route.ca_pem.as_deref(), Offer::Http1).await?;
        let mut config = ClientConfig::clone(&usual);
        config.alpn_protocols = vec![protocol.into()];
        Ok(config)
    }
}

impl Warden for Open {
    type Pass = Self;

    fn service(&self, _: &Target) -> Option<Service> {
        None
    }

    async fn admit(&self, _: &mut Request) -> Result<Self, Refusal> {
        Ok(self.clone())
    }

    fn refused(&self, _: &Target, _: &Refusal) {}
}

impl Pass for Open {
    fn route(&self) -> Arc<Route> {
        self.0.clone()
    }

    fn carry(&self, _: Direction, _: &[u8]) -> Result<(), Refusal> {
        Ok(())
    }

    async fn withdrawn(&self) -> Refusal {
        std::future::pending().await
    }

    async fn settle(&self, _: Report) {}
}

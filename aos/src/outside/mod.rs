//! What lies beyond a sandbox: the gateway, with the monitor as its warden, and the owner to ask.

mod admission;
mod asking;
mod command;
mod consent;
mod credentials;
mod exchange;
mod plea;
mod refusals;
mod repeats;
mod signing;
mod upstream;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arc_gateway::usage::Prices;
use arc_gateway::{
    Authority, Egress, Gateway, Refusal, Request, Service, Streamed, Target, Warden,
};
use arc_spec::{Action, Denial, Entry, Net, Scheme, Url, WorldPath};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub(crate) use self::command::Failure;
use self::credentials::Credentials;
pub(crate) use self::credentials::variables;
use self::exchange::Exchange;
use self::repeats::Repeats;
pub(crate) use self::upstream::{Upstream, origin as site_of};
use crate::control::Uplink;
use crate::keeper::net::{Outside, Stream};
use crate::monitor::{Door, Monitor};
use crate::secrets::Secret;
use crate::{Context, Error, Result, Store, files};

/// The price table that arc ships, as TOML.
pub const BUILT_IN_PRICES: &str = Prices::BUILT_IN;

/// What all of a computer's sandboxes share. Nothing in it is loaded before it is needed.
pub(crate) struct Network {
    store: Store,
    monitor: Arc<Monitor>,
    credentials: Credentials,
    repeats: tokio::sync::Mutex<Repeats>,
    /// The user's price table as they wrote it, and all prices.
    prices: Mutex<(Option<String>, Option<Arc<Prices>>)>,
    authority: Mutex<Option<Arc<AuthorityFile>>>,
    /// The approvals that were used last. Holding it also keeps a stored request from being tidied
    /// away before its question is in the log.
    asking: Mutex<VecDeque<u64>>,
}

/// One world's way out, and its sandbox's.
pub(crate) struct Border {
    network: Arc<Network>,
    door: Arc<Door>,
    uplink: Uplink,
    gateway: OnceLock<Option<Arc<Gateway>>>,
    /// Has one more owner for each request that waits for approval or for a budget.
    admitting: Arc<()>,
}

#[derive(Serialize, Deserialize)]
struct AuthorityFile {
    certificate: String,
    key: Zeroizing<String>,
}

/// Checks a user's price table.
pub fn check_prices(table: &str) -> Result<()> {
    Prices::new(Some(table)).map(drop).map_err(Error::input)
}

impl Network {
    pub(crate) fn new(store: Store, monitor: Arc<Monitor>) -> Self {
        let (credentials, repeats) = (Credentials::new(store.clone()), Repeats::default().into());
        Self {
            store,
            monitor,
            credentials,
            repeats,
            prices: Mutex::default(),
            authority: Mutex::default(),
            asking: Mutex::default(),
        }
    }

    /// The certificate that sandboxes trust, as PEM. It is made at first use in each epoch.
    pub(crate) fn certificate(&self) -> Result<String> {
        self.authority().map(|authority| authority.certificate.clone())
    }

    /// Holds the secrets that came with a run, in place of any before.
    pub(crate) fn lend(&self, run: &str, secrets: Vec<(String, Secret)>) {
        self.credentials.lend(run, secrets);
    }

    /// Takes the user's price table, as of their latest command.
    pub(crate) fn set_prices(&self, table: Option<&str>) -> Result<()> {
        let mut prices = self.prices.lock();
        if prices.0.as_deref() != table {
            *prices =
                (table.map(String::from), Some(Prices::new(table).map_err(Error::input)?.into()));
        }
        Ok(())
    }

    fn prices(&self) -> Option<Arc<Prices>> {
        let mut prices = self.prices.lock();
        if prices.1.is_none() {
            prices.1 = Prices::new(None).ok().map(Arc::new);
        }
        prices.1.clone()
    }

    fn authority(&self) -> Result<Arc<AuthorityFile>> {
        let mut known = self.authority.lock();
        if let Some(authority) = &*known {
            return Ok(authority.clone());
        }
        let path = self
            .store
            .authority(self.monitor.read(|state| state.lease().map_or(0, |lease| lease.epoch)));
        let make = || {
            let made =
                Authority::generate(self.store.name()).cannot("make", "a certificate authority")?;
            let file = AuthorityFile {
                certificate: made.certificate_pem().into(),
                key: made.key_pem().to_owned().into(),
            };
            files::save(&path, &file).map(|()| file)
        };
        Ok(known.insert(files::load(&path)?.map_or_else(make, Ok)?.into()).clone())
    }
}

impl Border {
    pub(crate) fn new(network: Arc<Network>, door: Arc<Door>, uplink: Uplink) -> Self {
        Self { network, door, uplink, gateway: OnceLock::new(), admitting: Arc::default() }
    }

    /// Whether a request of this session's sandboxes is on its way.
    pub(crate) fn has_requests(&self) -> bool {
        let is_request = |entry: &arc_spec::Entry| {
            let is_ours = entry.session.as_deref() == Some(self.door.session());
            is_ours && entry.net.is_some() && entry.via.is_none()
        };
        Arc::strong_count(&self.admitting) > 1
            || self.door.read(|state, _| state.unsettled().any(is_request))
    }

    /// Waits until every exchange is settled, cutting those that take long.
    pub(crate) async fn drain(&self) {
        if let Some(Some(gateway)) = self.gateway.get() {
            gateway.drain().await;
        }
    }

    /// Sends a request for the one behind this border, just as if their sandbox had.
    pub(crate) async fn request(
        self: &Arc<Self>,
        request: hyper::Request<Bytes>,
    ) -> Result<Streamed, Refusal> {
        let gateway = self.gateway().ok_or_else(|| Refusal {
            status: 503,
            kind: "gateway_failed",
            message: "The computer's certificate authority cannot be loaded.".into(),
            details: Default::default(),
        })?;
        gateway.ask(self.clone(), request).await
    }

    fn gateway(&self) -> Option<Arc<Gateway>> {
        let make = || {
            let authority = self.network.authority().ok()?;
            let authority = Authority::from_pem(&authority.certificate, &authority.key).ok()?;
            Some(Gateway::new(authority, self.uplink.egress()))
        };
        self.gateway.get_or_init(make).clone()
    }

    /// What is spoken at `target`. A mount whose grants have ended still answers, to say so.
    fn scheme(&self, target: &Target) -> Option<Scheme> {
        let mut sites = self.door.sites();
        sites.sort_by_key(|(site, granted)| (!granted, site.url().is_none()));
        let mut ports = sites.iter().flat_map(|(site, _)| site.ports(&target.host));
        ports.find(|(port, _)| *port == target.port).map(|(_, scheme)| scheme)
    }

    fn note_refusal(&self, url: String, reason: impl std::fmt::Display) {
        let net = Some(Box::new(Net { url, ..Net::default() }));
        self.door.refuse(Entry { net, ..self.door.blank(Action::NetRequest) }, reason);
    }
}

impl Uplink {
    /// What the usual variables say. A relative path starts from `base`.
    pub fn of(variable: impl Fn(&str) -> Option<OsString>, base: &Path) -> Self {
        let given = |name: &str| variable(name).filter(|value| !value.is_empty());
        let either = |name: &str| {
            let value = given(name).or_else(|| given(&name.to_uppercase()));
            value.map(|value| value.to_string_lossy().into_owned())
        };
        Self {
            https_proxy: either("https_proxy").or_else(|| either("all_proxy")),
            http_proxy: either("http_proxy").or_else(|| either("all_proxy")),
            no_proxy: either("no_proxy"),
            roots: given("SSL_CERT_FILE").map(|path| base.join(path).into()).into_iter().collect(),
            prices: None,
        }
    }

    /// The same, as the gateway takes it.
    pub fn egress(&self) -> Egress {
        let Self { https_proxy, http_proxy, no_proxy, roots, .. } = self.clone();
        Egress { https_proxy, http_proxy, no_proxy, roots: roots.iter().map(Into::into).collect() }
    }
}

impl Outside for Border {
    fn resolve(&self, host: &str) -> Vec<u16> {
        let sites = self.door.sites();
        let ports = |granted_only: bool| {
            let sites = sites.iter().filter(move |(_, granted)| *granted || !granted_only);
            sites.flat_map(|(site, _)| site.ports(host)).map(|(port, _)| port)
        };
        let mut granted: Vec<u16> = ports(true).collect();
        granted.sort_unstable();
        granted.dedup();
        if granted.is_empty() {
            self.note_refusal(
                format!("dns:{host}"),
                if ports(false).next().is_some() { Denial::NotGranted } else { Denial::NotMounted },
            );
        }
        granted
    }

    fn literals(&self) -> Vec<(String, u16)> {
        let granted = self.door.sites().into_iter().filter(|(_, granted)| *granted);
        granted
            .filter_map(|(site, _)| site.literal().map(|(host, port)| (host.into(), port)))
            .collect()
    }

    fn connected(self: Arc<Self>, host: String, port: u16, stream: Stream) {
        if let Some(gateway) = self.gateway() {
            tokio::spawn(gateway.serve(self, Target { host, port }, stream));
        }
    }
}

impl Warden for Border {
    type Pass = Exchange;

    fn service(&self, target: &Target) -> Option<Service> {
        let scheme = self.scheme(target);
        if scheme.is_none() {
            self.note_refusal(origin(Scheme::Tcp, target), Denial::NotMounted);
        }
        scheme.map(|scheme| match scheme {
            Scheme::Https => Service::Https,
            Scheme::Http => Service::Http,
            Scheme::Tcp => Service::Tcp,
        })
    }

    fn admit(
        &self,
        request: &mut Request,
    ) -> impl Future<Output = Result<Exchange, Refusal>> + Send {
        admission::admit(self, request)
    }

    fn refused(&self, target: &Target, refusal: &Refusal) {
        self.note_refusal(
            origin(self.scheme(target).unwrap_or(Scheme::Tcp), target),
            refusal.kind.replace('_', " "),
        );
    }
}

fn url(scheme: Scheme, target: &Target, path: &[u8]) -> Option<Url> {
    Some(Url {
        scheme,
        host: target.host.clone(),
        port: target.port,
        path: WorldPath::from_bytes(path).ok()?,
    })
}

fn origin(scheme: Scheme, target: &Target) -> String {
    url(scheme, target, b"/").map(|url| url.origin()).unwrap_or_default()
}

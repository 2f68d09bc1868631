//! How a source reaches its own server. What the agent asks of it is recorded as a read, a write or
//! a call, so these requests are not.

use std::sync::Arc;

use arc_gateway::{Client, Route, Streamed};
use arc_spec::{Mount, Site};
use bytes::Bytes;
use hyper::{Request, Uri};

use super::Border;
use super::credentials::placeholder;
use crate::secrets::Secret;
use crate::{Error, Result};

/// One HTTP server, reached with a mount's `--ca`, `--connect-to` and secret.
#[derive(Clone)]
pub(crate) struct Upstream {
    border: Arc<Border>,
    mount: Arc<Mount>,
    origin: Site,
    client: Client,
}

impl Border {
    /// The server of `url`, for `mount`. Nothing is dialled yet.
    pub(crate) fn upstream(self: &Arc<Self>, mount: &Mount, url: &str) -> Result<Upstream> {
        let origin = url.parse().ok().as_ref().and_then(origin);
        Ok(Upstream {
            border: self.clone(),
            mount: Arc::new(mount.clone()),
            origin: origin.ok_or_else(|| Error::input("its server has no http or https URL"))?,
            client: Client::new(self.uplink.egress()),
        })
    }

    /// What it takes to reach `site` for `mount`, by a protocol other than HTTP.
    pub(crate) fn way_to(&self, mount: &Mount, site: &Site) -> (Client, Route) {
        (Client::new(self.uplink.egress()), route(mount, Some(site)))
    }

    /// What stands for the secret of `mount` in this world's requests.
    pub(crate) fn placeholder(&self, mount: &Mount) -> Option<String> {
        Some(placeholder(self.door.actor(), mount.options.secret.as_ref()?))
    }

    /// The secret of `mount` as it is at this moment, or the reason to give the agent. It blocks.
    pub(crate) fn secret(&self, mount: &Mount) -> Result<Option<Secret>, String> {
        self.network.credentials.plain(mount).map_err(missing)
    }
}

impl Upstream {
    /// What stands for the mount's secret in a header such as `Authorization`. The secret takes its
    /// place on the way out, renewed if it is a refresh token, and is scrubbed from the reply.
    pub(crate) fn placeholder(&self) -> Option<String> {
        self.border.placeholder(&self.mount)
    }

    /// Sends a request with an absolute URL on this server, and returns at the head of the reply,
    /// whatever its status. The caller bounds its time and size. An error is fit for the agent.
    pub(crate) async fn send(&self, request: Request<Bytes>) -> Result<Streamed, String> {
        if origin(request.uri()).as_ref() != Some(&self.origin) {
            return Err("that URL is not on the mount's server".into());
        }
        let credentials = &self.border.network.credentials;
        let credential = credentials.of(&self.mount, self.border.door.actor()).map_err(missing)?;
        let route = Route { credential, ..route(&self.mount, Some(&self.origin)) };
        self.client.send(route, request).await.map_err(|refusal| refusal.message)
    }
}

/// How `mount` reaches `site`. Only an address that the owner wrote out may be private.
pub(super) fn route(mount: &Mount, site: Option<&Site>) -> Route {
    Route {
        connect_to: mount.options.connect_to.clone(),
        ca_pem: mount.options.ca.clone(),
        allow_private: site.is_some_and(|site| site.literal().is_some()),
        ..Route::default()
    }
}

pub(crate) fn origin(url: &Uri) -> Option<Site> {
    let scheme = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
    format!("{scheme}://{}", url.authority()?).parse().ok()
}

fn missing(name: String) -> String {
    format!("the secret {name} is not set; the owner can set it with `arc secret set`")
}

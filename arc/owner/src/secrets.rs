//! The secrets of a computer, or with none those for all of a home's. They may be on a server.

use arc_aos::secrets::{Secret, Secrets};
use arc_aos::{Error, Result};
use arc_spec::{Scheme, Site};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Computer, Home, remote};

/// A secret that is stored. Nothing gives its value.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SecretName {
    /// Its name.
    pub name: String,
    /// `computer`, or `all` if it is for any of the owner's computers.
    pub scope: String,
}

impl Home {
    /// Those that `computer` may be granted, its own first.
    pub fn secret_names(&self, computer: Option<&Computer>) -> Result<Vec<SecretName>> {
        if let Some(link) = self.link() {
            return link.get(&route(computer));
        }
        let stores = computer.map(|_| (computer, "computer")).into_iter().chain([(None, "all")]);
        let names = stores.flat_map(|(of, scope)| {
            self.vault(of).names().into_iter().map(|name| SecretName { name, scope: scope.into() })
        });
        Ok(names.collect())
    }

    /// Stores a secret, in place of any of that name.
    pub fn set_secret(
        &self,
        computer: Option<&Computer>,
        name: &str,
        secret: Secret,
    ) -> Result<()> {
        let name = Secret::name(name)?;
        computer.map_or(Ok(()), Computer::check_not_moved)?;
        secret.token_url().map(token_site).transpose()?;
        if let Some(link) = self.link() {
            let path = format!("{}/{name}", route(computer));
            return link.call::<IgnoredAny>("PUT", &path, &secret).map(drop);
        }
        self.host_key()?;
        self.vault(computer).set(&name, secret)
    }

    /// Deletes a secret.
    pub fn remove_secret(&self, computer: Option<&Computer>, name: &str) -> Result<()> {
        let name = Secret::name(name)?;
        computer.map_or(Ok(()), Computer::check_not_moved)?;
        match self.link() {
            Some(link) => {
                let path = format!("{}/{name}", route(computer));
                link.call::<IgnoredAny>("DELETE", &path, &()).map(drop)
            }
            None if self.vault(computer).remove(&name)? => Ok(()),
            None => {
                Err(Error::input(format!("there is no secret {name} there"))
                    .fix("see `arc secret ls`"))
            }
        }
    }

    fn vault(&self, computer: Option<&Computer>) -> Secrets {
        computer.map_or_else(|| Secrets::shared(self.path()), |own| Secrets::of(own.store()))
    }
}

/// Where a token URL leads. A refresh token must not cross a network in the clear.
pub(crate) fn token_site(url: &str) -> Result<Site> {
    let url = url.split('?').next().unwrap_or_default().trim_end_matches('/');
    let site: Site = url.parse().map_err(Error::input)?;
    match &site {
        Site::At(url) if url.scheme == Scheme::Https => Ok(site),
        Site::At(url) if url.scheme == Scheme::Http && site.literal().is_some() => Ok(site),
        _ => Err(Error::input("a token URL must start with https://")),
    }
}

fn route(computer: Option<&Computer>) -> String {
    format!("{}/secrets", computer.map_or("/v1".into(), |own| remote::route(own.name())))
}

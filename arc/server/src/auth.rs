//! Who is asking. A route reaches a computer only through its [`Client`], and so only in that
//! client's home.

use arc_aos::{Error, ErrorKind};
use arc_owner::{Computer, Home, words};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::app::App;
use crate::failure::{Answer, Failure};
use crate::tokens::{self, Scope, Token};

/// The holder of a valid key.
#[derive(Clone)]
pub(crate) struct Client {
    pub token: Token,
    home: Home,
}

impl Client {
    pub(crate) fn of_key(app: &App, key: &str) -> Answer<Self> {
        let token = tokens::find(&app.config.home, key)?.ok_or_else(unknown)?;
        Ok(Self { home: tokens::home_of(&app.config.home, &token.owner)?, token })
    }

    pub(crate) fn need(&self, scope: Scope) -> Answer<()> {
        if self.token.scopes.contains(&scope) {
            return Ok(());
        }
        let scope = format!("{scope:?}").to_lowercase();
        let error = Error::new(ErrorKind::NoAuthority, format!("this key lacks the scope {scope}"));
        Err(error.fix(format!("make one with `arc token create --scope {scope}`")).into())
    }

    /// The computer `name`, to do something of `scope` with.
    pub(crate) fn computer(&self, scope: Scope, name: &str) -> Answer<Computer> {
        self.need(scope)?;
        let is_in_reach = words::name(name).is_ok() && self.reaches(name);
        let found = if is_in_reach { self.home.find(name)? } else { None };
        found.ok_or_else(|| Failure::not_found(format_args!("computer named {name}")))
    }

    /// The names of the computers that it reaches.
    pub(crate) fn names(&self, scope: Scope) -> Answer<Vec<String>> {
        self.need(scope)?;
        Ok(self.home.names()?.into_iter().filter(|name| self.reaches(name)).collect())
    }

    /// The whole home, which a key for some computers alone does not open.
    pub(crate) fn home(&self, scope: Scope) -> Answer<&Home> {
        self.need(scope)?;
        if !self.token.computers.is_empty() {
            let cause = "this key is for some computers alone";
            return Err(Error::new(ErrorKind::NoAuthority, cause).into());
        }
        Ok(&self.home)
    }

    /// What the log calls it, as a sender.
    pub(crate) fn sender(&self) -> String {
        format!("key:{}", self.token.id)
    }

    fn reaches(&self, name: &str) -> bool {
        self.token.computers.is_empty() || self.token.computers.iter().any(|own| own == name)
    }
}

impl FromRequestParts<App> for Client {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        let header = |name| parts.headers.get(name)?.to_str().ok();
        let bearer = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        Self::of_key(app, bearer.or(header("x-api-key")).ok_or_else(unknown)?)
    }
}

fn unknown() -> Failure {
    let error = Error::new(ErrorKind::NoAuthority, "the request has no valid key")
        .fix("make one on the server with `arc token create`");
    Failure::new(StatusCode::UNAUTHORIZED, error)
}

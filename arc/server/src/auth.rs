//! Who is asking. A route reaches a computer only through its [`Client`], and so only in that
//! client's home.

use arc_aos::{Error, ErrorKind, Store, ambient};
use arc_owner::{Computer, Home, words};
use arc_spec::{Digest, Time};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Extensions, StatusCode};
use subtle::ConstantTimeEq;

use crate::app::App;
use crate::failure::{Answer, Failure};
use crate::guard::Pass;
use crate::tokens::{self, Scope, Stored, Token};

/// The holder of a valid key.
#[derive(Clone)]
pub(crate) struct Client {
    pub token: Token,
    /// The hash of the key, which only its holder and the server know.
    pub hash: Digest,
    home: Home,
    app: App,
}

impl Client {
    pub(crate) fn of_key(app: &App, key: &str) -> Answer<Self> {
        let hash = Digest::of(key.as_bytes());
        Self::proven(app, &tokens::id_of(&hash), |stored| stored.0.ct_eq(&hash.0).into())
    }

    /// The holder of something made from the hash of the key `id`, which `holds` checks. The
    /// request's answer then ends with that key.
    pub(crate) fn of_derived(
        app: &App,
        request: &Extensions,
        id: &str,
        holds: impl FnOnce(&Digest) -> bool,
    ) -> Answer<Self> {
        let client = Self::proven(app, id, holds)?;
        request.get::<Pass>().into_iter().for_each(|pass| pass.assign(&client));
        Ok(client)
    }

    pub(crate) fn need(&self, scope: Scope) -> Answer<()> {
        if self.token.scopes.contains(&scope) {
            return Ok(());
        }
        let error = Error::new(ErrorKind::NoAuthority, format!("this key lacks the scope {scope}"));
        Err(error.fix(format!("make one with `arc token create --scope {scope}`")).into())
    }

    /// Where the computer `name` is, to do something of `scope` with. Its files may be damaged.
    pub(crate) fn store(&self, scope: Scope, name: &str) -> Answer<Store> {
        self.need(scope)?;
        self.reach(name)
    }

    /// The computer `name`, to do something of `scope` with.
    pub(crate) fn computer(&self, scope: Scope, name: &str) -> Answer<Computer> {
        self.store(scope, name)?;
        self.home.find(name)?.ok_or_else(|| no_computer(name))
    }

    /// The same, if it has `session`.
    pub(crate) fn session(&self, scope: Scope, name: &str, session: &str) -> Answer<Computer> {
        let found = Some(self.computer(scope, name)?).filter(|it| it.has_session(session));
        found.ok_or_else(|| Failure::not_found(format_args!("session {session} in {name}")))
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

    /// Where the computer `name` is, if this key may know of it at all.
    pub(crate) fn reach(&self, name: &str) -> Answer<Store> {
        self.locate(name).filter(|store| store.folder().exists()).ok_or_else(|| no_computer(name))
    }

    /// The same, though it need not be here.
    pub(crate) fn locate(&self, name: &str) -> Option<Store> {
        (words::name(name).is_ok() && self.reaches(name))
            .then(|| Store::new(self.home.path(), name))
    }

    /// What the log calls it, as a sender.
    pub(crate) fn sender(&self) -> String {
        format!("key:{}", self.token.id)
    }

    /// `error`, as a client may be told it.
    pub(crate) fn told(&self, error: Error) -> Error {
        self.app.told(error)
    }

    /// Waits until the key is removed or expires. One that cannot be watched counts as removed.
    pub(crate) async fn ended(&self) {
        let (home, id) = (&self.app.config.home, &self.token.id);
        let Some(file) = tokens::file(home, id) else { return };
        let mut file = match self.app.watcher.watch(&file) {
            Ok(watch) => watch,
            Err(error) => return (self.app.config.warn)(&error),
        };
        while let Ok(Some(Stored { token, .. })) = tokens::find(home, id) {
            let left = |end: Time| end.timestamp().duration_since(ambient::now().timestamp());
            match token.expires.map(left) {
                Some(left) => drop(tokio::time::timeout(left.unsigned_abs(), file.changed()).await),
                None => file.changed().await,
            }
        }
    }

    fn proven(app: &App, id: &str, holds: impl FnOnce(&Digest) -> bool) -> Answer<Self> {
        let found = tokens::find(&app.config.home, id)?.filter(|stored| holds(&stored.hash));
        let Stored { token, hash } = found.ok_or_else(unknown)?;
        let home = app.config.home.home_of(&token.owner)?;
        Ok(Self { token, hash, home, app: app.clone() })
    }

    fn reaches(&self, name: &str) -> bool {
        self.token.computers.is_empty() || self.token.computers.iter().any(|own| own == name)
    }
}

impl FromRequestParts<App> for Client {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Answer<Self> {
        parts.extensions.get().and_then(Pass::client).cloned().ok_or_else(unknown)
    }
}

pub(crate) fn unknown() -> Failure {
    let error = Error::new(ErrorKind::NoAuthority, "the request has no valid key")
        .fix("make one on the server with `arc token create`");
    Failure::new(StatusCode::UNAUTHORIZED, error)
}

fn no_computer(name: &str) -> Failure {
    Failure::not_found(format_args!("computer named {name}"))
}

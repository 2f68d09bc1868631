//! Who may use the sandbox API, and what a request to it may start.
//!
//! An access token is the ID of the key that asked for it, and a MAC of the sandbox's ID under that
//! key's hash. So none is stored, and each is as good as its key, for that one sandbox.

use arc_aos::control::Status;
use arc_aos::{Error, Result};
use arc_owner::{Computer, Operator, Unattended};
use arc_spec::Digest;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use blake3::Hash;
use tokio::sync::watch;

use super::dialect::{gone, refusal};
use super::sandbox::{Record, Sandbox};
use super::wishes::DEFAULT_TIMEOUT;
use crate::app::App;
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;
use crate::wake;

/// Where E2B's own service listens in a sandbox.
const ENVD_PORT: &str = "49983";
const MAX_PATH: usize = 4096;

/// A request with the access token of a sandbox that is running.
#[derive(Clone)]
pub(super) struct Visitor {
    pub sandbox: Sandbox,
    pub record: Record,
}

/// Tells when a sandbox is paused or killed.
pub(super) type Halt = watch::Receiver<()>;

pub(super) fn token(client: &Client, sandbox: &str) -> String {
    format!("{}.{}", client.token.id, mac(&client.hash, sandbox))
}

/// A path as the SDKs mean it, which is from the home folder. Only the sandbox resolves it.
pub(super) fn in_sandbox(path: &str) -> Result<String> {
    if path.len() > MAX_PATH || path.contains('\0') {
        return Err(Error::input(format!("a path has a NUL, or is over {MAX_PATH} bytes")));
    }
    let path = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
    let whole = std::path::Path::new(Computer::E2B_HOME).join(path);
    Ok(whole.components().collect::<std::path::PathBuf>().to_string_lossy().into())
}

impl Visitor {
    /// Waits until the sandbox may be awake and calls `start`, unless it has been halted meanwhile.
    pub(super) async fn admit<T: Send + 'static>(
        &self,
        start: impl FnOnce(&Operator, &Computer, &str) -> Result<T> + Send + 'static,
    ) -> Answer<(T, Halt)> {
        let Sandbox { app, computer, session, shared } = &self.sandbox;
        let running = shared.state.clone().read_owned().await;
        if self.sandbox.record().map_err(as_gone)?.paused {
            return Err(gone());
        }
        let halt = shared.halt.subscribe();
        let started = wake::admit(app, computer, session, move |operator, computer, session| {
            let _running = running;
            start(operator, computer, session)
        });
        started.await.map(|value| (value, halt)).map_err(|failure| match failure.status {
            // That would say that a file exists.
            StatusCode::CONFLICT => Failure::new(StatusCode::PRECONDITION_FAILED, failure.error),
            _ => failure,
        })
    }

    /// What its keeper is doing. A session that was put to sleep by other means is woken for that.
    pub(super) async fn status(&self) -> Answer<Option<Status>> {
        let status = self.admit(|operator, computer, session| {
            let has = |sessions: &[String]| sessions.iter().any(|one| one == session);
            match computer.status()? {
                Some(status) if has(&status.sessions) && !has(&status.paused) => Ok(Some(status)),
                _ => operator
                    .start(computer, session, &mut Unattended)
                    .and_then(|_| computer.status()),
            }
        });
        Ok(status.await?.0)
    }

    /// A sandbox has one user. In an image that is root, which also stands in for `user`.
    pub(super) fn check_user(&self, name: &str) -> Result<()> {
        if ["", "user", self.sandbox.computer.e2b_user()].contains(&name) {
            return Ok(());
        }
        let only = self.sandbox.computer.e2b_user();
        let cause = format!("this sandbox's only user is {only}, not {name:.64?}");
        Err(Error::input(cause)
            .fix("to be root, give the template an image: `arc set NAME --image I`"))
    }
}

impl FromRequestParts<App> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        let header = |name| parts.headers.get(name)?.to_str().ok();
        let Some((id, given)) = header("e2b-sandbox-id").zip(header("x-access-token")) else {
            let cause =
                "the request lacks E2b-Sandbox-Id or X-Access-Token; arc takes no signed URL";
            return Err(refusal(StatusCode::UNAUTHORIZED, cause));
        };
        let (key, given) = given.split_once('.').unwrap_or_default();
        let holds = |hash: &Digest| given.parse().is_ok_and(|given: Hash| given == mac(hash, id));
        let client = Client::of_derived(app, &parts.extensions, key, holds)?;
        if header("e2b-sandbox-port").is_some_and(|port| port != ENVD_PORT) {
            let error = Error::input("arc reaches no port of a sandbox this way");
            return Err(error.fix("forward it with `arc port NAME --session S PORT`").into());
        }
        let sandbox = Sandbox::named(app, &client, Scope::Run, id).map_err(as_gone)?;
        let record = running(&sandbox).await.map_err(as_gone)?;
        let visitor = Self { sandbox, record };
        if let Some(basic) = header("authorization").and_then(|it| it.strip_prefix("Basic ")) {
            let pair = BASE64_STANDARD.decode(basic).map_err(Error::input)?;
            visitor.check_user(String::from_utf8_lossy(&pair).split(':').next().unwrap_or(""))?;
        }
        Ok(visitor)
    }
}

/// Two of these are compared in constant time.
fn mac(key: &Digest, sandbox: &str) -> Hash {
    blake3::keyed_hash(&blake3::derive_key("arc e2b access token v1", &key.0), sandbox.as_bytes())
}

async fn running(sandbox: &Sandbox) -> Answer<Record> {
    let record = sandbox.record()?;
    if record.paused && !record.auto_resume {
        return Err(gone());
    } else if record.paused {
        let resumed = sandbox.change(async |sandbox, record| {
            let timeout = record.timeout.max(DEFAULT_TIMEOUT);
            if record.paused { sandbox.resume(record, timeout).await } else { Ok(()) }
        });
        resumed.await?;
    }
    Ok(record)
}

/// On this API, only a file or a process is ever not found.
fn as_gone(failure: Failure) -> Failure {
    if failure.status == StatusCode::NOT_FOUND { gone() } else { failure }
}

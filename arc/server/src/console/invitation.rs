//! The link that `arc pair` prints. Its code names a socket in the home, on which that command waits.
//! So a link works once and dies with its command, and the server makes no key itself.

use std::fs;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use arc_aos::{Context, Error, ErrorKind, Result, ambient, files};
use arc_owner::Home;
use arc_spec::{Did, Digest};
use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::app::{App, blocking};
use crate::failure::{Answer, Failure};

/// How long each side waits for the other, once they have met.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_SAID: u64 = 4096;

/// A link that has not been used.
pub struct Invitation {
    code: Zeroizing<String>,
    socket: PathBuf,
    listener: UnixListener,
}

/// A browser that has opened a link.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Arrival {
    /// Its own key, unless it cannot sign.
    browser: Option<Did>,
}

impl Invitation {
    /// How long a link lasts.
    pub const LIFETIME: Duration = Duration::from_secs(600);

    /// Makes one for the server of `home`.
    pub fn new(home: &Home) -> Result<Self> {
        let code = Zeroizing::new(hex::encode(ambient::random::<16>()?));
        let folder = folder(home);
        files::make_folder(&folder)?;
        // A command that is interrupted leaves its socket behind.
        for old in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let age = old.metadata().and_then(|old| old.modified()).map(|time| time.elapsed());
            if matches!(age, Ok(Ok(age)) if age > Self::LIFETIME) {
                let _ = fs::remove_file(old.path());
            }
        }
        let listener = files::at_socket(&folder, &name(&code), |path| UnixListener::bind(path))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .cannot("listen in", folder.display())?;
        Ok(Self { socket: folder.join(name(&code)), code, listener })
    }

    /// The link to the server at `url`. A browser sends a fragment to no server, and in no referrer.
    pub fn link(&self, url: &str) -> Zeroizing<String> {
        Zeroizing::new(format!("{}/#join={}", url.trim_end_matches('/'), *self.code))
    }

    /// Waits for a browser, and gives it the API key that `admit` makes. Returns the browser's own key.
    pub fn wait(
        self,
        admit: impl FnOnce(Option<&Did>) -> Result<Zeroizing<String>>,
    ) -> Result<Option<Did>> {
        let deadline = Instant::now() + Self::LIFETIME;
        let mut server = loop {
            match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                accepted => break accepted.cannot("wait for", "the browser")?.0,
            }
            if Instant::now() > deadline {
                return Err(Error::failed("nobody opened the link in time").fix("arc pair"));
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        drop(self);
        let said = hear(&mut server).cannot("hear from", "the server")?;
        let Arrival { browser } = serde_json::from_str(&said).map_err(Error::failed)?;
        server.write_all(admit(browser.as_ref())?.as_bytes()).cannot("answer", "the server")?;
        Ok(browser)
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}

/// Trades a link's code, given as a key is, for an API key.
pub(super) async fn join(
    State(app): State<App>,
    headers: HeaderMap,
    Json(arrival): Json<Arrival>,
) -> Answer<Json<Value>> {
    arrival.browser.as_ref().map(Did::key).transpose().map_err(Error::input)?;
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let code = given.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default().to_owned();
    let trade = move || {
        let folder = folder(&app.config.home);
        let mut command =
            files::at_socket(&folder, &name(&code), |path| UnixStream::connect(path))?;
        command.write_all(&serde_json::to_vec(&arrival)?)?;
        command.shutdown(Shutdown::Write)?;
        hear(&mut command)
    };
    let key = blocking(trade).await.ok().filter(|key| !key.is_empty()).ok_or_else(|| {
        let error = Error::new(ErrorKind::NoAuthority, "this link has been used, or has expired");
        Failure::new(StatusCode::UNAUTHORIZED, error.fix("make another with `arc pair`"))
    })?;
    Ok(Json(json!({"key": key})))
}

fn hear(other: &mut UnixStream) -> io::Result<String> {
    other.set_read_timeout(Some(PATIENCE))?;
    io::read_to_string(other.take(MAX_SAID))
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("invitations")
}

/// Any user can list the names of sockets, so this is not the code.
fn name(code: &str) -> String {
    Digest::of(code.as_bytes()).to_string()
}

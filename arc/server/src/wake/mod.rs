//! Decides when a session wakes. Every route that may start a sandbox comes through here.

use arc_aos::control::Job;
use arc_aos::mail::{Letter, Message};
use arc_aos::{Error, Result, ambient};
use arc_owner::{Computer, Unattended};
use utoipa_axum::router::OpenApiRouter;

use crate::app::{App, Config, blocking};
use crate::failure::Answer;
use crate::live::Live;

pub(crate) struct Scheduler {}

impl Scheduler {
    pub(crate) fn new(_config: &Config) -> Result<Self> {
        Ok(Self {})
    }
}

/// Triggers and webhooks.
pub(crate) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
}

/// Fires timers, and wakes the sessions for which something waits.
pub(crate) async fn watch(_app: App) {}

/// Waits until the session may be awake, and then calls `start`, which may block.
pub(crate) async fn admit<T: Send + 'static>(
    app: &App,
    computer: &Computer,
    session: &str,
    start: impl FnOnce(&arc_owner::Operator, &Computer, &str) -> Result<T> + Send + 'static,
) -> Answer<T> {
    let (app, computer, session) = (app.clone(), computer.clone(), session.to_owned());
    Ok(blocking(move || start(&app.config.operator, &computer, &session)).await?)
}

/// Starts a run.
pub(crate) async fn run(app: &App, computer: &Computer, session: &str, job: Job) -> Answer<Live> {
    admit(app, computer, session, |operator, computer, session| {
        Live::new(operator.run(computer, session, job, &mut Unattended)?)
    })
    .await
}

/// Stores a message, and wakes its session now or when there is room.
pub(crate) async fn send(app: &App, computer: &Computer, letter: Letter) -> Answer<Message> {
    admit(app, computer, &letter.session.clone(), |operator, computer, _| {
        operator.post(computer, letter, Some(&mut Unattended))
    })
    .await
}

/// A session that nobody has used, with the disk of `snapshot` or else an empty one. It comes from
/// the computer's pool, if that has one.
pub(crate) async fn fresh(
    app: &App,
    computer: &Computer,
    snapshot: Option<String>,
) -> Answer<String> {
    let (launcher, computer) = (app.config.operator.launcher, computer.clone());
    let make = move || -> Result<String> {
        let session = format!("s{}", ambient::new_id()?);
        match snapshot {
            None => drop(computer.store().disk(&session)?),
            Some(tag) => {
                let snapshots = computer.snapshots(launcher)?;
                snapshots.seed(&session, &snapshots.find(&tag)?)?
            }
        }
        Ok(session)
    };
    Ok(blocking(make).await?)
}

/// A connection to a port in a session, which is woken for it.
pub(crate) async fn dial(
    _app: &App,
    _computer: &Computer,
    _session: &str,
    _port: u16,
) -> Answer<tokio::net::UnixStream> {
    Err(Error::failed("SKELETON").into())
}

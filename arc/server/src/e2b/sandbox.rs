//! A session that is a sandbox: what is stored of it, and what its requests share meanwhile.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use arc_aos::{Result, files};
use arc_owner::{Computer, words};
use arc_spec::Time;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, watch};
use tokio::task::AbortHandle;

use super::attachment::Attachment;
use super::watching::Watcher;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

#[derive(Clone)]
pub(super) struct Sandbox {
    pub app: App,
    pub computer: Computer,
    pub session: String,
    pub shared: Arc<Shared>,
}

/// What is stored of a sandbox, in its session's folder.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub metadata: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub started: Time,
    /// When its time is up, or when it was paused.
    pub ends: Time,
    /// The seconds that it was last given.
    pub timeout: u32,
    pub on_timeout: Fate,
    pub paused: bool,
    /// Whether a request to it ends a pause.
    pub auto_resume: bool,
    /// The seconds for which it is kept while paused, if not for ever.
    pub retention: Option<u32>,
    /// Whether it was asked to have no network.
    pub offline: bool,
    /// The idempotency key of the request that made it.
    pub request: Option<String>,
}

/// A way for a sandbox to stop running.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fate {
    Kill,
    /// A pause that keeps its processes.
    Pause,
    /// A pause that keeps its disk alone.
    Stop,
}

/// The sandboxes that a request or a timer is concerned with just now.
#[derive(Default)]
pub(crate) struct Sandboxes(Mutex<HashMap<PathBuf, Weak<Shared>>>);

#[derive(Default)]
pub(super) struct Shared {
    /// Held alone for a change of state, and shared while a run starts. Otherwise a late run would
    /// wake a sandbox that was paused, or make its session anew.
    pub state: Arc<RwLock<()>>,
    /// Changes when the sandbox stops running, which ends every stream from it.
    pub halt: watch::Sender<()>,
    pub timer: Mutex<Option<AbortHandle>>,
    /// By process ID.
    pub attachments: tokio::sync::Mutex<HashMap<u32, Weak<Attachment>>>,
    pub watchers: Mutex<HashMap<String, Watcher>>,
}

impl Sandboxes {
    /// What all share that name `place` at one time.
    pub(super) fn share(&self, place: PathBuf) -> Arc<Shared> {
        let mut all = self.0.lock();
        all.get(&place).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shared = Arc::default();
            all.retain(|_, shared| shared.strong_count() > 0);
            all.insert(place, Arc::downgrade(&shared));
            shared
        })
    }
}

impl Sandbox {
    pub(super) fn at(app: &App, computer: &Computer, session: &str) -> Self {
        let shared = app.e2b.share(computer.e2b_file(session));
        Self { app: app.clone(), computer: computer.clone(), session: session.into(), shared }
    }

    /// Where the sandbox `id` of `client` would be. Only its record says that it exists.
    pub(super) fn named(app: &App, client: &Client, scope: Scope, id: &str) -> Answer<Self> {
        let parts = id.rsplit_once('-').filter(|(_, session)| words::name(session).is_ok());
        let (name, session) = parts.ok_or_else(|| missing(id))?;
        match client.computer(scope, name) {
            Err(failure) if failure.status == StatusCode::NOT_FOUND => Err(missing(id)),
            computer => Ok(Self::at(app, &computer?, session)),
        }
    }

    pub(super) fn id(&self) -> String {
        id(&self.computer, &self.session)
    }

    pub(super) fn record(&self) -> Answer<Record> {
        files::load(&self.computer.e2b_file(&self.session))?.ok_or_else(|| missing(&self.id()))
    }

    /// Stores `record`, and sets the timer by it. The caller holds the state alone.
    pub(super) async fn save(&self, record: &Record) -> Result<()> {
        let (file, stored) = (self.computer.e2b_file(&self.session), record.clone());
        blocking(move || files::save(&file, &stored)).await.map(|()| self.set_timer(record.due()))
    }
}

impl Record {
    /// Lets it run for `timeout` seconds from now.
    pub(super) fn run_for(&mut self, timeout: u32) {
        (self.ends, self.timeout) = (later(arc_aos::ambient::now(), timeout), timeout);
    }

    /// When something is next to be done with it.
    pub(super) fn due(&self) -> Option<Time> {
        if self.paused { Some(later(self.ends, self.retention?)) } else { Some(self.ends) }
    }
}

pub(super) fn id(computer: &Computer, session: &str) -> String {
    format!("{}-{session}", computer.name())
}

/// The sessions of `computer` that are sandboxes. One that is damaged does not hide the rest.
pub(super) fn records(computer: &Computer) -> impl Iterator<Item = (String, Record)> {
    computer.store().sessions().into_iter().filter_map(|session| {
        let record = files::load(&computer.e2b_file(&session)).ok()??;
        Some((session, record))
    })
}

fn later(time: Time, seconds: u32) -> Time {
    let micros = u64::try_from(time.timestamp().as_microsecond()).unwrap_or_default();
    (UNIX_EPOCH + Duration::from_micros(micros) + Duration::from_secs(seconds.into())).into()
}

fn missing(id: &str) -> Failure {
    Failure::not_found(format_args!("sandbox {id:?}"))
}

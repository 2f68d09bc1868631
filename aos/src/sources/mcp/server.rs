//! A mount's server: started or dialled at its first use, and again at the next after it has died.

use std::sync::Arc;
use std::time::Duration;

use arc_spec::SourceKind;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::ServerCommand;
use super::catalog::{Catalog, Section};
use super::http::Http;
use super::lines;
use super::link::{Fault, Greeting, Link};
use crate::keeper::child::{self, Complaint, Order};
use crate::sources::Opening;
use crate::{Error, ErrorKind, Result, files};

/// How long a server has to start, to list a section, or to give a file.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// How long one that left a request unanswered has to show that it lives.
const PULSE: Duration = Duration::from_secs(3);
/// How long a failure to start stands, so that one `ls -l` does not try many times.
const REST: Duration = Duration::from_secs(1);
/// How long a list is believed, since not every server says when it changes.
const FRESH: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 1000;

pub(super) struct Server {
    pub(super) opening: Opening,
    way: Way,
    state: Mutex<State>,
}

enum Way {
    Stdio(ServerCommand),
    Http(Http),
}

enum State {
    Down,
    Failed(Instant, String),
    Up(Arc<Life>),
}

/// A server, from one start until it dies.
struct Life {
    link: Link,
    complaint: Option<Complaint>,
    listed: [Mutex<Option<Listed>>; Section::ALL.len()],
}

struct Listed {
    catalog: Arc<Catalog>,
    edition: u64,
    time: Instant,
}

impl Server {
    pub(super) fn new(opening: Opening) -> Result<Self> {
        let (mount, source) = (&opening.mount, opening.bound.as_str());
        // Another owner's mount could name any folder of this host as a tool.
        if !mount.options.tools.is_empty() && opening.store.foreign_mark().exists() {
            return Err(Error::input("it names programs of the host, on another owner's word")
                .fix("have its owner mount it without --tool, and put the server in the image"));
        }
        let way = match mount.kind() {
            SourceKind::Mcp => Way::Stdio(ServerCommand::parse(source)?),
            _ => Way::Http(Http::new(&opening.border, mount, source.trim_start_matches("mcp+"))?),
        };
        Ok(Self { opening, way, state: Mutex::new(State::Down) })
    }

    /// Dropping the future cancels the request. None is ever sent twice.
    pub(super) async fn ask(
        &self,
        method: &str,
        parameters: Value,
        patience: Option<Duration>,
    ) -> Result<Value, String> {
        let life = self.life().await?;
        let asked = life.link.ask(method, parameters);
        let answer = match patience {
            Some(patience) => timeout(patience, asked).await.unwrap_or_else(|_| Err(late())),
            None => asked.await,
        };
        self.explain(&life, answer).await
    }

    pub(super) async fn catalog(&self, section: Section) -> Result<Arc<Catalog>, String> {
        let work = async {
            let life = self.life().await?;
            let mut listed = life.listed[section as usize].lock().await;
            let edition = life.link.edition(section);
            let is_good = |old: &&Listed| old.edition == edition && old.time.elapsed() < FRESH;
            if let Some(old) = listed.as_ref().filter(is_good) {
                return Ok(old.catalog.clone());
            }
            let made = timeout(PATIENCE, self.list(&life.link, section)).await;
            let catalog =
                Arc::new(self.explain(&life, made.unwrap_or_else(|_| Err(late()))).await?);
            *listed = Some(Listed { catalog: catalog.clone(), edition, time: Instant::now() });
            Ok(catalog)
        };
        // Those who wait in line for a dead server must not each wait for all before them.
        timeout(2 * PATIENCE, work).await.unwrap_or_else(|_| Err(self.reason(late(), None)))
    }

    async fn list(&self, link: &Link, section: Section) -> Result<Catalog, Fault> {
        let (mut catalog, mut parameters) = (Catalog::default(), json!({}));
        if !link.offers(section) {
            return Ok(catalog);
        }
        for _ in 0..MAX_PAGES {
            let page = link.ask(&format!("{}/list", section.name()), parameters).await?;
            for entry in page[section.name()].as_array().into_iter().flatten() {
                catalog.add(section, entry, &self.opening.mount.path).map_err(Fault::Refused)?;
                tokio::task::consume_budget().await;
            }
            match page["nextCursor"].as_str() {
                None => return Ok(catalog),
                // From 2026 it is a cursor like any other. Before, servers ended a list with it.
                Some("") if link.greeting == Greeting::Handshake => return Ok(catalog),
                Some(cursor) => parameters = json!({"cursor": cursor}),
            }
        }
        Err(Fault::Refused(format!("its {} fill more than {MAX_PAGES} pages", section.name())))
    }

    async fn life(&self) -> Result<Arc<Life>, String> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Up(life) if is_alive(&life.link).await => return Ok(life.clone()),
            State::Failed(time, reason) if time.elapsed() < REST => return Err(reason.clone()),
            _ => *state = State::Down,
        }
        let mut complaint = None;
        let start = async {
            match self.start(Greeting::Handshake, &mut complaint).await {
                Err(Fault::Refused(first)) => {
                    let second = self.start(Greeting::Discovery, &mut complaint).await;
                    second.map_err(|_| Fault::Refused(first))
                }
                other => other,
            }
        };
        match timeout(PATIENCE, start).await.unwrap_or_else(|_| Err(late())) {
            Ok(link) => {
                let life = Arc::new(Life { link, complaint, listed: Default::default() });
                *state = State::Up(life.clone());
                Ok(life)
            }
            Err(fault) => {
                self.tell_owner(complaint.iter().map(Complaint::text).collect());
                let reason = self.reason(fault, None);
                *state = State::Failed(Instant::now(), reason.clone());
                Err(reason)
            }
        }
    }

    async fn start(
        &self,
        greeting: Greeting,
        complaint: &mut Option<Complaint>,
    ) -> Result<Link, Fault> {
        let ServerCommand { env, program, arguments } = match &self.way {
            Way::Stdio(command) => command,
            Way::Http(http) => {
                let http = http.clone();
                return Link::open(greeting, move |_| http.transport()).await;
            }
        };
        let children = self.opening.children.as_ref();
        let no_way =
            || Fault::Broken("its server needs a sandbox; use `arc run` or `arc mcp`".into());
        let options = &self.opening.mount.options;
        let order = Order {
            grants: options
                .with
                .iter()
                .map(|loan| child::wish(loan.path.clone(), loan.allow()))
                .collect(),
            serves: Some(self.opening.mount.path.clone()),
            command: [program].into_iter().chain(arguments).map(Into::into).collect(),
            env: env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            tools: options.tools.clone(),
            ..Order::default()
        };
        let server = children.ok_or_else(no_way)?.serve(order).await.map_err(|error| {
            self.tell_owner(error.cause);
            Fault::Broken(self.referral(match error.kind {
                ErrorKind::Input => "its server cannot be given what its mount names",
                _ => "its server's sandbox did not start",
            }))
        })?;
        *complaint = Some(server.complaint);
        let (reader, writer) = tokio::io::split(server.pipe);
        Link::open(greeting, move |excess| {
            AsyncRwTransport::new(lines::screened(reader, excess), writer)
        })
        .await
    }

    async fn explain<T>(&self, life: &Arc<Life>, answer: Result<T, Fault>) -> Result<T, String> {
        if matches!(answer, Err(Fault::Ended)) {
            let mut state = self.state.lock().await;
            if matches!(&*state, State::Up(present) if Arc::ptr_eq(present, life)) {
                *state = State::Down;
            }
        }
        answer.map_err(|fault| self.reason(fault, life.complaint.as_ref()))
    }

    fn reason(&self, fault: Fault, complaint: Option<&Complaint>) -> String {
        match (fault, &self.way) {
            (Fault::Refused(reason) | Fault::Broken(reason), _) => reason,
            (Fault::Ended, Way::Http(_)) => "its server closed the connection".into(),
            (Fault::Ended, Way::Stdio(_)) => {
                self.tell_owner(complaint.into_iter().map(Complaint::text).collect());
                self.referral("its server ended, and is started again at its next use")
            }
        }
    }

    /// A server's last words may name the host's paths, or quote what only it was granted.
    fn tell_owner(&self, words: String) {
        let text: Vec<_> = words.lines().map(arc_spec::printable).collect();
        let text = format!("{}: {}\n", self.opening.mount.path, text.join("\n"));
        let file = self.opening.store.server_errors();
        if !words.is_empty() {
            // It is a note for a person, and not worth a wait for the disk.
            let opened = files::options().create(true).truncate(true).open(file);
            let _ =
                opened.and_then(|mut file| std::io::Write::write_all(&mut file, text.as_bytes()));
        }
    }

    fn referral(&self, what: &str) -> String {
        format!(
            "{what}. The owner has the reason in $ARC_HOME/computers/{}/mcp.err",
            self.opening.store.name()
        )
    }
}

/// Any answer will do, and so a server that does not know `ping` passes too.
async fn is_alive(link: &Link) -> bool {
    let pulse = || timeout(PULSE, link.ask("ping", json!({})));
    !link.is_closed()
        && (!link.is_in_doubt() || matches!(pulse().await, Ok(Ok(_) | Err(Fault::Refused(_)))))
}

fn late() -> Fault {
    Fault::Broken(format!("its server gave no answer in {} seconds", PATIENCE.as_secs()))
}

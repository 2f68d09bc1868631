//! One conversation with a server. It has a thread of its own, so that no server can keep the
//! keeper's busy.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, CustomRequest, Implementation, ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, PeerRequestOptions, RequestHandle};
use rmcp::transport::Transport;
use rmcp::{ClientLifecycleMode, ClientServiceExt, Peer, RoleClient, ServiceError};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::catalog::Section;
use super::lines::Excess;
use super::screen::{Changes, Screen};

/// How long a server is given to hear that the conversation is over.
const FAREWELL: Duration = Duration::from_secs(2);

/// Dropping it ends the conversation.
pub(super) struct Link {
    pub(super) greeting: Greeting,
    peer: Peer<RoleClient>,
    runtime: Handle,
    changes: Arc<Changes>,
    excess: Excess,
    /// Whether a request was left without an answer, and none has had one since.
    in_doubt: AtomicBool,
    _alive: oneshot::Sender<()>,
}

/// How a conversation begins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Greeting {
    /// With `initialize`, as up to the protocol of 2025.
    Handshake,
    /// With `server/discover`, as from that of 2026.
    Discovery,
}

/// Why there is no result. Each text is fit for the agent.
pub(super) enum Fault {
    /// The server answered with an error.
    Refused(String),
    /// The answer did not come through.
    Broken(String),
    /// The server has gone.
    Ended,
}

/// Cancels a request if it is dropped before the answer.
struct Pending<'a>(&'a Link, Option<RequestHandle<RoleClient>>);

impl Link {
    /// Greets the server on the transport that `make` gives.
    pub(super) async fn open<T: Transport<RoleClient> + 'static>(
        greeting: Greeting,
        make: impl FnOnce(Excess) -> T + Send + 'static,
    ) -> Result<Self, Fault> {
        let excess = Excess::default();
        let noted = excess.clone();
        let (changes, (alive, mut dropped)) = (Arc::<Changes>::default(), oneshot::channel());
        let ((tell, told), heard) = (oneshot::channel(), changes.clone());
        let converse = async move {
            let (client, lifecycle) = introduce(greeting);
            let screen = Screen::new(make(noted.clone()), heard, noted);
            let greeted = client.serve_with_lifecycle(screen, lifecycle);
            match tokio::select! { greeted = greeted => greeted, _ = &mut dropped => return } {
                Err(error) => drop(tell.send(Err(of_greeting(&error)))),
                Ok(mut service) => {
                    let _ = tell.send(Ok((service.peer().clone(), Handle::current())));
                    let _ = dropped.await;
                    let _ = service.close_with_timeout(FAREWELL).await;
                }
            }
        };
        let thread = std::thread::Builder::new().name("mcp".into()).stack_size(8 << 20);
        let started = thread.spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map(|runtime| runtime.block_on(converse))
        });
        let no_room = || Fault::Broken("the host has no room for another thread".into());
        started.map_err(|_| no_room())?;
        let (peer, runtime) = told.await.map_err(|_| no_room())?.map_err(|it| it.after(&excess))?;
        Ok(Self { greeting, peer, runtime, changes, excess, in_doubt: false.into(), _alive: alive })
    }

    /// Dropping the future cancels the request.
    pub(super) async fn ask(&self, method: &str, parameters: Value) -> Result<Value, Fault> {
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(parameters)));
        let sent = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut pending = Pending(self, None);
        let answer = (&mut pending.1.insert(sent.await.map_err(of_request)?).rx).await;
        pending.1 = None;
        let answer = answer.map_or(Err(Fault::Ended), |answer| answer.map_err(of_request));
        let answer = answer.map_err(|fault| fault.after(&self.excess));
        self.in_doubt.store(matches!(answer, Err(Fault::Broken(_))), Ordering::Relaxed);
        serde_json::to_value(answer?).map_err(|error| Fault::Broken(error.to_string()))
    }

    /// Whether the server says that it has this section.
    pub(super) fn offers(&self, section: Section) -> bool {
        self.peer.peer_info().is_some_and(|server| match section {
            Section::Prompts => server.capabilities.prompts.is_some(),
            Section::Resources => server.capabilities.resources.is_some(),
            Section::Tools => server.capabilities.tools.is_some(),
        })
    }

    /// Differs once the server has said that this section has changed.
    pub(super) fn edition(&self, section: Section) -> u64 {
        self.changes[section as usize].load(Ordering::Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.in_doubt.load(Ordering::Relaxed)
    }
}

impl Fault {
    /// Names the cause, if it was arc that ended the conversation.
    fn after(self, excess: &Excess) -> Self {
        excess.get().map_or(self, |excess| {
            Self::Broken(format!(
                "its server sent {excess} at once, and is started again at its next use"
            ))
        })
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let Some(request) = self.1.take() {
            self.0.in_doubt.store(true, Ordering::Relaxed);
            self.0.runtime.spawn(request.cancel(Some("interrupted".into())));
        }
    }
}

/// It offers the server nothing: no model, no roots and no person to ask.
fn introduce(greeting: Greeting) -> (ClientConfig, ClientLifecycleMode) {
    let name = Implementation::new("arc", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), name)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    match greeting {
        Greeting::Handshake => (client, ClientLifecycleMode::Initialize),
        Greeting::Discovery => (
            client,
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] },
        ),
    }
}

fn of_greeting(error: &ClientInitializeError) -> Fault {
    match error {
        ClientInitializeError::JsonRpcError(error) => Fault::Refused(error.message.to_string()),
        ClientInitializeError::ConnectionClosed(_) => Fault::Ended,
        ClientInitializeError::TransportError { error, .. } => of_transport(&*error.error),
        _ => Fault::Broken("its server speaks no version of MCP that arc does".into()),
    }
}

fn of_request(error: ServiceError) -> Fault {
    match error {
        ServiceError::McpError(error) => Fault::Refused(error.message.into()),
        ServiceError::TransportClosed => Fault::Ended,
        ServiceError::TransportSend(error) => of_transport(&*error.error),
        ServiceError::ResponseTooLarge { max_line_length } => {
            Fault::Broken(format!("its answer is over the limit of {max_line_length} bytes"))
        }
        other => Fault::Broken(other.to_string()),
    }
}

/// Only a pipe fails with a bare error of the system's.
fn of_transport(error: &(dyn Error + 'static)) -> Fault {
    if error.is::<std::io::Error>() {
        return Fault::Ended;
    }
    Fault::Broken(error.to_string().trim_start_matches("Client error: ").into())
}

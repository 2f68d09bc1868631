//! `mcp`: a computer as an MCP server, for an agent that lives outside.

mod calls;
mod run;

use std::sync::Arc;

use arc_aos::{Context as _, Error, Result};
use arc_owner::Computer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, mpsc};

use self::calls::{Call, Failure};
use crate::args::{Session, world};
use crate::context::{Context, User};
use crate::{keeper, output};

const TOOLS: &str = include_str!("tools.json");
const INSTRUCTIONS: &str = "You have a computer that belongs to your owner. /world holds the files, \
    data and tools that you were granted. Read /world/README.md first. All that you do is recorded.";
/// How many calls are served at once. The rest wait.
const AT_ONCE: usize = 16;

struct Server {
    visit: Arc<Visit>,
    tools: Vec<Tool>,
    places: Semaphore,
}

/// One agent's stay in one session.
struct Visit {
    context: Context,
    computer: Computer,
    session: Session,
    number: u64,
}

/// Takes what interrupts a call, to be used when nobody waits for its answer any more.
struct Brake(mpsc::UnboundedSender<Box<dyn Fn() + Send>>);

/// Uses them when it is dropped.
struct Waiting(mpsc::UnboundedReceiver<Box<dyn Fn() + Send>>);

pub(crate) fn serve(context: Context, args: world::Mcp) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let machine = context.machine(&computer, &args.session)?;
    let mut connection = computer.connect(keeper::launcher)?;
    let number = connection.visit(machine, &mut User)?;
    let server = Server {
        visit: Arc::new(Visit { context, computer, session: args.session, number }),
        tools: serde_json::from_str(TOOLS).map_err(Error::failed)?,
        places: Semaphore::new(AT_ONCE),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.cannot("start", "the server")?;
    let hang_up = connection.hang_up()?;
    let served = runtime.block_on(async {
        let mut closed = tokio::task::spawn_blocking(move || connection.finish());
        let served = tokio::select! {
            served = server.attend() => served,
            closed = &mut closed => return closed.map_err(Error::failed)?,
        };
        hang_up();
        closed.await.map_err(Error::failed)?.and(served)
    });
    // A read of standard input cannot be interrupted.
    runtime.shutdown_background();
    served
}

impl Server {
    /// Serves until the client leaves, or a signal comes.
    async fn attend(self) -> Result<()> {
        let catch = |kind| signal(kind).cannot("catch", "signals");
        let (mut terminate, mut interrupt) =
            (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
        let serve = async {
            match self.serve(rmcp::transport::stdio()).await {
                Ok(service) => service.waiting().await.map(drop).map_err(Error::failed),
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(error) => Err(Error::input(format!("the client does not speak MCP: {error}"))
                    .fix("name `arc mcp NAME` as a stdio server in an MCP client")),
            }
        };
        tokio::select! {
            served = serve => served,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }

    async fn answer(&self, call: Call) -> Result<CallToolResult, Failure> {
        let _place = self.places.acquire().await.map_err(Error::failed)?;
        let (visit, (sender, receiver)) = (self.visit.clone(), mpsc::unbounded_channel());
        let _waiting = Waiting(receiver);
        let answer = tokio::task::spawn_blocking(move || visit.answer(call, &Brake(sender)));
        answer.await.map_err(Error::failed)?
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::default();
        capabilities.tools = Some(Default::default());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("arc", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if self.tools.iter().all(|tool| tool.name != request.name) {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        }
        let answer = async {
            self.answer(Call::parse(&request.name, request.arguments.unwrap_or_default())?).await
        };
        let reason = match context.ct.run_until_cancelled(answer).await {
            Some(Ok(result)) => return Ok(result.into()),
            Some(Err(Failure::Told(reason))) => reason,
            Some(Err(Failure::Private(error))) => {
                output::warn(&error);
                "arc itself failed. Your owner has the reason, in this server's standard error"
                    .into()
            }
            None => "it was cancelled".into(),
        };
        Ok(CallToolResult::error(vec![ContentBlock::text(reason)]).into())
    }
}

impl Brake {
    fn add(&self, stop: impl Fn() + Send + 'static) {
        if let Err(unsent) = self.0.send(Box::new(stop)) {
            unsent.0();
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.close();
        while let Ok(stop) = self.0.try_recv() {
            stop();
        }
    }
}

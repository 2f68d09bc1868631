//! The gateway of one sandbox: what its connections share, and how it stops.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::dial::{Dialler, Stream};
use crate::pool::Pool;
use crate::{Authority, Egress, Refusal, Service, Target, Warden, limits, tunnel};

/// Serves the connections of one sandbox.
pub struct Gateway {
    /// None if it serves no connections.
    pub(crate) authority: Option<Authority>,
    pub(crate) dialler: Dialler,
    pub(crate) pool: Pool,
    /// One permit for each slice of a buffered body.
    pub(crate) memory: Arc<Semaphore>,
    pub(crate) websockets: Semaphore,
    /// One permit for each slice that a WebSocket has room for.
    pub(crate) messages: Arc<Semaphore>,
    connections: Semaphore,
    exchanges: Arc<Semaphore>,
    phase: watch::Sender<Phase>,
}

impl Gateway {
    /// Makes a gateway. It reads no file and starts no task until it is used.
    pub fn new(authority: Authority, egress: Egress) -> Arc<Self> {
        Self::with(Some(authority), egress)
    }

    pub(crate) fn with(authority: Option<Authority>, egress: Egress) -> Arc<Self> {
        Arc::new(Self {
            authority,
            dialler: Dialler::new(egress),
            pool: Pool::default(),
            memory: Arc::new(Semaphore::new(limits::BUFFERED_TOTAL / limits::SLICE)),
            websockets: Semaphore::new(limits::WEBSOCKETS),
            messages: Arc::new(Semaphore::new(limits::MESSAGES_TOTAL / limits::SLICE)),
            connections: Semaphore::new(limits::CONNECTIONS),
            exchanges: Arc::new(Semaphore::new(limits::EXCHANGES as usize)),
            phase: watch::Sender::new(Phase::Open),
        })
    }

    /// Serves one connection that the sandbox made to `target`. If this is cancelled, what was
    /// admitted is still settled.
    pub async fn serve<W: Warden>(
        self: Arc<Self>,
        warden: Arc<W>,
        target: Target,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let Some(service) = warden.service(&target) else { return };
        let Ok(_permit) = self.connections.try_acquire() else {
            return warden.refused(&target, &Refusal::busy("connections are open"));
        };
        let stream: Stream = Box::new(stream);
        let connection = Connection::new(self.clone(), warden, target, service);
        if service == Service::Tcp {
            let _ = tokio::spawn(tunnel::run(connection, stream)).await;
        } else {
            connection.serve(stream).await;
        }
    }

    /// Admits nothing more, waits briefly for what is in flight, cuts the rest, and returns once
    /// every admitted exchange is settled.
    pub async fn drain(&self) {
        self.phase.send_modify(|phase| *phase = Phase::Draining.max(*phase));
        let settled = || self.exchanges.acquire_many(limits::EXCHANGES);
        let _ = timeout(limits::DRAINING, settled()).await;
        self.phase.send_replace(Phase::Cut);
        let _ = settled().await;
        self.pool.clear();
    }

    pub(crate) fn slot(self: &Arc<Self>) -> Result<Arc<Slot>, Refusal> {
        if *self.phase.borrow() != Phase::Open {
            return Err(Refusal::stopping());
        }
        let permit = self.exchanges.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::busy("requests are in flight"))?;
        Ok(Arc::new(Slot { gateway: self.clone(), _permit: permit }))
    }

    pub(crate) async fn reaches(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    Draining,
    Cut,
}

/// Room for one exchange. A drain waits until every slot is dropped.
pub(crate) struct Slot {
    pub(crate) gateway: Arc<Gateway>,
    _permit: OwnedSemaphorePermit,
}

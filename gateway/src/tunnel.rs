//! Relaying plain bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

use crate::connection::Connection;
use crate::dial::{Destination, Stream};
use crate::gateway::Phase;
use crate::progress::Progress;
use crate::trust::Offer;
use crate::{Direction, Fate, Pass, Refusal, Request, Service, Warden, limits};

pub(crate) async fn run<W: Warden>(connection: Arc<Connection<W>>, client: Stream) {
    let Connection { gateway, warden, target, .. } = &*connection;
    let _slot = match gateway.slot() {
        Ok(slot) => slot,
        Err(refusal) => return connection.refuse(&refusal),
    };
    let mut request = Request::tunnel(target.clone());
    let admitted = tokio::select! {
        biased;
        admitted = warden.admit(&mut request) => admitted,
        () = gateway.reaches(Phase::Draining) => return,
    };
    let Ok(pass) = admitted else { return };
    let to = Destination::new(target, Service::Tcp, &pass.route());
    let progress = Progress::new(pass, None);

    let (mut from_client, mut to_client) = split(client);
    let work = async {
        let upstream = gateway.dialler.dial(&to, Offer::Http1).await?.stream;
        progress.reach(Fate::Connected);
        let (mut from_upstream, mut to_upstream) = split(upstream);
        let sent_all = AtomicBool::new(false);
        let sending = async {
            copy(&progress, Direction::Sent, &mut from_client, &mut to_upstream).await?;
            sent_all.store(true, Ordering::Relaxed);
            let _ = to_upstream.shutdown().await;
            Ok(())
        };
        let receiving = async {
            copy(&progress, Direction::Received, &mut from_upstream, &mut to_client).await?;
            // If this ends the tunnel, the client hears of it only once it is settled.
            if !sent_all.load(Ordering::Relaxed) {
                let _ = to_client.shutdown().await;
            }
            Ok(())
        };
        tokio::try_join!(sending, receiving)
    };
    let outcome = progress.supervise(gateway, work).await;
    progress.settle(outcome.as_ref().err()).await;
    if outcome.is_ok() {
        let _ = tokio::time::timeout(limits::LAST_WORDS, to_client.shutdown()).await;
    }
}

async fn copy<P: Pass>(
    progress: &Progress<P>,
    direction: Direction,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Refusal> {
    let broken = |by_client| match by_client {
        true => Refusal::client_left(),
        false => Refusal::upstream("The upstream broke the tunnel off."),
    };
    let sent = direction == Direction::Sent;
    let mut buffer = Vec::with_capacity(limits::SLICE);
    while from.read_buf(&mut buffer).await.map_err(|_| broken(sent))? > 0 {
        progress.carry(direction, &buffer)?;
        to.write_all(&buffer).await.map_err(|_| broken(!sent))?;
        to.flush().await.map_err(|_| broken(!sent))?;
        buffer.clear();
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

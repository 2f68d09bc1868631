//! The keeper's end of the channel to a guest, which it does not trust.

use std::sync::Arc;

use arc_guest::protocol::{FromGuest, ToGuest, VERSION};
use tokio::sync::{Notify, mpsc};

use super::net::Net;
use super::wire;

/// How many messages a guest may leave unread. Windows keep an honest one far below it.
const MAX_UNREAD: usize = 1 << 16;

/// Sends to a guest, without waiting.
#[derive(Clone)]
pub(super) struct Guest {
    queue: mpsc::Sender<ToGuest>,
    stalled: Arc<Notify>,
}

/// What was sent and is not yet written.
pub(super) struct Outbox {
    queue: mpsc::Receiver<ToGuest>,
    stalled: Arc<Notify>,
}

impl Guest {
    pub(super) fn new() -> (Self, Outbox) {
        let ((sender, receiver), stalled) = (mpsc::channel(MAX_UNREAD), Arc::new(Notify::new()));
        (Self { queue: sender, stalled: stalled.clone() }, Outbox { queue: receiver, stalled })
    }

    pub(super) fn send(&self, message: ToGuest) {
        if self.queue.try_send(message).is_err() {
            self.stalled.notify_one();
        }
    }
}

/// Carries messages both ways until the guest is gone or breaks the protocol, and says which.
/// `deliver` takes those about runs, and returns whether the protocol allows them.
pub(super) async fn converse(
    deliver: impl Fn(FromGuest) -> bool,
    net: &Net,
    (mut receiver, mut sender): (wire::Receiver, wire::Sender),
    Outbox { mut queue, stalled }: Outbox,
) -> &'static str {
    const GONE: &str = "the sandbox ended unexpectedly";
    const FAULT: &str = "the sandbox broke the guest protocol";
    let inward = async {
        let mut ready = false;
        loop {
            let accepted = match receiver.next().await {
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => false,
                Err(_) => return GONE,
                Ok(FromGuest::Ready(version)) => {
                    !std::mem::replace(&mut ready, true) && version == VERSION
                }
                Ok(FromGuest::Net(message)) => ready && net.deliver(message),
                Ok(message) => ready && deliver(message),
            };
            if !accepted {
                return FAULT;
            }
        }
    };
    let outward = async {
        loop {
            // Neither runs nor streams can keep the other waiting, as the choice is random.
            let message = tokio::select! {
                Some(message) = queue.recv() => message,
                message = net.outgoing() => ToGuest::Net(message),
            };
            if sender.send(&message).await.is_err() {
                break;
            }
        }
        // What the guest wrote before it went is still to be read.
        std::future::pending().await
    };
    let cause = tokio::select! {
        biased;
        () = stalled.notified() => FAULT,
        cause = outward => cause,
        cause = inward => cause,
        never = net.serve() => match never {},
    };
    net.close();
    cause
}

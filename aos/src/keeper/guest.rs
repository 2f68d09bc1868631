//! The keeper's end of the channel to a guest, which it does not trust.

use std::io::ErrorKind;
use std::sync::Arc;

use arc_guest::protocol::{self, FromGuest, ToGuest, VERSION};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::{Notify, mpsc, watch};

use super::net::Net;
use super::wire;

/// Why a conversation ends.
pub(super) const GONE: &str = "the sandbox ended unexpectedly";
pub(super) const FAULT: &str = "the sandbox broke the guest protocol";
/// How many messages a guest may leave unread. Windows keep an honest one far below it.
const MAX_UNREAD: usize = 1 << 16;

/// Sends to a guest, without waiting.
#[derive(Clone)]
pub(super) struct Guest {
    queue: mpsc::Sender<ToGuest>,
    shared: Arc<Shared>,
}

/// What was sent and is not yet written.
pub(super) struct Outbox {
    queue: mpsc::Receiver<ToGuest>,
    shared: Arc<Shared>,
}

/// The bytes that were between the two ends when a guest hibernated.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Leftover {
    partial: ByteBuf,
    unsent: ByteBuf,
}

#[derive(Default)]
struct Shared {
    disowned: Notify,
    stage: watch::Sender<Stage>,
    /// While this is set, nothing is written.
    resting: watch::Sender<bool>,
    leftover: Mutex<Option<Leftover>>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Stage {
    #[default]
    Booting,
    Ready,
    Over,
}

impl Guest {
    pub(super) fn new() -> (Self, Outbox) {
        let ((sender, receiver), shared) = (mpsc::channel(MAX_UNREAD), Arc::<Shared>::default());
        (Self { queue: sender, shared: shared.clone() }, Outbox { queue: receiver, shared })
    }

    pub(super) fn send(&self, message: ToGuest) {
        if self.queue.try_send(message).is_err() {
            self.disown();
        }
    }

    /// Ends the conversation, as the guest's fault.
    pub(super) fn disown(&self) {
        self.shared.disowned.notify_one();
    }

    /// Waits until it has said `Ready`, and returns whether it is still there.
    pub(super) async fn ready(&self) -> bool {
        self.reaches(Stage::Ready).await == Stage::Ready
    }

    /// Keeps what is sent from being written, or lets it go on.
    pub(super) fn rest(&self, resting: bool) {
        self.shared.resting.send_replace(resting);
    }

    /// Waits until a guest that rests has closed its end. There is nothing if any bytes were lost.
    pub(super) async fn leftover(&self) -> Option<Leftover> {
        self.reaches(Stage::Over).await;
        self.shared.leftover.lock().take()
    }

    /// Has the conversation, which has not begun, go on from where an earlier one rested.
    pub(super) fn carry_on(&self, leftover: Leftover) {
        *self.shared.leftover.lock() = Some(leftover);
        self.shared.stage.send_replace(Stage::Ready);
    }

    async fn reaches(&self, stage: Stage) -> Stage {
        let mut stages = self.shared.stage.subscribe();
        stages.wait_for(|now| *now >= stage).await.map_or(Stage::Over, |now| *now)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.shared.stage.send_replace(Stage::Over);
    }
}

/// Carries messages both ways until the guest is gone or breaks the protocol, and says which.
/// `deliver` takes those about runs, and returns whether the protocol allows them.
pub(super) async fn converse(
    deliver: impl Fn(FromGuest) -> bool,
    net: &Net,
    (mut receiver, mut sender): (wire::Receiver, wire::Sender),
    mut outbox: Outbox,
) -> &'static str {
    let Outbox { queue, shared } = &mut outbox;
    let Leftover { partial, unsent } = shared.leftover.lock().take().unwrap_or_default();
    let (mut unsent, mut is_whole) = (unsent.into_vec(), false);
    receiver.partial = partial.into_vec();
    let inward = async {
        let mut ready = *shared.stage.borrow() == Stage::Ready;
        loop {
            let accepted = match receiver.next().await {
                Err(error) if error.kind() == ErrorKind::InvalidData => false,
                Err(error) => {
                    // A reset says that the other end closed on bytes that it had not read.
                    is_whole = error.kind() == ErrorKind::UnexpectedEof;
                    return GONE;
                }
                Ok(FromGuest::Ready(version)) if version == VERSION && !ready => {
                    ready = true;
                    shared.stage.send_replace(Stage::Ready);
                    true
                }
                Ok(FromGuest::Ready(_)) => false,
                Ok(FromGuest::Net(message)) => ready && net.deliver(message),
                Ok(message) => ready && deliver(message),
            };
            if !accepted {
                return FAULT;
            }
        }
    };
    let outward = async {
        let mut resting = shared.resting.subscribe();
        loop {
            let is_resting = *resting.borrow_and_update();
            // Neither runs nor streams can keep the other waiting, as the choice is random.
            let next = async {
                tokio::select! {
                    Some(message) = queue.recv() => message,
                    message = net.outgoing() => ToGuest::Net(message),
                }
            };
            tokio::select! {
                biased;
                _ = resting.changed() => {}
                written = sender.write(&unsent), if !is_resting && !unsent.is_empty() => {
                    let Ok(length) = written else { break };
                    unsent.drain(..length);
                }
                message = next, if is_resting || unsent.is_empty() => {
                    let Ok(frame) = protocol::encode(&message) else { break };
                    if unsent.is_empty() { unsent = frame } else { unsent.extend(frame) }
                }
            }
        }
        // What the guest wrote before it went is still to be read.
        std::future::pending().await
    };
    let cause = tokio::select! {
        biased;
        () = shared.disowned.notified() => FAULT,
        cause = outward => cause,
        cause = inward => cause,
        never = net.serve() => match never {},
    };
    if is_whole && *shared.resting.borrow() {
        let queued = std::iter::from_fn(|| queue.try_recv().ok());
        let last = queued.chain(net.farewells().into_iter().map(ToGuest::Net));
        unsent.extend(last.flat_map(|message| protocol::encode(&message)).flatten());
        let leftover = Leftover { partial: receiver.partial.into(), unsent: unsent.into() };
        *shared.leftover.lock() = Some(leftover);
    }
    net.close();
    cause
}

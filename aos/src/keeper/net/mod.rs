//! The keeper's end of a sandbox's network. It checks the form, number and rate of what the guest
//! asks, and leaves what is allowed to an [`Outside`].

mod host;
mod pace;
mod stream;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_guest::net::{self, FromNet, Id, MAX_LOOKUPS, MAX_PORTS, ToNet};
use arc_guest::protocol::ToGuest;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

pub(super) use self::pace::Allowance;
use self::pace::Pace;
pub(crate) use self::stream::Stream;
use self::streams::Streams;
use super::guest::Guest;

/// How many of each are served in a second. More wait their turn.
const LOOKUP_RATE: u32 = 10_000;
const OPEN_RATE: u32 = 10_000;
const CALL_RATE: u32 = 1000;
/// How long a guest has to confirm a list of literals.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long it has to reach one of its own ports.
const DIALLING: Duration = Duration::from_secs(10);

/// What lies beyond a sandbox. A host is a lower-case DNS name with no final dot, or an address as
/// `IpAddr` prints it. Nothing may block.
pub(crate) trait Outside: Send + Sync {
    /// The ports on which a DNS name is granted. With none, it does not resolve.
    fn resolve(&self, host: &str) -> Vec<u16>;

    /// What is granted and needs no DNS: `localhost`, and addresses.
    fn literals(&self) -> Vec<(String, u16)>;

    /// Takes a connection. The guest may name any host, whatever was resolved or listed.
    fn connected(self: Arc<Self>, host: String, port: u16, stream: Stream);
}

/// What takes the calls of the sandbox's `arc` command.
pub(crate) trait Callee: Send + Sync {
    /// Takes one, and does not block.
    fn called(self: Arc<Self>, stream: Stream);
}

/// One sandbox's network.
pub(super) struct Net {
    outside: Arc<dyn Outside>,
    callee: Arc<dyn Callee>,
    guest: Guest,
    /// The last list of literals that was sent, and its number.
    sent: Mutex<(u64, Vec<(String, u16)>)>,
    /// The number of the last list that the guest confirmed.
    confirmed: watch::Sender<u64>,
    streams: Arc<Streams>,
    lookups: Queue<(Id, String)>,
    opens: Queue<(String, u16, Stream)>,
    calls: Queue<Stream>,
    /// Short, so that answers are made no faster than the guest reads them.
    answers: Queue<ToNet>,
    /// The number of the last dial, and who waits for each that is not answered.
    dials: Mutex<(u64, BTreeMap<u64, oneshot::Sender<Stream>>)>,
}

/// How far a guest and its keeper have counted, for the keeper that wakes it.
#[derive(Serialize, Deserialize)]
pub(super) struct Counts {
    lists: u64,
    streams: Id,
    dials: u64,
}

struct Queue<T> {
    sender: mpsc::Sender<T>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<T>>,
}

impl Net {
    pub(super) fn new(outside: Arc<dyn Outside>, callee: Arc<dyn Callee>, guest: Guest) -> Self {
        Self {
            outside,
            callee,
            guest,
            sent: Mutex::default(),
            confirmed: watch::Sender::new(0),
            streams: Arc::default(),
            lookups: Queue::new(MAX_LOOKUPS),
            opens: Queue::new(net::MAX_STREAMS),
            calls: Queue::new(net::MAX_STREAMS),
            answers: Queue::new(4),
            dials: Mutex::default(),
        }
    }

    /// Sends the literals if they have changed. The channel keeps order, so a run that is started
    /// after this finds them in force.
    pub(super) fn push(&self) -> u64 {
        let mut sent = self.sent.lock();
        let mut literals = self.outside.literals();
        literals
            .retain(|(host, port)| *port != 0 && (host == "localhost" || host::is_address(host)));
        literals.sort();
        literals.dedup();
        literals.truncate(MAX_PORTS);
        if literals != sent.1 {
            *sent = (sent.0 + 1, literals.clone());
            self.guest.send(ToGuest::Net(ToNet::Listen(sent.0, literals)));
        }
        sent.0
    }

    /// As [`Self::push`], and waits until the guest listens, is gone, or has had its time.
    pub(super) async fn refresh(&self) {
        let (number, mut confirmed) = (self.push(), self.confirmed.subscribe());
        let _ = tokio::time::timeout(PATIENCE, confirmed.wait_for(|last| *last >= number)).await;
    }

    /// Takes a message from the guest. Returns whether the protocol allows it.
    pub(super) fn deliver(&self, message: FromNet) -> bool {
        match message {
            FromNet::Lookup(id, name) => {
                name.len() <= host::MAX_NAME && self.lookups.add((id, name))
            }
            FromNet::Listening(number) => {
                let was_sent = number <= self.sent.lock().0;
                was_sent && self.confirmed.send_replace(number) < number
            }
            FromNet::Open(id, host, port) => {
                let is_valid = port != 0 && (host::is_name(&host) || host::is_address(&host));
                is_valid && self.open(id, |stream| self.opens.add((host, port, stream)))
            }
            FromNet::Stream(id, segment) => self.streams.deliver(id, segment),
            FromNet::Call(id) => self.open(id, |stream| self.calls.add(stream)),
            FromNet::Dialed(number, id) => {
                let mut dials = self.dials.lock();
                let asker = dials.1.remove(&number);
                let is_allowed = asker.is_some() || (number <= dials.0 && self.streams.excuse());
                let hand_over = |stream| {
                    drop(asker.map(|asker| asker.send(stream)));
                    true
                };
                id.is_none_or(|id| self.open(id, hand_over)) && is_allowed
            }
        }
    }

    /// Gives a new stream to `take`, or resets it if there are too many.
    fn open(&self, id: Id, take: impl FnOnce(Stream) -> bool) -> bool {
        match self.streams.open(id) {
            None => false,
            Some(Some(stream)) => take(stream),
            Some(None) => {
                self.guest.send(ToGuest::Net(ToNet::Stream(id, net::Segment::Reset)));
                true
            }
        }
    }

    /// Connects to a port of the guest's loopback, if something listens there.
    pub(super) async fn dial(&self, port: u16) -> Option<Stream> {
        let (sender, receiver) = oneshot::channel();
        {
            let (number, waiting) = &mut *self.dials.lock();
            waiting.retain(|_, asker| !asker.is_closed());
            *number += 1;
            waiting.insert(*number, sender);
            self.guest.send(ToGuest::Net(ToNet::Dial(*number, port)));
        }
        tokio::time::timeout(DIALLING, receiver).await.ok()?.ok()
    }

    /// What a guest that hibernates must hear when it wakes: that all it was waiting for is over.
    pub(super) fn farewells(&self) -> Vec<ToNet> {
        let lookups = self.lookups.drain().map(|(id, _)| ToNet::Resolved(id, Vec::new()));
        let resets =
            self.streams.ids().into_iter().map(|id| ToNet::Stream(id, net::Segment::Reset));
        self.answers.drain().chain(lookups).chain(resets).collect()
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            lists: self.sent.lock().0,
            streams: self.streams.last(),
            dials: self.dials.lock().0,
        }
    }

    /// Goes on from an earlier keeper's counts.
    pub(super) fn carry_on(&self, Counts { lists, streams, dials }: Counts) {
        // No real list has port 0, so the next is sent whatever it holds.
        *self.sent.lock() = (lists, vec![(String::new(), 0)]);
        self.streams.skip_to(streams);
        self.dials.lock().0 = dials;
    }

    /// The next message for the guest. Cancelling it loses none.
    pub(super) async fn outgoing(&self) -> ToNet {
        tokio::select! {
            answer = self.answers.next() => answer,
            segment = self.streams.outgoing() => segment,
        }
    }

    /// Puts what the guest asked to the outside, for as long as it is polled.
    pub(super) async fn serve(&self) -> Infallible {
        tokio::select! {
            never = self.serve_opens() => never,
            never = self.serve_lookups() => never,
            never = self.serve_calls() => never,
        }
    }

    /// The guest is gone: cuts every stream.
    pub(super) fn close(&self) {
        self.confirmed.send_replace(u64::MAX);
        self.streams.cut_all();
        self.dials.lock().1.clear();
    }

    async fn serve_opens(&self) -> Infallible {
        let mut pace = Pace::new(OPEN_RATE);
        loop {
            let (host, port, stream) = self.opens.next().await;
            pace.wait().await;
            self.outside.clone().connected(host, port, stream);
        }
    }

    async fn serve_lookups(&self) -> Infallible {
        let mut pace = Pace::new(LOOKUP_RATE);
        loop {
            let (id, name) = self.lookups.next().await;
            pace.wait().await;
            // Any program can ask for any name, so an odd one is not the guest's fault.
            let mut ports = if host::is_name(&name) { self.outside.resolve(&name) } else { vec![] };
            ports.retain(|port| *port != 0);
            ports.truncate(MAX_PORTS);
            let _ = self.answers.sender.send(ToNet::Resolved(id, ports)).await;
        }
    }

    async fn serve_calls(&self) -> Infallible {
        let mut pace = Pace::new(CALL_RATE);
        loop {
            let stream = self.calls.next().await;
            pace.wait().await;
            self.callee.clone().called(stream);
        }
    }
}

impl<T> Queue<T> {
    fn new(capacity: usize) -> Self {
        let (sender, receiver) = mpsc::channel(capacity);
        Self { sender, receiver: receiver.into() }
    }

    /// Returns whether there was room.
    fn add(&self, item: T) -> bool {
        self.sender.try_send(item).is_ok()
    }

    fn drain(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.receiver.try_lock().ok()?.try_recv().ok())
    }

    async fn next(&self) -> T {
        match self.receiver.lock().await.recv().await {
            Some(item) => item,
            // The sender is held here, so the queue never closes.
            None => std::future::pending().await,
        }
    }
}

//! Init's stand-in for a network: it answers DNS, listens for what is granted, and relays each
//! connection to the keeper. It decides nothing, since the keeper checks all that it is handed.
//!
//! It has no thread. Its sockets are in one epoll set, which init's loop polls as one descriptor.

mod dials;
mod dns;
mod listeners;
mod relay;
mod watch;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use arc_guest::net::{FromNet, Id, MAX_STREAMS, ToNet};
use rustix::event::PollFd;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::dials::Dials;
use self::dns::Dns;
use self::listeners::Listeners;
use self::relay::Relay;
use self::watch::{Kind, Watch};
use super::channel::Channel;

pub(super) struct Net {
    watch: Watch,
    dns: Dns,
    listeners: Listeners,
    /// Where the `arc` command calls, and its ID.
    switchboard: (UnixListener, Id),
    dials: Dials,
    relays: BTreeMap<Id, Relay>,
}

impl Net {
    pub(super) fn new() -> io::Result<Self> {
        // Listeners and streams together pass the usual soft limit. Runs get that one back.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let mut watch = Watch::new()?;
        let (dns, calls) =
            (Dns::new(&mut watch)?, UnixListener::bind_addr(&crate::call::address()?)?);
        calls.set_nonblocking(true)?;
        let id = watch.add(&calls, Kind::Switchboard)?;
        let (listeners, dials, relays) = Default::default();
        Ok(Self { watch, dns, listeners, switchboard: (calls, id), dials, relays })
    }

    pub(super) fn interest(&self) -> PollFd<'_> {
        self.watch.interest()
    }

    /// Tries again for ports that the agent's own servers held, and says how soon to try next.
    pub(super) fn retry(&mut self) -> Option<Duration> {
        self.listeners.retry(&mut self.watch)
    }

    /// Serves the sockets that are ready.
    pub(super) fn transfer(&mut self, channel: &mut Channel, buffer: &mut [u8]) {
        for (kind, id, flags) in self.watch.ready() {
            match kind {
                Kind::Dns => self.dns.receive(&mut self.watch, channel),
                Kind::Listener => self.accept(id, channel),
                Kind::Relay => self.relay(id, channel, buffer, |relay| relay.woken(flags)),
                Kind::Switchboard => self.take_calls(channel),
                Kind::Dial => self.dialed(id, channel),
            }
        }
    }

    pub(super) fn obey(&mut self, message: ToNet, channel: &mut Channel, buffer: &mut [u8]) {
        match message {
            ToNet::Resolved(id, ports) => {
                self.dns.answer(id, |name| self.listeners.open(name, &ports, &mut self.watch));
            }
            ToNet::Listen(number, literals) => {
                self.listeners.replace_literals(literals, &mut self.watch);
                channel.tell(FromNet::Listening(number));
            }
            ToNet::Stream(id, segment) => {
                self.relay(id, channel, buffer, |relay| relay.take(segment));
            }
            ToNet::Close(id) => self.relay(id, channel, buffer, Relay::close),
            ToNet::Dial(number, port) => self.dials.start(number, port, &mut self.watch, channel),
        }
    }

    fn accept(&mut self, listener: Id, channel: &mut Channel) {
        let Some((socket, host, port)) = self.listeners.get(listener) else { return };
        let accepted = self.watch.batch(socket, Kind::Listener, listener, || socket.accept());
        let host = host.to_owned();
        for (socket, _) in accepted {
            self.adopt(socket, channel, |id| FromNet::Open(id, host.clone(), port));
        }
    }

    fn take_calls(&mut self, channel: &mut Channel) {
        let (listener, id) = &self.switchboard;
        for (socket, _) in self.watch.batch(listener, Kind::Switchboard, *id, || listener.accept())
        {
            // A relay only reads, writes and shuts down, which is the same on any stream socket.
            self.adopt(OwnedFd::from(socket).into(), channel, FromNet::Call);
        }
    }

    fn adopt(&mut self, socket: TcpStream, channel: &mut Channel, news: impl Fn(Id) -> FromNet) {
        let watched = (self.relays.len() < MAX_STREAMS && socket.set_nonblocking(true).is_ok())
            .then(|| self.watch.add(&socket, Kind::Relay));
        let Some(Ok(id)) = watched else { return relay::arm_reset(&socket) };
        channel.tell(news(id));
        self.relays.insert(id, Relay::new(id, socket));
    }

    fn dialed(&mut self, id: Id, channel: &mut Channel) {
        let Some((number, socket)) = self.dials.finish(id, &mut self.watch, channel) else {
            return;
        };
        let has_room = self.relays.len() < MAX_STREAMS;
        let id = self.watch.change(&socket, Kind::Relay).ok().filter(|_| has_room);
        channel.tell(FromNet::Dialed(number, id));
        self.relays.extend(id.map(|id| (id, Relay::new(id, socket))));
    }

    /// A message may cross with the end of its stream, so an unknown one is no error.
    fn relay(
        &mut self,
        id: Id,
        channel: &mut Channel,
        buffer: &mut [u8],
        change: impl FnOnce(&mut Relay),
    ) {
        let Some(relay) = self.relays.get_mut(&id) else { return };
        change(relay);
        if !relay.transfer(channel, buffer) {
            self.relays.remove(&id);
        }
    }
}

//! The epoll set of the network's sockets. It reports changes only, so a stalled socket is silent.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use arc_guest::net::Id;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};

/// How much is taken from one source before the others have their turn.
const BATCH: usize = 64;
const KINDS: [Kind; 5] = [Kind::Dns, Kind::Listener, Kind::Relay, Kind::Switchboard, Kind::Dial];
const KIND_BITS: u32 = 8;

/// What a socket is for.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Dns,
    Listener,
    Relay,
    /// The socket on which calls arrive.
    Switchboard,
    /// A connection to the agent's own server, not yet made.
    Dial,
}

pub(super) struct Watch {
    epoll: OwnedFd,
    last: Id,
}

impl Watch {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, last: 0 })
    }

    pub(super) fn interest(&self) -> PollFd<'_> {
        PollFd::new(&self.epoll, PollFlags::IN)
    }

    pub(super) fn next_id(&mut self) -> Id {
        self.last += 1;
        self.last
    }

    /// Watches a socket until it is closed, under a new ID.
    pub(super) fn add(&mut self, socket: impl AsFd, kind: Kind) -> io::Result<Id> {
        let id = self.next_id();
        epoll::add(&self.epoll, socket, kind.key(id), kind.flags())?;
        Ok(id)
    }

    /// Gives a socket that is watched another purpose, and a new ID.
    pub(super) fn change(&mut self, socket: impl AsFd, kind: Kind) -> io::Result<Id> {
        let id = self.next_id();
        epoll::modify(&self.epoll, socket, kind.key(id), kind.flags())?;
        Ok(id)
    }

    pub(super) fn ready(&self) -> Vec<(Kind, Id, EventFlags)> {
        let mut space = [MaybeUninit::<Event>::uninit(); BATCH];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return Vec::new();
        };
        let named = events.iter().filter_map(|&Event { flags, data, .. }| {
            let [kind, ..] = data.u64().to_le_bytes();
            Some((*KINDS.get(usize::from(kind))?, data.u64() >> KIND_BITS, flags))
        });
        named.collect()
    }

    /// Takes what waits at a socket, up to a limit. If more is left, it is reported again.
    pub(super) fn batch<T>(
        &self,
        socket: impl AsFd,
        kind: Kind,
        id: Id,
        mut take: impl FnMut() -> io::Result<T>,
    ) -> Vec<T> {
        let taken: Vec<T> = (0..BATCH).map_while(|_| take().ok()).collect();
        if taken.len() == BATCH {
            // It fails only for a socket that is not watched.
            let _ = epoll::modify(&self.epoll, socket, kind.key(id), kind.flags());
        }
        taken
    }
}

impl Kind {
    fn key(self, id: Id) -> EventData {
        EventData::new_u64(id << KIND_BITS | self as u64)
    }

    fn flags(self) -> EventFlags {
        match self {
            Self::Relay | Self::Dial => EventFlags::ET | EventFlags::IN | EventFlags::OUT,
            Self::Dns | Self::Listener | Self::Switchboard => EventFlags::ET | EventFlags::IN,
        }
    }
}

//! Carries messages between a kernel that is not trusted and fuser.
//!
//! fuser writes an answer while it holds up revocations. So what it writes is always taken at once,
//! and a kernel that does not read is made to wait with its next request.

use std::collections::{HashSet, VecDeque};
use std::os::fd::OwnedFd;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use super::Fault;
use super::screen::{self, MAX_MESSAGE, Request};

/// How many requests are taken before their answers have been written.
const MAX_UNANSWERED: usize = 64;
/// The most bytes that a kernel may leave unread: a notification for each node of a full table.
const MAX_UNREAD: usize = 64 << 20;
/// How long a kernel has to confirm that it has dropped what it was told to.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Link {
    kernel: OwnedFd,
    server: OwnedFd,
    on_fault: Box<dyn Fn(Fault) + Send + Sync>,
    traffic: Mutex<Traffic>,
    /// Told of what the writer, and of what all others, may be waiting for.
    queued: Condvar,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// The kernel's first request.
    pub(super) init: Option<Vec<u8>>,
    pub(super) unread: VecDeque<Vec<u8>>,
    /// The numbers of the last question, and of the last that the kernel has answered.
    pub(super) asked: u64,
    pub(super) echoed: u64,
    unread_bytes: usize,
    unread_answers: usize,
    serving: HashSet<u64>,
    /// The kernel takes no more, and has sent its last.
    deaf: bool,
    silent: bool,
    closed: bool,
}

impl Link {
    pub(super) fn new(
        kernel: OwnedFd,
        server: OwnedFd,
        traffic: Traffic,
        on_fault: Box<dyn Fn(Fault) + Send + Sync>,
    ) -> Self {
        let (queued, changed) = Default::default();
        Self { kernel, server, on_fault, traffic: Mutex::new(traffic), queued, changed }
    }

    /// Passes requests to fuser, until there are no more.
    pub(super) fn read_requests(&self) {
        let mut buffer = vec![0; MAX_MESSAGE + 1];
        while let Some(message) = receive(&self.kernel, &mut buffer) {
            match self.admit(message) {
                Ok(false) => {}
                Ok(true) if transmit(&self.server, message) => {}
                Ok(true) => break,
                Err(fault) => return self.fail(fault),
            }
        }
        self.traffic.lock().silent = true;
        self.changed.notify_all();
    }

    /// Queues all that fuser writes.
    pub(super) fn take_answers(&self) {
        let mut buffer = vec![0; MAX_MESSAGE];
        while let Some(message) = receive(&self.server, &mut buffer) {
            let mut traffic = self.traffic.lock();
            traffic.serving.remove(&screen::unique(message).unwrap_or(0));
            let queued = traffic.queue(message.to_vec());
            let is_awaited = traffic.silent;
            drop(traffic);
            if let Err(fault) = queued {
                return self.fail(fault);
            }
            self.queued.notify_one();
            if is_awaited {
                self.changed.notify_all();
            }
        }
    }

    /// Writes what is queued, until the kernel takes no more. The rest stays queued.
    pub(super) fn write_answers(&self) {
        let mut traffic = self.traffic.lock();
        while !traffic.closed && !traffic.deaf {
            let Some(message) = traffic.unread.pop_front() else {
                self.queued.wait(&mut traffic);
                continue;
            };
            if parking_lot::MutexGuard::unlocked(&mut traffic, || transmit(&self.kernel, &message))
            {
                traffic.unread_bytes -= message.len();
                traffic.unread_answers -= usize::from(is_answer(&message));
            } else {
                traffic.unread.push_front(message);
                traffic.deaf = true;
            }
            self.changed.notify_all();
        }
    }

    /// Waits a short time for the kernel to take what fuser has written to `server`, its end.
    /// One that still owes the answer to an earlier question is not waited for again.
    pub(super) fn confirm(&self, server: &OwnedFd) {
        let mut traffic = self.traffic.lock();
        let is_late = traffic.echoed < traffic.asked;
        traffic.asked += 1;
        let number = traffic.asked;
        drop(traffic);
        if transmit(server, &screen::question(number)) && !is_late {
            let waits = |now: &mut Traffic| now.echoed < number && !now.closed && !now.silent;
            self.changed.wait_while_for(&mut self.traffic.lock(), waits, PATIENCE);
        }
    }

    /// Once the kernel has closed its end: waits until all that it asked has been answered.
    /// Returns whether the link was sound to the last.
    pub(super) fn wind_down(&self) -> bool {
        let busy = |now: &mut Traffic| !(now.closed || now.silent && now.serving.is_empty());
        let mut traffic = self.traffic.lock();
        self.changed.wait_while(&mut traffic, busy);
        !traffic.closed
    }

    /// Ends every thread. Returns whether it was open.
    pub(super) fn close(&self) -> bool {
        let was_closed = std::mem::replace(&mut self.traffic.lock().closed, true);
        for socket in [&self.kernel, &self.server] {
            // It fails only if the other end is gone already.
            _ = shutdown(socket, Shutdown::Both);
        }
        self.queued.notify_all();
        self.changed.notify_all();
        !was_closed
    }

    /// What is left, once it is closed and its threads have ended.
    pub(super) fn take_traffic(&self) -> Traffic {
        std::mem::replace(&mut self.traffic.lock(), Traffic { closed: true, ..Traffic::default() })
    }

    /// Waits for room, and returns whether `message` is one for fuser.
    fn admit(&self, message: &[u8]) -> Result<bool, Fault> {
        let request = screen::check(message).ok_or(Fault::Malformed)?;
        let mut traffic = self.traffic.lock();
        self.changed.wait_while(&mut traffic, |now| {
            !now.closed && !now.deaf && now.serving.len() + now.unread_answers >= MAX_UNANSWERED
        });
        if traffic.init.is_none() != matches!(request, Request::Init(_)) {
            return Err(Fault::Malformed);
        }
        match request {
            Request::Init(unique) | Request::Served(unique) => {
                traffic.init.get_or_insert_with(|| message.to_vec());
                traffic.serving.insert(unique).then_some(true).ok_or(Fault::Malformed)
            }
            Request::Forget => Ok(true),
            Request::Unsupported(unique) => {
                self.queued.notify_one();
                traffic.queue(screen::unsupported(unique)).map(|()| false)
            }
            Request::Interrupt(unique) => Ok(traffic.serving.contains(&unique)),
            Request::Echo(number) => {
                traffic.echoed = traffic.echoed.max(number);
                self.changed.notify_all();
                Ok(false)
            }
        }
    }

    pub(super) fn fail(&self, fault: Fault) {
        if self.close() {
            (self.on_fault)(fault);
        }
    }
}

impl Traffic {
    pub(super) fn queue(&mut self, message: Vec<u8>) -> Result<(), Fault> {
        self.unread_bytes += message.len();
        self.unread_answers += usize::from(is_answer(&message));
        self.unread.push_back(message);
        if self.unread_bytes > MAX_UNREAD { Err(Fault::Stalled) } else { Ok(()) }
    }
}

pub(super) fn transmit(socket: &OwnedFd, message: &[u8]) -> bool {
    retry_on_intr(|| send(socket, message, SendFlags::NOSIGNAL)).is_ok()
}

pub(super) fn receive<'a>(socket: &OwnedFd, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    loop {
        match rustix::io::read(socket, &mut *buffer) {
            // A reset is reported once, ahead of the messages that came before it.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            Ok(0) | Err(_) => return None,
            Ok(length) => return Some(&buffer[..length]),
        }
    }
}

fn is_answer(message: &[u8]) -> bool {
    screen::unique(message) != Some(0)
}

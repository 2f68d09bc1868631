//! The server of a world, in which `/w` can be written, `/r` read, and `/w/hid` is hidden.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use arc_afs::fuse::{Conversation, Fault, Remote};
use arc_afs::{Change, Folder, Gate, Path, Reach, Reading, Refusal, Settlement, Ticket, World};
use parking_lot::Mutex;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, socketpair};

use super::{Server, message};
use crate::scratch::Scratch;

const NOTIFY_REPLY: u8 = 41;

struct Served<'a> {
    scratch: &'a Scratch,
    clerk: Arc<Clerk>,
    link: Option<Link>,
    buffer: Vec<u8>,
}

struct Link {
    world: Arc<World>,
    remote: Remote,
    socket: OwnedFd,
}

#[derive(Default)]
struct Clerk(Mutex<Books>);

#[derive(Default)]
struct Books {
    /// How far `/w` reaches, if not as far as writing.
    narrowed: Option<Reach>,
    /// The bytes agreed to for each unsettled ticket.
    open: HashMap<u64, u64>,
    tickets: u64,
}

pub(super) fn serve(
    scratch: &Scratch,
    secret: &str,
    talk: &mut dyn FnMut(&mut dyn Server) -> bool,
) -> bool {
    scratch.put("top/w/hid", secret);
    scratch.put("top/r/f", "text");
    scratch.sparing(&["top", "top/w/hid", "top/r", "top/r/f"], || {
        let (clerk, buffer) = (Arc::default(), vec![0; 256 << 10]);
        let mut served = Served { scratch, clerk, link: None, buffer };
        served.start(None);
        let is_taken = talk(&mut served);
        served.stop();
        // The kernel may change the mode of `/w`, which would keep `hid` from being checked.
        fs::set_permissions(scratch.at("top/w"), Permissions::from_mode(0o700)).unwrap();
        is_taken
    })
}

impl Served<'_> {
    fn start(&mut self, earlier: Option<Conversation>) {
        let world = World::new(self.clerk.clone());
        for name in ["/w", "/r"] {
            let folder = Folder::open(&self.scratch.at(&format!("top{name}")), &[]);
            // The kernel may have taken away the right to open it.
            let Ok(folder) = folder else { return };
            world.attach(Path::new(name.as_bytes()).unwrap(), Arc::new(folder));
        }
        let (socket, far) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        if earlier.is_some() {
            confirm_all(&socket);
        }
        let on_fault = |fault| assert_eq!(fault, Fault::Malformed);
        // A greeting that was refused the first time is refused again.
        let remote = Remote::serve(world.clone(), far, 0, earlier, on_fault).ok();
        self.link = remote.map(|remote| Link { world, remote, socket });
    }

    fn stop(&mut self) -> Option<Conversation> {
        let Link { world, remote, socket } = self.link.take()?;
        drop(socket);
        let saved = remote.save();
        world.close();
        // Every thread ends, whatever it was sent.
        while Arc::strong_count(&world) > 1 {
            std::thread::yield_now();
        }
        drop(world);
        assert_eq!(self.clerk.0.lock().open, HashMap::new(), "a change was never settled");
        saved
    }
}

/// Answers every question ahead, so that the server never waits for the kernel.
fn confirm_all(socket: &OwnedFd) {
    _ = rustix::net::send(socket, &message(NOTIFY_REPLY, u64::MAX, 0, &[]), SendFlags::NOSIGNAL);
}

impl Server for Served<'_> {
    fn send(&mut self, message: &[u8]) {
        // An empty datagram reads as the end of the link, after which nothing is owed.
        if let Some(link) = self.link.as_ref().filter(|_| !message.is_empty()) {
            _ = rustix::net::send(&link.socket, message, SendFlags::NOSIGNAL);
        }
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let socket = &self.link.as_ref()?.socket;
        let length = rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut self.buffer[..]));
        length.ok().filter(|length| *length > 0).map(|length| self.buffer[..length].to_vec())
    }

    fn hibernate(&mut self) {
        if let Some(saved) = self.stop() {
            let stored = serde_json::to_vec(&saved).unwrap();
            self.start(Some(serde_json::from_slice(&stored).unwrap()));
        }
    }

    fn disturb(&mut self, how: &[u8]) {
        let Some(link) = &self.link else { return };
        self.clerk.0.lock().narrowed = [Some(Reach::Read), Some(Reach::None), None][how.len() % 3];
        confirm_all(&link.socket);
        link.world.narrowed();
        link.world.widened();
    }
}

impl Gate for Clerk {
    fn reach(&self, path: &Path, _: bool) -> Reach {
        match path.names().next() {
            _ if path.names().any(|name| name == b"hid") => Reach::None,
            None => Reach::Passage,
            Some(b"w") => self.0.lock().narrowed.unwrap_or(Reach::Write),
            Some(b"r") => Reach::Read,
            Some(_) => Reach::None,
        }
    }

    fn missed(&self, _: &Path, _: bool) {}

    fn read(&self, reading: &Reading<'_>) -> Result<(), Refusal> {
        if self.reach(reading.path, false) >= Reach::Read { Ok(()) } else { Err(Refusal::Absent) }
    }

    fn begin(&self, change: &Change<'_>) -> Result<Ticket, Refusal> {
        for path in [change.path].into_iter().chain(change.to) {
            match self.reach(path, false) {
                Reach::Write => {}
                Reach::Read => return Err(Refusal::ReadOnly),
                Reach::None | Reach::Passage => return Err(Refusal::Absent),
            }
        }
        let Books { open, tickets, .. } = &mut *self.0.lock();
        *tickets += 1;
        open.insert(*tickets, change.bytes);
        Ok(Ticket(*tickets))
    }

    fn extend(&self, ticket: &Ticket, bytes: u64) -> bool {
        let Books { open, narrowed, .. } = &mut *self.0.lock();
        let agreed = open.get_mut(&ticket.0).expect("a settled change goes on");
        narrowed.is_none().then(|| *agreed = bytes).is_some()
    }

    fn settle(&self, ticket: Ticket, settlement: Settlement) {
        let agreed = self.0.lock().open.remove(&ticket.0).expect("a change is settled twice");
        assert!(settlement.bytes <= agreed, "{settlement:?} costs more than {agreed}");
    }
}

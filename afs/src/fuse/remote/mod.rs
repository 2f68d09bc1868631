//! Shows a world to a virtual machine's kernel, which is not trusted, and which may hibernate.

mod link;
mod screen;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;

use fuser::{Session, SessionACL};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use self::link::{Link, Traffic};
use super::adapter::Adapter;
use super::convert::Owner;
use super::{Kernel, config, spawn};
use crate::World;
use crate::world::{NodeId, SavedNode, Watcher};

/// A kernel that is being served. Dropping this cuts it off.
pub struct Remote {
    world: Arc<World>,
    link: Arc<Link>,
    writer: Option<JoinHandle<()>>,
}

/// All that it takes to carry on with a kernel, in another process.
#[derive(Serialize, Deserialize)]
pub struct Conversation {
    init: ByteBuf,
    unread: Vec<ByteBuf>,
    asked: u64,
    nodes: Vec<SavedNode>,
}

/// Why a kernel was cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It sent what no Linux kernel does.
    Malformed,
    /// It left too much unread.
    Stalled,
}

/// A kernel's caches, and the way to learn that it has dropped them.
struct Caches {
    kernel: Arc<Kernel>,
    link: Arc<Link>,
    server: OwnedFd,
}

impl Remote {
    /// Serves the kernel behind a `SOCK_SEQPACKET` socket, which carries one FUSE message of at
    /// most 132 KiB in each datagram. Everything belongs to the user and group `id`.
    ///
    /// To carry on with an `earlier` conversation, the world's mounts must be attached. The kernel
    /// is then told to drop all that it had cached.
    pub fn serve(
        world: Arc<World>,
        connection: OwnedFd,
        id: u32,
        earlier: Option<Conversation>,
        on_fault: impl Fn(Fault) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (near, far) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        rustix::io::ioctl_fionbio(&connection, false)?;
        let (kernel, server) = (Arc::new(Kernel::default()), far.try_clone()?);
        let adapter = Adapter::new(world.clone(), kernel.clone(), Owner { uid: id, gid: id }, None)
            .with_transfers_of(screen::MAX_TRANSFER);
        let greet = move || Session::from_fd(adapter, far, SessionACL::All, config());
        let begin = |near, traffic| {
            let link = Arc::new(Link::new(connection, near, traffic, Box::new(on_fault)));
            let remote = Self { world: world.clone(), link: link.clone(), writer: None };
            (remote, Arc::new(Caches { kernel, link, server }))
        };

        let Some(Conversation { init, unread, asked, nodes }) = earlier else {
            let (remote, caches) = begin(near, Traffic::default());
            spawn(move || match greet() {
                Ok(session) => caches.attend(session, world)(),
                Err(_) => caches.link.fail(Fault::Malformed),
            })?;
            return remote.start();
        };
        // fuser negotiates anew from the same request, and the kernel has had that answer.
        if !link::transmit(&near, &init) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let session = greet()?;
        link::receive(&near, &mut [0; 256]);
        let mut traffic = Traffic::default();
        (traffic.init, traffic.asked, traffic.echoed) = (Some(init.into_vec()), asked, asked);
        unread
            .into_iter()
            .try_for_each(|message| traffic.queue(message.into_vec()))
            .map_err(|_| io::ErrorKind::InvalidData)?;
        let (remote, caches) = begin(near, traffic);
        world.restore_nodes(nodes);
        spawn(caches.attend(session, world))?;
        let remote = remote.start()?;
        remote.world.drop_caches();
        Ok(remote)
    }

    /// Waits until the kernel has closed its end and all that it asked is done, and gives what it
    /// takes to carry on. There is nothing if the kernel was cut off, or never spoke.
    pub fn save(mut self) -> Option<Conversation> {
        self.link.wind_down().then_some(())?;
        let nodes = self.world.save_nodes();
        self.link.close();
        self.writer.take()?.join().ok()?;
        let Traffic { init, unread, asked, .. } = self.link.take_traffic();
        let unread = unread.into_iter().map(Into::into).collect();
        Some(Conversation { init: init?.into(), unread, asked, nodes })
    }

    fn start(mut self) -> io::Result<Self> {
        let start = |job: fn(&Link)| {
            let link = self.link.clone();
            spawn(move || job(&link))
        };
        start(Link::read_requests)?;
        start(Link::take_answers)?;
        self.writer = Some(start(Link::write_answers)?);
        Ok(self)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.link.close();
    }
}

impl Caches {
    /// Joins the world's watchers at once. The result serves until the link is closed.
    fn attend(self: Arc<Self>, session: Session<Adapter>, world: Arc<World>) -> impl FnOnce() {
        self.kernel.notifier.get_or_init(|| session.notifier());
        let (link, watcher): (_, Arc<dyn Watcher>) = (self.link.clone(), self);
        world.watch(watcher.clone());
        move || {
            _ = session.run();
            // Unless the link was closed first, fuser has met a request that it cannot parse.
            link.fail(Fault::Malformed);
            world.unwatch(&watcher);
        }
    }
}

impl Watcher for Caches {
    fn drop_node(&self, node: NodeId) {
        self.kernel.drop_node(node);
    }

    fn drop_name(&self, parent: NodeId, name: &[u8]) {
        self.kernel.drop_name(parent, name);
    }

    fn confirm(&self) {
        self.link.confirm(&self.server);
    }
}

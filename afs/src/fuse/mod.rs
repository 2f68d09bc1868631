//! Shows a world to a Linux kernel.

mod adapter;
mod buffers;
mod convert;
mod detours;
mod links;
mod pace;
mod remote;
mod waiting;

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use fuser::{Config, INodeNo, MountOption, Notifier, Session, SessionACL, SessionUnmounter};

use self::adapter::Adapter;
use self::convert::Owner;
use self::pace::Pace;
pub use self::remote::{Conversation, Fault, Remote};
use crate::world::{NodeId, Watcher};
use crate::{Shortcut, World};

/// What a mounted world is called in the mount table.
pub(crate) const SOURCE_NAME: &str = "arc";

/// Enough that a slow `fsync` or two hold nothing else up.
const THREADS: usize = 4;

/// A connection that is being served. Dropping this does nothing: the threads end with the
/// connection, and [`World::close`] ends the service.
#[derive(Debug)]
pub struct Served(());

/// A world mounted on the host. Dropping this unmounts it, even while it is in use. Programs that
/// are still inside are served until they leave or [`World::close`] is called.
#[derive(Debug)]
pub struct Mounted(SessionUnmounter);

/// Serves a connection that is mounted, with `default_permissions`, but not yet initialised.
/// Everything in it belongs to `uid` and `gid`.
///
/// It returns at once. If the handshake fails, the connection is closed.
pub fn serve(world: Arc<World>, connection: OwnedFd, uid: u32, gid: u32) -> io::Result<Served> {
    let pace = Pace::new(connection.try_clone()?, THREADS);
    spawn(move || {
        let is_new = world.is_shortcut().into();
        let kernel = Arc::new(Kernel { is_new, ..Kernel::default() });
        let adapter = Adapter::new(world.clone(), kernel.clone(), Owner { uid, gid }, None);
        let adapter = adapter.at(pace);
        // The kernel admits only the mount's user, whose number here is the sandbox's own.
        if let Ok(session) = Session::from_fd(adapter, connection, SessionACL::All, config()) {
            run(session, &world, kernel);
        }
    })?;
    Ok(Served(()))
}

/// The same for a shortcut.
pub fn serve_shortcut(
    Shortcut(world): Shortcut,
    connection: OwnedFd,
    uid: u32,
    gid: u32,
) -> io::Result<Served> {
    serve(world, connection, uid, gid)
}

/// Mounts a world on the host, for the calling user alone.
pub fn mount(world: Arc<World>, mountpoint: &std::path::Path) -> io::Result<Mounted> {
    let explain = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot mount on {mountpoint:?}: {error}"))
    };
    let place = mountpoint.canonicalize().map_err(explain)?;
    if !place.is_dir() {
        return Err(explain(io::ErrorKind::NotADirectory.into()));
    }
    let owner = Owner {
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
    };
    let mut config = config();
    config.mount_options = vec![
        MountOption::FSName(SOURCE_NAME.into()),
        MountOption::DefaultPermissions,
        MountOption::NoSuid,
        MountOption::NoDev,
        MountOption::NoAtime,
    ];
    let kernel = Arc::new(Kernel::default());
    let adapter = Adapter::new(world.clone(), kernel.clone(), owner, Some(place.clone()));
    let mut session = Session::new(adapter, &place, &config).map_err(explain)?;
    let mounted = Mounted(session.unmount_callable());
    spawn(move || run(session, &world, kernel))?;
    Ok(mounted)
}

impl Drop for Mounted {
    fn drop(&mut self) {
        // It fails if someone else has unmounted it.
        _ = self.0.unmount();
    }
}

/// The way to tell a kernel something unasked. Telling fails only once the connection is gone.
#[derive(Default)]
struct Kernel {
    notifier: OnceLock<Notifier>,
    /// Set until it first looks into a shortcut's root. A kernel discards attributes that it was
    /// told to drop while they were on their way, and a root starts with no permissions and no
    /// owner. So until then the root's are never dropped, and last no time.
    is_new: AtomicBool,
}

impl Kernel {
    fn may_cache(&self, node: NodeId) -> bool {
        node != NodeId::ROOT || !self.is_new.load(Ordering::SeqCst)
    }

    /// It has checked the permissions of `folder`, and so has them.
    fn has_entered(&self, folder: NodeId) {
        if folder == NodeId::ROOT {
            self.is_new.store(false, Ordering::SeqCst);
        }
    }

    /// Unlike the others this takes no lock in the kernel, so a request's handler may call it.
    fn drop_attributes(&self, node: NodeId) {
        _ = self.notifier.get().map(|kernel| kernel.inval_inode(INodeNo(node.0), -1, 0));
    }
}

impl Watcher for Kernel {
    fn drop_node(&self, node: NodeId) {
        let told = self.notifier.get().filter(|_| self.may_cache(node));
        _ = told.map(|kernel| kernel.inval_inode(INodeNo(node.0), 0, 0));
    }

    fn drop_name(&self, parent: NodeId, name: &[u8]) {
        let name = OsStr::from_bytes(name);
        _ = self.notifier.get().map(|kernel| kernel.inval_entry(INodeNo(parent.0), name));
    }
}

fn config() -> Config {
    buffers::keep_mapped();
    let mut config = Config::default();
    config.n_threads = Some(THREADS);
    config
}

fn spawn(serve: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    thread::Builder::new().name("world-fuse".into()).spawn(serve)
}

fn run(session: Session<Adapter>, world: &World, kernel: Arc<Kernel>) {
    kernel.notifier.get_or_init(|| session.notifier());
    let watcher: Arc<dyn Watcher> = kernel;
    world.watch(watcher.clone());
    // However it ends, the connection is closed, and its users get the error.
    _ = session.run();
    world.unwatch(&watcher);
}

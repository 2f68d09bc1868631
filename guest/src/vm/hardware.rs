//! Brings a machine from its kernel's first breath to a byte stream to the host.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use arc_guest::relay::{MODULES, Surroundings, VSOCK_PORT};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};
use rustix::net::{AddressFamily, SocketType};

use super::{Context, sys};

/// The first port of the first virtio device.
const PORT: &str = "/dev/vport0p1";
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn prepare() -> io::Result<()> {
    mount_new("devtmpfs", "/dev")?;
    mount_new("proc", "/proc")?;
    load_modules()
}

/// Mounts a filesystem that takes no source on a new folder.
pub(super) fn mount_new(kind: &str, place: &str) -> io::Result<()> {
    fs::create_dir_all(place)?;
    mount(kind, place, kind, MountFlags::empty(), None).cannot(&format!("mount {kind}"))
}

pub(super) fn serial_port() -> io::Result<File> {
    // The driver learns of the port from the host, a little after it loads.
    let open = || File::options().read(true).write(true).open(PORT).ok();
    wait_for(open)
        .cannot("find a virtio serial port. The kernel needs virtio_mmio and virtio_console")
}

pub(super) fn vsock() -> io::Result<File> {
    let socket = rustix::net::socket(AddressFamily::VSOCK, SocketType::STREAM, None);
    let connect = |socket| sys::connect_to_host(&socket, VSOCK_PORT).map(|()| File::from(socket));
    socket.map_err(Into::into).and_then(connect).cannot("reach the host over virtio vsock")
}

pub(super) fn adopt(surroundings: &Surroundings) -> io::Result<()> {
    sys::set_clock(surroundings.now).cannot("set the clock")?;
    sys::reseed(&surroundings.seed).cannot("seed randomness")?;
    rustix::system::sethostname(surroundings.hostname.as_bytes()).cannot("set the host name")
}

/// Polls until `found` gives something.
pub(super) fn wait_for<T>(mut found: impl FnMut() -> Option<T>) -> io::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match found() {
            Some(found) => return Ok(found),
            None if Instant::now() > deadline => return Err(io::ErrorKind::TimedOut.into()),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Kernels differ on which module needs which, so one that lacks a symbol is tried again.
fn load_modules() -> io::Result<()> {
    let listed = fs::read_dir(format!("/{MODULES}"))?.map(|entry| entry.map(|entry| entry.path()));
    let mut waiting = listed.collect::<io::Result<Vec<PathBuf>>>()?;
    waiting.sort();
    while !waiting.is_empty() {
        let round = std::mem::take(&mut waiting);
        let tried = round.len();
        for path in round {
            match rustix::system::init_module(&fs::read(&path)?, c"") {
                Ok(()) | Err(Errno::EXIST) => fs::remove_file(path)?,
                Err(Errno::NOENT) if waiting.len() + 1 < tried => waiting.push(path),
                Err(errno) => return Err(errno).cannot(&format!("load {}", path.display())),
            }
        }
    }
    Ok(())
}

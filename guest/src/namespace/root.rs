//! The mounts that every root has, whatever its image.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use arc_guest::setup::{Fault, Stage};
use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{chdir, pivot_root};

use super::Context;
use super::host::{self, NO_DEVICES, NO_FLAGS, NO_SUID, READ_ONLY};
use crate::sys;

/// Where a root is built.
pub(super) const STAGE: &str = "/dev";
pub(super) const FOLDER: Mode = Mode::from_raw_mode(0o755);
/// Where every root has a mount, each after the folders that it lies in.
pub(super) const FOLDERS: [&str; 11] = [
    "dev",
    "etc",
    "home",
    "home/agent",
    "proc",
    "run",
    "run/arc",
    "tmp",
    "var",
    "var/tmp",
    "world",
];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
pub(crate) const LINKS: [(&str, &str); 5] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
];
/// What `/proc` would tell about the host.
const PROC_COVERED: [&str; 12] = [
    "acpi",
    "asound",
    "cmdline",
    "interrupts",
    "kallsyms",
    "kcore",
    "key-users",
    "keys",
    "latency_stats",
    "sched_debug",
    "scsi",
    "timer_list",
];
/// What `/proc` would change in the host.
const PROC_READ_ONLY: [&str; 5] = ["bus", "fs", "irq", "sys", "sysrq-trigger"];
const LAY_OUT: &str = "lay out the sandbox's root";
pub(super) const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// What a root needs from the host besides its items.
pub(super) struct Parts {
    home: Option<OwnedFd>,
    devices: Vec<(&'static str, OwnedFd)>,
}

impl Parts {
    /// Copies the home and the devices, before the host's mounts are made read-only.
    pub(super) fn take(home: Option<OwnedFd>, kvm: bool) -> Result<Self, Fault> {
        let take = |place: OwnedFd, flags| {
            let tree = host::copy(place, true)?;
            sys::set_mount_flags(tree.as_fd(), flags, NO_FLAGS, true).map(|()| tree)
        };
        let home = home.map(|home| take(home, NO_SUID | NO_DEVICES));
        let home = home.transpose().at(Stage::Root, "mount the home")?;
        let devices = DEVICES.into_iter().chain(kvm.then_some("kvm")).map(|name| {
            let path = Path::new("/dev").join(name);
            let device = host::open(&path).and_then(|device| take(device, READ_ONLY | NO_SUID));
            Ok((name, device.on(Stage::Root, "mount", &path)?))
        });
        Ok(Self { home, devices: devices.collect::<Result<_, _>>()? })
    }
}

/// The kernel mounts only a connection that was opened in the mount's own user namespace.
pub(super) fn open_fuse() -> Result<OwnedFd, Fault> {
    fs::open("/dev/fuse", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        .at(Stage::Fuse, "open /dev/fuse")
}

pub(super) fn mount_world(
    fuse: &OwnedFd,
    place: impl AsRef<Path>,
    agent: u32,
) -> Result<(), Fault> {
    let options = format!(
        "fd={},rootmode=40000,default_permissions,user_id={agent},group_id={agent}",
        fuse.as_raw_fd()
    );
    let options = CString::new(options).at(Stage::Fuse, "mount FUSE")?;
    mount("arc", place.as_ref(), "fuse", PLAIN | MountFlags::NOATIME, options.as_c_str())
        .at(Stage::Fuse, "mount FUSE in a user namespace")
}

/// Makes a new root, and leaves it the working folder. `start` fills the empty [`STAGE`], and goes
/// to a folder that has the [`FOLDERS`].
pub(super) fn lay_out(
    parts: &Parts,
    start: impl FnOnce() -> Result<(), Fault>,
) -> Result<(), Fault> {
    // Any folder will do to build on, as all that is wanted from the host is already taken.
    tmpfs(STAGE, c"mode=755").and_then(|()| Ok(chdir(STAGE)?)).at(Stage::Root, LAY_OUT)?;
    start()?;
    furnish(parts).at(Stage::Root, LAY_OUT)
}

/// The start of a root that has no image.
pub(super) fn bare() -> Result<(), Fault> {
    let made = FOLDERS.iter().try_for_each(|folder| fs::mkdir(*folder, FOLDER));
    made.and_then(|()| fs::symlink("../run", "var/run")).at(Stage::Root, LAY_OUT)
}

/// The kernel allows this only while the host's own `/proc` is in sight.
pub(super) fn mount_proc() -> Result<(), Fault> {
    mount("proc", "proc", "proc", PLAIN | MountFlags::NOEXEC, None).at(Stage::Proc, "mount /proc")
}

pub(super) fn tmpfs(place: &str, options: &CStr) -> io::Result<()> {
    Ok(mount("tmpfs", place, "tmpfs", PLAIN, options)?)
}

pub(super) fn make_read_only(place: &str) -> io::Result<()> {
    sys::set_mount_flags(host::open(place)?.as_fd(), READ_ONLY, NO_FLAGS, false)
}

fn furnish(parts: &Parts) -> io::Result<()> {
    fs::mkdir("dev/pts", FOLDER)?;
    fs::mkdir("dev/shm", FOLDER)?;
    for (link, target) in LINKS {
        fs::symlink(target, link)?;
    }
    for (name, device) in &parts.devices {
        let path = Path::new("dev").join(name);
        fs::mknodat(CWD, &path, FileType::RegularFile, Mode::empty(), 0)?;
        host::attach(device, &host::open(path)?)?;
    }
    for folder in ["tmp", "var/tmp", "dev/shm"] {
        tmpfs(folder, c"mode=1777")?;
    }
    // Terminals come from a pool that all containers on the host share.
    let options = c"newinstance,ptmxmode=666,mode=620,max=512";
    mount("devpts", "dev/pts", "devpts", MountFlags::NOSUID | MountFlags::NOEXEC, options)?;
    parts.home.iter().try_for_each(|home| host::attach(home, &host::open("home/agent")?))
}

pub(crate) fn mask_proc() -> io::Result<()> {
    let null = host::open("dev/null")?;
    for name in PROC_COVERED {
        host::cover(&Path::new("proc").join(name), &null)?;
    }
    for name in PROC_READ_ONLY {
        let place = match host::open(Path::new("proc").join(name)) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOENT) => continue,
            place => place?,
        };
        host::bind(&place, &place)?;
    }
    Ok(())
}

/// Moves into the working folder. None of the host's mounts can be reached afterwards.
pub(super) fn leave_host() -> io::Result<()> {
    // This leaves the old root mounted over the new one, from where it is detached.
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(chdir("/")?)
}

//! The mounts that every root has, whatever its image.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use arc_guest::setup::{AGENT_ID, Fault, Stage};
use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{chdir, pivot_root};

use super::Context;
use super::host::{self, NO_DEVICES, NO_FLAGS, NO_SUID, READ_ONLY};
use crate::sys;

const FOLDERS: [&str; 12] = [
    "dev",
    "dev/pts",
    "dev/shm",
    "etc",
    "home",
    "home/agent",
    "proc",
    "run",
    "tmp",
    "var",
    "var/tmp",
    "world",
];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const LINKS: [(&str, &str); 6] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
    ("var/run", "../run"),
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
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// What a root needs from the host besides its items.
pub(super) struct Parts {
    home: OwnedFd,
    devices: Vec<OwnedFd>,
}

impl Parts {
    /// Copies the working folder and the devices, before the host's mounts are made read-only.
    pub(super) fn take() -> Result<Self, Fault> {
        let take = |path: &Path, flags| {
            let tree = host::copy(host::open(path)?, true)?;
            sys::set_mount_flags(tree.as_fd(), flags, NO_FLAGS, true).map(|()| tree)
        };
        let home = take(Path::new("."), NO_SUID | NO_DEVICES).at(Stage::Root, "mount the home")?;
        let devices = DEVICES.iter().map(|name| {
            let path = Path::new("/dev").join(name);
            take(&path, READ_ONLY | NO_SUID).on(Stage::Root, "mount", &path)
        });
        Ok(Self { home, devices: devices.collect::<Result<_, _>>()? })
    }
}

/// The kernel mounts only a connection that was opened in the mount's own user namespace.
pub(super) fn open_fuse() -> Result<OwnedFd, Fault> {
    fs::open("/dev/fuse", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        .at(Stage::Fuse, "open /dev/fuse")
}

pub(super) fn mount_world(fuse: &OwnedFd, place: &str) -> Result<(), Fault> {
    let options = format!(
        "fd={},rootmode=40000,default_permissions,user_id={AGENT_ID},group_id={AGENT_ID}",
        fuse.as_raw_fd()
    );
    let options = CString::new(options).at(Stage::Fuse, "mount FUSE")?;
    mount("arc", place, "fuse", PLAIN | MountFlags::NOATIME, options.as_c_str())
        .at(Stage::Fuse, "mount FUSE in a user namespace")
}

/// Makes the root and moves into it. None of the host's mounts can be reached afterwards.
pub(super) fn build(parts: Parts, fuse: &OwnedFd) -> Result<(), Fault> {
    lay_out(&parts).at(Stage::Root, "lay out the sandbox's root")?;
    // The kernel allows this only while the host's own `/proc` is in sight.
    mount("proc", "proc", "proc", PLAIN | MountFlags::NOEXEC, None)
        .at(Stage::Proc, "mount /proc")?;
    mask_proc().at(Stage::Root, "mask /proc")?;
    mount_world(fuse, "world")?;
    leave_host().at(Stage::Root, "move into the sandbox's root")
}

fn lay_out(parts: &Parts) -> io::Result<()> {
    let tmpfs = |place: &str, options: &CStr| mount("tmpfs", place, "tmpfs", PLAIN, options);
    // Any folder will do to build on, as all that is wanted from the host is already taken.
    tmpfs("/dev", c"mode=755")?;
    chdir("/dev")?;
    for folder in FOLDERS {
        fs::mkdir(folder, Mode::from_raw_mode(0o755))?;
    }
    for (link, target) in LINKS {
        fs::symlink(target, link)?;
    }
    for (name, device) in DEVICES.iter().zip(&parts.devices) {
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
    host::attach(&parts.home, &host::open("home/agent")?)
}

fn mask_proc() -> io::Result<()> {
    let null = host::open("dev/null")?;
    for name in PROC_COVERED {
        host::cover(&Path::new("proc").join(name), &null)?;
    }
    for name in PROC_READ_ONLY {
        let place = match host::open(Path::new("proc").join(name)) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOENT) => continue,
            place => place?,
        };
        let tree = host::copy(&place, false)?;
        sys::set_mount_flags(tree.as_fd(), READ_ONLY, NO_FLAGS, false)?;
        host::attach(&tree, &place)?;
    }
    Ok(())
}

fn leave_host() -> io::Result<()> {
    // This leaves the old root mounted over the new one, from where it is detached.
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")?;
    sys::set_mount_flags(host::open("/")?.as_fd(), READ_ONLY, NO_FLAGS, false)
}

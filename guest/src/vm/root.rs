//! The sandbox's root in a machine: the host's, with the machine's own devices, processes and
//! scratch folders over it.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;

use arc_guest::relay::{Boot, MAX_TRANSFER};
use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, StatxFlags, Uid};
use rustix::mount::{MountFlags, mount, mount_bind, mount_move, mount_remount};
use rustix::process::{Resource, Rlimit, chdir, chroot};
use rustix::thread::{self, CapabilitySets};

use super::Context;
use super::hardware::mount_new;
use crate::hosted;
use crate::namespace::{network, root};

/// The host's root, with nothing over it.
pub(super) const SERVED: &str = "/served";
/// The root that programs have.
pub(super) const SANDBOX: &str = "/sandbox";
/// Holds a folder for each FUSE connection, named by its device's minor number.
pub(super) const CONNECTIONS: &str = "/connections";
/// Where the world waits until the root answers.
const WORLD: &str = "/world";

const DEVICES: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const OPEN_FILES: Option<u64> = Some(1 << 20);

/// The two FUSE connections.
pub(super) struct Connections {
    pub(super) world: File,
    pub(super) root: File,
    world_number: u32,
}

impl Connections {
    /// Waits for no answer, so the relay need not be running.
    pub(super) fn mount() -> io::Result<Self> {
        let (root, world) = (mount_fuse(SERVED)?, mount_fuse(WORLD)?);
        mount_new("fusectl", CONNECTIONS)?;
        let found = rustix::fs::statx(CWD, WORLD, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
        Ok(Self { world, root, world_number: found.stx_dev_minor })
    }

    pub(super) fn abandon_world(&self) -> io::Result<()> {
        fs::write(format!("{CONNECTIONS}/{}/abort", self.world_number), "1")
    }
}

/// Builds the root, moves into it, and gives up all privilege.
pub(super) fn enter(boot: &Boot) -> io::Result<()> {
    let memory = boot.limits.iter().find(|(file, _)| file == "memory.max");
    let (agent, memory) = (boot.agent, memory.and_then(|(_, bytes)| bytes.parse().ok()));
    network::prepare().cannot("set the network up")?;
    furnish(memory.unwrap_or(0)).cannot("lay out the root")?;
    chroot(".").and_then(|()| chdir("/")).cannot("move into the root")?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"arc-guest")?;
    let limit = Rlimit { current: OPEN_FILES, maximum: OPEN_FILES };
    rustix::process::setrlimit(Resource::Nofile, limit)?;
    become_agent(agent).cannot("become the agent")?;
    hosted::confine(agent == 0).map_err(|fault| io::Error::other(fault.cause))
}

fn mount_fuse(place: &str) -> io::Result<File> {
    let opened = File::options().read(true).write(true).open("/dev/fuse");
    let fuse = opened.cannot("open /dev/fuse, for which the kernel needs FUSE")?;
    let options = CString::new(format!(
        "fd={},rootmode=40000,default_permissions,allow_other,user_id=0,group_id=0,\
         max_read={MAX_TRANSFER}",
        fuse.as_raw_fd()
    ))?;
    fs::create_dir(place)?;
    mount("arc", place, "fuse", PLAIN | MountFlags::NOATIME, options.as_c_str())
        .cannot("mount FUSE")?;
    Ok(fuse)
}

/// Leaves the root as the working folder.
fn furnish(memory: u64) -> io::Result<()> {
    fs::create_dir(SANDBOX)?;
    mount_bind(SERVED, SANDBOX)?;
    chdir(SANDBOX)?;
    mount_move(WORLD, "world")?;
    mount("tmpfs", "dev", "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for (name, major, minor) in DEVICES {
        let (mode, number) = (Mode::from_raw_mode(0o666), rustix::fs::makedev(major, minor));
        rustix::fs::mknodat(CWD, format!("dev/{name}"), FileType::CharacterDevice, mode, number)?;
    }
    root::LINKS.iter().try_for_each(|(link, target)| rustix::fs::symlink(*target, *link))?;
    ["dev/pts", "dev/shm"].iter().try_for_each(fs::create_dir)?;
    mount_remount("dev", MountFlags::NOSUID | MountFlags::RDONLY, "")?;
    let options = c"ptmxmode=666,mode=620,max=512";
    mount("devpts", "dev/pts", "devpts", MountFlags::NOSUID | MountFlags::NOEXEC, options)?;
    // At the limit itself, the kernel would go on dropping and fetching the programs' pages.
    let options = CString::new(format!("mode=1777,size={}", memory / 4 * 3))?;
    for folder in ["tmp", "var/tmp", "dev/shm"] {
        mount("tmpfs", folder, "tmpfs", PLAIN, options.as_c_str())?;
    }
    mount("proc", "proc", "proc", PLAIN | MountFlags::NOEXEC, None)?;
    root::mask_proc()
}

/// Capabilities stay, since it takes one to give them up for good.
fn become_agent(id: u32) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let held = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: held.permitted, ..held })
}

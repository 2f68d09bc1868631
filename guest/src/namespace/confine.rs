//! Gives up privilege for good. Every process in the sandbox inherits all of it.

use std::io;

use arc_guest::setup::{Fault, LANDLOCK_ABI, Stage, WORLD, WRITABLE};
use rustix::io::Errno;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Context, filter, host};
use crate::init::loader;
use crate::sys;

// Landlock's rights on files, from `linux/landlock.h`.
const EXECUTE: u64 = 1 << 0;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const MAKE_CHAR: u64 = 1 << 6;
const MAKE_BLOCK: u64 = 1 << 11;
const REFER: u64 = 1 << 13;
const TRUNCATE: u64 = 1 << 14;
const IOCTL_DEV: u64 = 1 << 15;
const RESOLVE_UNIX: u64 = 1 << 16;
/// Signals and abstract sockets stay within the domain.
const SCOPES: u64 = 0b11;

/// In an image, the agent is root and the whole root is its own.
pub(crate) fn everything(in_image: bool) -> Result<(), Fault> {
    powers(in_image)?;
    let mut rules = vec![
        ("/", EXECUTE | READ_FILE | READ_DIR),
        ("/dev", WRITE_FILE | TRUNCATE | IOCTL_DEV),
        ("/proc", WRITE_FILE | TRUNCATE),
        // For its pipes, and for init. To the agent its files are on a read-only mount.
        (loader::FOLDER, WRITE_FILE | TRUNCATE),
    ];
    let writable = WRITABLE.into_iter().chain([WORLD, "/dev/shm"]).chain(in_image.then_some("/"));
    rules.extend(writable.map(|folder| (folder, !(MAKE_CHAR | MAKE_BLOCK | IOCTL_DEV))));
    landlock(&rules)?;
    seccomp(in_image)
}

/// Denies every right that this kernel knows, except as `rules` allow. Returns what it enforces.
pub(super) fn landlock(rules: &[(&str, u64)]) -> Result<String, Fault> {
    let abi = sys::landlock_abi().at(Stage::Landlock, "use Landlock")?;
    let newest = match abi {
        ..LANDLOCK_ABI => {
            let cause = format!("Landlock has ABI {abi} here, and {LANDLOCK_ABI} is needed");
            return Err(Fault { stage: Stage::Landlock, cause, errno: None });
        }
        LANDLOCK_ABI => REFER,
        3..=4 => TRUNCATE,
        5..=8 => IOCTL_DEV,
        9.. => RESOLVE_UNIX,
    };
    let restrict = || {
        let rules = rules.iter().map(|(folder, rights)| Ok((host::open(folder)?, *rights)));
        let rules = rules.collect::<io::Result<Vec<_>>>()?;
        thread::set_no_new_privs(true)?;
        sys::landlock(newest | (newest - 1), if abi >= 6 { SCOPES } else { 0 }, &rules)
    };
    restrict().at(Stage::Landlock, "enter a Landlock domain")?;
    Ok(match newest {
        RESOLVE_UNIX => format!("ABI {abi}"),
        _ => format!("ABI {abi}; before 9, a socket beneath /usr or a tool can be reached"),
    })
}

/// For root, changes of owner and of user succeed and do nothing.
pub(crate) fn seccomp(is_root: bool) -> Result<(), Fault> {
    install(&filter::program(is_root))
}

/// Makes changes of owner succeed and do nothing, and filters nothing else.
pub(super) fn ignore_owners() -> Result<(), Fault> {
    install(&filter::ownerless())
}

/// Drops every capability, except that root may still ignore the modes of its own files.
pub(crate) fn powers(is_root: bool) -> Result<(), Fault> {
    let roots = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    keep_only(if is_root { roots } else { CapabilitySet::empty() })
        .at(Stage::Root, "drop capabilities")
}

fn install(code: &[seccompiler::sock_filter]) -> Result<(), Fault> {
    let applied = seccompiler::apply_filter(code).map_err(io::Error::other);
    applied.at(Stage::Seccomp, "install the system call filter")
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    for bit in (0..u64::BITS).filter(|bit| kept.bits() & (1 << bit) == 0) {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            // Past the last one that this kernel has.
            Err(Errno::INVAL) if bit > 0 => break,
            result => result?,
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

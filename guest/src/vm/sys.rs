//! The system calls of a machine's first process that rustix does not wrap safely.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::process::Pid;

/// Forks into a new PID namespace. The child gets `None`. The caller must have one thread.
pub(super) fn fork_init() -> io::Result<Option<Pid>> {
    let flags = libc::c_long::from(libc::CLONE_NEWPID | libc::SIGCHLD);
    // SAFETY: with no stack and no shared memory this is `fork`, and with one thread no lock is
    // held in the copy.
    let pid =
        check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok(Pid::from_raw(i32::try_from(pid).map_err(io::Error::other)?))
}

/// Sets the time since 1970.
pub(super) fn set_clock(now: Duration) -> io::Result<()> {
    let time =
        libc::timespec { tv_sec: now.as_secs().cast_signed(), tv_nsec: now.subsec_nanos().into() };
    // SAFETY: it reads one `timespec`.
    check(unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &raw const time) }.into()).map(drop)
}

/// Mixes `seed` into the kernel's pool, and has all later randomness depend on it.
pub(super) fn reseed(seed: &[u8; 32]) -> io::Result<()> {
    const RNDADDENTROPY: u32 = 0x4008_5203;
    const RNDRESEEDCRNG: u32 = 0x5207;
    #[repr(C)]
    struct Entropy(i32, i32, [u8; 32]);

    let (device, entropy) = (File::open("/dev/urandom")?, Entropy(256, 32, *seed));
    // SAFETY: `Entropy` has the layout of `rand_pool_info` with as many bytes as it announces, and
    // the second request takes no argument.
    unsafe {
        check(libc::syscall(
            libc::SYS_ioctl,
            device.as_raw_fd(),
            RNDADDENTROPY,
            &raw const entropy,
        ))?;
        check(libc::syscall(libc::SYS_ioctl, device.as_raw_fd(), RNDRESEEDCRNG, 0usize)).map(drop)
    }
}

/// Connects a vsock socket to a port of the host.
pub(super) fn connect_to_host(socket: &OwnedFd, port: u32) -> io::Result<()> {
    let address = libc::sockaddr_vm {
        svm_family: rustix::net::AddressFamily::VSOCK.as_raw(),
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: libc::VMADDR_CID_HOST,
        svm_zero: [0; 4],
    };
    let (fd, size) = (socket.as_raw_fd(), size_of_val(&address));
    // SAFETY: `size` is the size of `address`.
    check(unsafe { libc::syscall(libc::SYS_connect, fd, &raw const address, size) }).map(drop)
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

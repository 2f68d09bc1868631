//! The system calls that rustix does not wrap safely. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use rustix::thread::UnshareFlags;

/// The soft limit on open files that programs expect: `select` breaks above it.
const USUAL_OPEN_FILES: u64 = 1024;
/// Where a child keeps the pipe on which it says why it did not start.
const REPORT_FD: c_int = 3;

/// A program to start. No descriptor in it is below 3.
pub(crate) struct Exec<'a> {
    pub(crate) program: &'a CStr,
    pub(crate) arguments: &'a [CString],
    pub(crate) environment: &'a [CString],
    pub(crate) workdir: &'a CStr,
    pub(crate) stdio: [BorrowedFd<'a>; 3],
    /// Whether standard input becomes the controlling terminal.
    pub(crate) terminal: bool,
    /// A pipe, each byte on which is a signal for the terminal's foreground group.
    pub(crate) signals: Option<BorrowedFd<'a>>,
    /// Gets an [`ExecStep`] and an error number, a byte each, if the program does not start.
    pub(crate) report: BorrowedFd<'a>,
}

/// Where a child gave up.
#[derive(Clone, Copy)]
pub(crate) enum ExecStep {
    Session,
    Workdir,
    Program,
}

/// Starts a program in a session of its own. It does not wait for `execve`, which may be slow.
pub(crate) fn spawn(exec: &Exec<'_>) -> io::Result<Pid> {
    let arguments = pointers(exec.arguments.iter().map(CString::as_c_str));
    let environment = pointers(exec.environment.iter().map(CString::as_c_str));
    let rest = exec.arguments.iter().skip(1).map(CString::as_c_str);
    let script = pointers([c"/bin/sh", exec.program].into_iter().chain(rest));

    // SAFETY: other threads may hold locks, so the child only makes system calls, on memory that
    // was filled before the fork, and never returns.
    if let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })?) {
        return Ok(child);
    }
    let mut report = exec.report.as_raw_fd();
    let (step, error) = if let Err(error) = enter_session(exec, &mut report) {
        (ExecStep::Session, error)
    } else if let Err(error) = rustix::process::chdir(exec.workdir) {
        (ExecStep::Workdir, error.into())
    } else {
        // SAFETY: each array ends in null, and points to strings that `exec` keeps alive.
        unsafe {
            libc::execve(exec.program.as_ptr(), arguments.as_ptr(), environment.as_ptr());
            if io::Error::last_os_error().raw_os_error() == Some(libc::ENOEXEC) {
                libc::execve(script[0], script.as_ptr(), environment.as_ptr());
            }
        }
        (ExecStep::Program, io::Error::last_os_error())
    };
    let errno = error.raw_os_error().and_then(|errno| u8::try_from(errno).ok());
    let message = [step as u8, errno.unwrap_or(0)];
    // SAFETY: the length is the buffer's, and `_exit` runs none of the parent's destructors.
    unsafe {
        libc::write(report, message.as_ptr().cast(), message.len());
        libc::_exit(125)
    }
}

/// Has a command start with these as its descriptors from 3 on.
pub(crate) fn pass(command: &mut Command, descriptors: &[OwnedFd]) -> io::Result<()> {
    const CLEAR_OF_TARGETS: c_int = 64;
    let raised = descriptors.iter().map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, CLEAR_OF_TARGETS));
    let raised = raised.collect::<Result<Vec<_>, _>>()?;
    let place = move || {
        // SAFETY: this replaces descriptors whose owners never run again in the child.
        let put = |(fd, to): (&OwnedFd, _)| check(unsafe { libc::dup2(fd.as_raw_fd(), to) });
        raised.iter().zip(3..).try_for_each(|pair| put(pair).map(drop))
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(place) };
    Ok(())
}

/// Forks into new namespaces. The child's parent is the caller's parent, and it gets `None`.
///
/// The caller must have one thread, as the guest program has until it is init.
pub(crate) fn fork_sibling(namespaces: UnshareFlags) -> io::Result<Option<Pid>> {
    let flags = c_long::from(namespaces.bits()) | c_long::from(libc::CLONE_PARENT | libc::SIGCHLD);
    // SAFETY: with no stack and no shared memory this is `fork`, and with one thread no lock is
    // held in the copy.
    let pid =
        check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok(Pid::from_raw(i32::try_from(pid).map_err(io::Error::other)?))
}

/// Moves the caller into new namespaces.
pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate another thread's descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Closes all but the standard descriptors. It must come before anything is opened.
pub(crate) fn close_inherited() -> io::Result<()> {
    close_from(3)
}

/// Blocks `SIGCHLD`, and returns a descriptor that is readable while one is pending.
pub(crate) fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: all zeroes is the empty set, and `signalfd` returns a descriptor that nothing owns.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        // If it was inherited as ignored, the kernel would discard exit statuses.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        check(libc::sigprocmask(libc::SIG_SETMASK, &set, ptr::null_mut()))?;
        let fd = check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Sends any signal, real-time ones too, to a process, or to a group if `target` is negative.
pub(crate) fn kill(target: i32, signal: i32) -> io::Result<()> {
    // SAFETY: it takes no pointer, and init never names itself, so libc's own signals are safe.
    check(unsafe { libc::kill(target, signal) }).map(drop)
}

/// A process's session, unless it has gone or its leader is outside the PID namespace.
pub(crate) fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: it takes no pointer. rustix's own assumes that the answer is never zero.
    Pid::from_raw(check(unsafe { libc::getsid(pid.as_raw_pid()) }).ok()?)
}

/// Sets and clears flags on a mount and all beneath it if `recursive`, and makes them private.
pub(crate) fn set_mount_flags(
    mount: BorrowedFd<'_>,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    const PRIVATE: u64 = 1 << 18;
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), PRIVATE, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: `attributes` has the layout of `struct mount_attr`, and `size` is its size.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const attributes, size)
    })
    .map(drop)
}

/// Brings the loopback interface up.
pub(crate) fn raise_loopback() -> io::Result<()> {
    const UP: i16 = 1;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`, which is what this request reads. The name fits with
    // a zero after it.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        ptr::copy_nonoverlapping(c"lo".as_ptr(), request.ifr_name.as_mut_ptr(), 2);
        request.ifr_ifru.ifru_flags = UP;
        let fd = socket.as_raw_fd();
        check(libc::syscall(libc::SYS_ioctl, fd, libc::SIOCSIFFLAGS, &raw const request)).map(drop)
    }
}

/// The kernel's version of Landlock.
pub(crate) fn landlock_abi() -> io::Result<u32> {
    // SAFETY: asking for the version passes no memory.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) };
    u32::try_from(check(abi)?).map_err(io::Error::other)
}

/// Enters a Landlock domain that denies `handled` and `scoped`, except as `rules` allow.
///
/// The `landlock` crate calls `fstat` on each rule's folder, which on `/world` would wait for a
/// server that has not started.
pub(crate) fn landlock(handled: u64, scoped: u64, rules: &[(OwnedFd, u64)]) -> io::Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, c_int);

    let attributes = [handled, 0, scoped];
    // SAFETY: `attributes` and `PathBeneath` have the layouts of `landlock_ruleset_attr` and
    // `landlock_path_beneath_attr`, and the new descriptor has no other owner.
    unsafe {
        let size = size_of_val(&attributes);
        let fd = libc::syscall(libc::SYS_landlock_create_ruleset, &raw const attributes, size, 0);
        let ruleset = OwnedFd::from_raw_fd(c_int::try_from(check(fd)?).map_err(io::Error::other)?);
        let fd = ruleset.as_raw_fd();
        for (folder, allowed) in rules {
            let rule = PathBeneath(allowed & handled, folder.as_raw_fd());
            check(libc::syscall(libc::SYS_landlock_add_rule, fd, 1, &raw const rule, 0))?;
        }
        check(libc::syscall(libc::SYS_landlock_restrict_self, fd, 0)).map(drop)
    }
}

/// In a new child, leaves behind all that was init's. It allocates nothing.
fn enter_session(exec: &Exec<'_>, report: &mut c_int) -> io::Result<()> {
    // libc's wrappers skip two signals of its own, which `posix_spawn` leaves ignored.
    let zeroes = [0u64; 4];
    // SAFETY: zeroes are the kernel's `sigaction` for the default, and its empty 8-byte mask.
    unsafe {
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, &raw const zeroes, 0usize, 8usize);
        }
        let how = libc::SIG_SETMASK;
        check(libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const zeroes, 0usize, 8usize))?;
    }
    rustix::process::setsid()?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    rustix::stdio::dup2_stdin(exec.stdio[0])?;
    rustix::stdio::dup2_stdout(exec.stdio[1])?;
    rustix::stdio::dup2_stderr(exec.stdio[2])?;
    if exec.terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    exec.signals.map(pass_signals).transpose()?;
    if *report != REPORT_FD {
        // SAFETY: this replaces a descriptor whose owner never runs again in the child.
        *report = check(unsafe { libc::dup3(*report, REPORT_FD, libc::O_CLOEXEC) })?;
    }
    // Closing on exec is too late: a slow `execve` would hold other runs' pipes open.
    close_from(REPORT_FD + 1)?;
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let current = Some(current.map_or(USUAL_OPEN_FILES, |limit| limit.min(USUAL_OPEN_FILES)));
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum }).map_err(Errno::into)
}

/// Leaves a process in the caller's session that obeys `pipe` until it closes. Its parent is init.
fn pass_signals(pipe: BorrowedFd<'_>) -> io::Result<()> {
    let fork = || {
        // SAFETY: the caller is a new child with one thread, and the copy never returns.
        check(unsafe {
            libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize)
        })
    };
    if fork()? != 0 {
        return Ok(rustix::process::wait(WaitOptions::empty()).map(drop)?);
    }
    let obey = || -> io::Result<()> {
        rustix::process::setpgid(None, None)?;
        rustix::stdio::dup2_stdout(pipe)?;
        close_from(2)?;
        let mut signal = [0];
        while rustix::io::retry_on_intr(|| rustix::io::read(rustix::stdio::stdout(), &mut signal))?
            == 1
        {
            let group = rustix::termios::tcgetpgrp(rustix::stdio::stdin())?;
            // The group may just have ended.
            let _ = kill(-group.as_raw_pid(), signal[0].into());
        }
        Ok(())
    };
    let _ = fork().and_then(|child| if child == 0 { obey() } else { Ok(()) });
    // SAFETY: it runs none of init's destructors.
    unsafe { libc::_exit(0) }
}

/// gVisor reads the last number as signed.
fn close_from(first: c_int) -> io::Result<()> {
    // SAFETY: both callers run where nothing that owns these descriptors will use or drop them:
    // at the start of the program, and in a child that never returns.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, c_int::MAX, 0) }).map(drop)
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

fn check<T: Copy + Into<c_long>>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

//! Starts the embedded guest program from memory, and puts one request to it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use arc_guest::protocol::GUEST_PROGRAM;
use arc_guest::setup::{self, Report, Request};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::advice;
use crate::backend::Refusal;

pub(in crate::backend) static PROGRAM: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/arc-guest"));

/// The guest program, waiting for its request.
pub(super) struct Launch {
    socket: UnixStream,
    changes: usize,
    launcher: Child,
}

/// What a request came to.
pub(super) struct Answer {
    /// What a trial found.
    pub(super) found: String,
    /// The process in new namespaces, if the request made any.
    pub(super) forked: Option<Child>,
    pub(super) descriptors: Vec<OwnedFd>,
}

/// A child process, which is killed and reaped when dropped. Until then its ID cannot be reused.
pub(super) struct Child(Pid);

impl Launch {
    pub(super) fn start() -> Result<Self, Refusal> {
        let start = || {
            let (socket, far) = UnixStream::pair()?;
            let mut command = Command::new(format!("/proc/self/fd/{}", program()?.as_raw_fd()));
            command.arg0(GUEST_PROGRAM).arg(setup::SUBCOMMAND).env_clear();
            command.stdin(OwnedFd::from(far)).stdout(Stdio::null()).stderr(Stdio::null());
            Ok(Self { socket, changes: 0, launcher: Child(Pid::from_child(&command.spawn()?)) })
        };
        start().map_err(|error| advice::cannot_launch(&error))
    }

    pub(super) fn ask(
        &mut self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Answer, Refusal> {
        setup::send(&self.socket, request, descriptors).map_err(|error| advice::lost(&error))?;
        self.listen()
    }

    /// The next answer to the request.
    pub(super) fn listen(&mut self) -> Result<Answer, Refusal> {
        let mut forked = None;
        loop {
            match setup::receive(&self.socket).map_err(|error| advice::lost(&error))? {
                // Nothing untrusted has run yet, so this is a child of ours.
                (Report::Forked(pid), _) => forked = Pid::from_raw(pid.max(0)).map(Child),
                (Report::Changed, _) => self.changes += 1,
                (Report::Done(found), descriptors) => {
                    return Ok(Answer { found, forked, descriptors });
                }
                (Report::Said(_) | Report::Ended(..), _) => return Err(advice::no_sandbox()),
                (Report::Failed(fault), _) => return Err(advice::for_fault(fault)),
            }
        }
    }

    pub(super) fn pid(&self) -> Pid {
        self.launcher.0
    }

    /// How many items of a change were removed or added.
    pub(super) fn changes(&self) -> usize {
        self.changes
    }

    /// After a boot, the stream to init.
    pub(super) fn into_channel(self) -> UnixStream {
        self.socket
    }
}

impl Child {
    pub(super) fn pid(&self) -> Pid {
        self.0
    }

    pub(super) fn kill(&self) {
        // It fails only if the process has gone.
        let _ = kill_process(self.0, Signal::KILL);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.0), WaitOptions::empty()));
    }
}

/// One copy serves all of a keeper's sandboxes. Each can open it, so it is sealed.
pub(in crate::backend) fn program() -> io::Result<&'static File> {
    static FILE: OnceLock<File> = OnceLock::new();
    if let Some(file) = FILE.get() {
        return Ok(file);
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let (memory, mode_seal) = match memfd_create(GUEST_PROGRAM, flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 there is neither the flag nor the seal.
        Err(Errno::INVAL) => (memfd_create(GUEST_PROGRAM, flags)?, SealFlags::empty()),
        memory => (memory?, SealFlags::EXEC),
    };
    let mut file = File::from(memory);
    file.write_all(PROGRAM)?;
    let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
    fcntl_add_seals(&file, seals | mode_seal)?;
    Ok(FILE.get_or_init(|| file))
}

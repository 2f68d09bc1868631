//! The first process of a jail. It runs one command, which so cannot outlive the keeper.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use arc_guest::setup::{self, IMAGE_PATH, RawPath, Report};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, umask, wait};

use crate::sys;

/// How much of the end of standard error is kept.
const LAST_WORDS: usize = 4096;

/// Returns when the command ends or the socket closes. The kernel then ends the rest.
pub(super) fn watch(
    command: &[RawPath],
    descriptors: Vec<OwnedFd>,
    socket: &UnixStream,
) -> io::Result<()> {
    let ended = match run(command, descriptors, socket) {
        Ok(None) => return Ok(()),
        Ok(Some(ended)) => ended,
        Err(error) => Report::Ended(126, error.to_string()),
    };
    setup::send(socket, &ended, &[])
}

fn run(
    words: &[RawPath],
    mut descriptors: Vec<OwnedFd>,
    socket: &UnixStream,
) -> io::Result<Option<Report>> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    umask(Mode::from_raw_mode(0o022));
    let (program, arguments) = words.split_first().ok_or(Errno::INVAL)?;
    let (mut errors, writer) = io::pipe()?;
    let mut command = Command::new(program.get());
    command.args(arguments.iter().map(RawPath::get)).env("PATH", IMAGE_PATH);
    let input = (!descriptors.is_empty()).then(|| descriptors.remove(0));
    command.stdin(input.map_or_else(Stdio::null, Stdio::from)).stderr(writer.try_clone()?);
    sys::pass(&mut command, &descriptors)?;
    let child = Pid::from_child(&command.spawn()?);
    drop((command, descriptors));
    // Only now, or the command would start with the signal blocked.
    let children = sys::child_signals()?;
    rustix::io::ioctl_fionbio(&errors, true)?;

    let (mut said, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let status = reap(child);
        let length = errors.read(&mut buffer).unwrap_or(0);
        said.extend_from_slice(&buffer[..length]);
        said.drain(..said.len().saturating_sub(LAST_WORDS));
        if let Some(status) = status {
            return Ok(Some(Report::Ended(status, String::from_utf8_lossy(&said).into())));
        }
        let mut polled = [
            PollFd::new(socket, PollFlags::IN),
            PollFd::new(&errors, PollFlags::IN),
            PollFd::new(&children, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        if !polled[0].revents().is_empty() {
            // Each byte is a request for what has been said.
            if !matches!(rustix::io::read(socket, &mut [0]), Ok(1)) {
                return Ok(None);
            }
            setup::send(socket, &Report::Said(String::from_utf8_lossy(&said).into()), &[])?;
        }
        let _ = rustix::io::read(&children, &mut buffer[..]);
    }
}

/// Reaps all that have ended. Returns the status of `child`, if it is among them.
fn reap(child: Pid) -> Option<i32> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        let status = ExitStatus::from_raw(status.as_raw());
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        if pid == child && code.is_some() {
            return code;
        }
    }
    None
}

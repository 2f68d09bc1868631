//! What init makes up for, where the kernel is gVisor.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::{fs, io};

use arc_guest::setup::GVISOR;
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Signal;
use rustix::termios::{self, LocalModes, SpecialCodeIndex};

/// In gVisor's own `/dev`, and so on no disk.
const LIBRARY: &str = "/dev/arc-stat.so";
const PRELOAD: &[u8] = b"LD_PRELOAD=";
const KEYS: [(SpecialCodeIndex, Signal); 3] = [
    (SpecialCodeIndex::VINTR, Signal::INT),
    (SpecialCodeIndex::VQUIT, Signal::QUIT),
    (SpecialCodeIndex::VSUSP, Signal::TSTP),
];

pub(crate) struct Gvisor {
    preloads: bool,
}

/// Sends the signals that gVisor's terminals do not. Only a member of a terminal's session may ask
/// which group is in the foreground, so this is a pipe to a process in there.
pub(crate) struct Signaller(OwnedFd);

impl Gvisor {
    /// `None` on any other kernel.
    pub(crate) fn find() -> io::Result<Option<Self>> {
        if std::env::var_os(GVISOR).is_none() {
            return Ok(None);
        }
        let preloads =
            rustix::fs::statat(CWD, "/", AtFlags::NO_AUTOMOUNT).err() == Some(Errno::INVAL);
        if preloads {
            fs::write(LIBRARY, include_bytes!(concat!(env!("OUT_DIR"), "/stat.so")))?;
        }
        Ok(Some(Self { preloads }))
    }

    /// Adds the library to those that a run preloads, if this gVisor needs it.
    pub(crate) fn amend(&self, environment: &mut Vec<CString>) -> io::Result<()> {
        if self.preloads {
            let own = environment.iter().position(|pair| pair.as_bytes().starts_with(PRELOAD));
            let own = own.map(|index| [environment.remove(index).as_bytes(), b":"].concat());
            let start = own.as_deref().unwrap_or(PRELOAD);
            environment.push(CString::new([start, LIBRARY.as_bytes()].concat())?);
        }
        Ok(())
    }
}

impl Signaller {
    /// Also returns the end that the process reads.
    pub(crate) fn new() -> io::Result<(Self, OwnedFd)> {
        let (far, near) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&near, true)?;
        Ok((Self(near), far))
    }

    pub(crate) fn send(&self, signal: Signal) {
        // It fails only if the agent has stopped or killed that process.
        let _ = rustix::io::write(&self.0, &signal.as_raw().to_le_bytes()[..1]);
    }

    /// Acts on the keys that stand for signals on `terminal` just now, and returns the others.
    pub(crate) fn sift(&self, terminal: &OwnedFd, typed: &[u8]) -> Vec<u8> {
        let settings = termios::tcgetattr(terminal).ok();
        let settings = settings.filter(|settings| settings.local_modes.contains(LocalModes::ISIG));
        let is_plain = |byte: &u8| {
            // A key is turned off by setting it to zero.
            let settings = settings.as_ref().filter(|_| *byte != 0);
            let key = settings
                .and_then(|it| KEYS.iter().find(|(key, _)| it.special_codes[*key] == *byte));
            key.map(|(_, signal)| self.send(*signal)).is_none()
        };
        typed.iter().copied().filter(is_plain).collect()
    }
}

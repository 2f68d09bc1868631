//! The guest program's parts in and beside a virtual machine.

mod files;
mod hardware;
mod link;
mod machine;
mod programs;
mod root;
mod scratch;
mod sys;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;

use arc_guest::relay;

pub(crate) fn run(words: &[OsString]) -> io::Result<()> {
    match words {
        [part] if part == relay::FILES => {
            files::serve(&io::stdin().as_fd().try_clone_to_owned()?.into())
        }
        // Anywhere else it would mount over a real system.
        _ if !rustix::process::getpid().is_init() => Err(io::ErrorKind::Unsupported.into()),
        [part] if part == relay::SERIAL => machine::run(hardware::serial_port),
        [part] if part == relay::VSOCK => machine::run(hardware::vsock),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Says what was being done when the system failed.
trait Context<T> {
    fn cannot(self, action: &str) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &str) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("cannot {action}: {}", error.into())))
    }
}

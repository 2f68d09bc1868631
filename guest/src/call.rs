//! The `arc` command in a sandbox. It only carries words: the keeper knows what they mean.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use arc_guest::net::{Answer, MAX_CALL, call_fits};
use arc_guest::protocol;
use serde_bytes::ByteBuf;

/// The argument that makes the guest program the `arc` command.
pub(crate) const SUBCOMMAND: &str = "call";

/// Where init takes calls. An abstract name belongs to the sandbox's own network.
pub(crate) fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("arc")
}

/// Prints the keeper's answer, and returns its status.
pub(crate) fn run(arguments: &[OsString]) -> u8 {
    let arguments: Vec<ByteBuf> = arguments.iter().map(|w| w.as_bytes().to_vec().into()).collect();
    let failure = |status, cause| Answer { status, out: String::new(), err: cause };
    let answer = if call_fits(&arguments) {
        ask(&arguments).unwrap_or_else(|error| {
            failure(5, format!("arc: the keeper did not take the call: {error}. Try again\n"))
        })
    } else {
        failure(2, format!("arc: the arguments are over the limit of {MAX_CALL} bytes\n"))
    };
    let mut out = io::stdout();
    let printed = out.write_all(answer.out.as_bytes()).and_then(|()| out.flush());
    let _ = io::stderr().write_all(answer.err.as_bytes());
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => answer.status.max(1),
        _ => answer.status,
    }
}

fn ask(arguments: &[ByteBuf]) -> io::Result<Answer> {
    let mut socket = UnixStream::connect_addr(&address()?)?;
    socket.write_all(&protocol::encode(&arguments)?)?;
    socket.shutdown(Shutdown::Write)?;
    protocol::read(&mut socket)?.ok_or_else(|| io::Error::other("too many are waiting"))
}

//! The `arc` command in a sandbox. It only carries words: the keeper knows what they mean.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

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
    let failure = |status, cause| Answer { status, out: String::new(), err: cause };
    let answer = match words(arguments) {
        Ok(words) if call_fits(&words) => ask(&words).unwrap_or_else(|error| {
            failure(5, format!("arc: the keeper did not take the call: {error}. Try again\n"))
        }),
        Ok(_) => failure(2, format!("arc: the arguments are over the limit of {MAX_CALL} bytes\n")),
        Err(error) => failure(2, format!("arc: cannot read the file to sign: {error}\n")),
    };
    let mut out = io::stdout();
    let printed = out.write_all(answer.out.as_bytes()).and_then(|()| out.flush());
    let _ = io::stderr().write_all(answer.err.as_bytes());
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => answer.status.max(1),
        _ => answer.status,
    }
}

/// The keeper cannot see every file in a sandbox, so one to sign goes as its last name and its hash.
fn words(arguments: &[OsString]) -> io::Result<Vec<ByteBuf>> {
    let word = |word: &OsStr| ByteBuf::from(word.as_bytes());
    let operands: Vec<&OsString> = arguments.iter().filter(|word| *word != "--json").collect();
    match operands[..] {
        [verb, path] if verb == "sign" && !path.as_bytes().starts_with(b"-") => {
            let hash = blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_hex();
            let name = Path::new(path).file_name().unwrap_or(path);
            Ok(vec![word(verb), word(name), word(hash.as_str().as_ref())])
        }
        [verb, _, _] if verb == "sign" => Ok(vec![word(verb)]),
        _ => Ok(arguments.iter().map(|argument| word(argument)).collect()),
    }
}

fn ask(arguments: &[ByteBuf]) -> io::Result<Answer> {
    let mut socket = UnixStream::connect_addr(&address()?)?;
    socket.write_all(&protocol::encode(&arguments)?)?;
    socket.shutdown(Shutdown::Write)?;
    protocol::read(&mut socket)?.ok_or_else(|| io::Error::other("too many are waiting"))
}

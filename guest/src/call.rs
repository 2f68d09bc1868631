//! The `arc` command in a sandbox. It only carries words and bytes: the keeper knows what they mean.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use arc_guest::calls::{self, FromCaller, MAX_WORDS, ToCaller};
use arc_guest::protocol::{self, MAX_CHUNK, Stream};
use serde_bytes::ByteBuf;

/// The argument that makes the guest program the `arc` command.
pub(crate) const SUBCOMMAND: &str = "call";
/// What a shell reports of a program whose reader has gone.
const BROKEN_PIPE: u8 = 141;
const RETRY: Duration = Duration::from_millis(20);

/// How much of the keeper's answer has come.
#[derive(Clone, Copy)]
enum Heard {
    Nothing,
    Part,
    All,
}

/// Where init takes calls. An abstract name belongs to the sandbox's own network.
pub(crate) fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("arc")
}

/// Prints the keeper's answer, and returns its status.
pub(crate) fn run(arguments: &[OsString]) -> u8 {
    let cut = if arguments.first().is_some_and(|verb| verb == "spawn") { 125 } else { 5 };
    let (status, cause) = match words(arguments) {
        Ok(None) => return 0,
        Ok(Some(words)) if calls::fit(&words) => match persist(words) {
            Ok(status) => return status,
            Err(error) => (cut, format!("the call to the keeper was cut: {error}. Try again")),
        },
        Ok(_) => (2, format!("the arguments are over the limit of {MAX_WORDS} bytes")),
        Err(error) => (2, format!("cannot read the file: {error}")),
    };
    let _ = writeln!(io::stderr(), "arc: {cause}");
    status
}

/// The keeper cannot see every file in a sandbox, so one to sign goes as its last name and its hash,
/// and a tool as the path that its second line gives. There are none if all is done.
fn words(arguments: &[OsString]) -> io::Result<Option<Vec<ByteBuf>>> {
    let word = |word: &OsStr| ByteBuf::from(word.as_bytes());
    if let [verb, program, rest @ ..] = arguments
        && verb == "tool"
    {
        let text = std::fs::read(program)?;
        let mut parts = text.splitn(3, |byte| *byte == b'\n').skip(1);
        let (path, help) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if matches!(rest, [flag] if flag == "--help" || flag == "-h") {
            let _ = output(Stream::Out, help);
            return Ok(None);
        }
        let start = [word(verb), path.to_vec().into()];
        return Ok(Some(start.into_iter().chain(rest.iter().map(|input| word(input))).collect()));
    }
    let operands: Vec<&OsString> = arguments.iter().filter(|word| *word != "--json").collect();
    Ok(Some(match operands[..] {
        [verb, path] if verb == "sign" && !path.as_bytes().starts_with(b"-") => {
            let hash = blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_hex();
            let name = Path::new(path).file_name().unwrap_or(path);
            vec![word(verb), word(name), word(hash.as_str().as_ref())]
        }
        [verb, _, _] if verb == "sign" => vec![word(verb)],
        _ => arguments.iter().map(|argument| word(argument)).collect(),
    }))
}

/// Hibernation cuts every call. One that only waited is made again, unless its waiting is over.
fn persist(words: Vec<ByteBuf>) -> io::Result<u8> {
    let may_wait = words.first().is_some_and(|verb| matches!(&verb[..], b"recv" | b"idle"));
    let mut heard = Heard::Nothing;
    loop {
        match (converse(words.clone(), &mut heard), heard) {
            (Err(_), Heard::Nothing) if may_wait => std::thread::sleep(RETRY),
            (Err(_), Heard::All) => return Ok(0),
            (outcome, _) => return outcome,
        }
    }
}

fn converse(words: Vec<ByteBuf>, heard: &mut Heard) -> io::Result<u8> {
    let socket = UnixStream::connect_addr(&address()?)?;
    let leader = rustix::process::getsid(None).map(|pid| pid.as_raw_pid().cast_unsigned());
    let opening = [FromCaller::Leader(leader.unwrap_or(0)), FromCaller::Words(words)];
    let frames: io::Result<Vec<_>> = opening.iter().map(protocol::encode).collect();
    (&socket).write_all(&frames?.concat())?;
    let (mut answers, (credit, credits)) = (BufReader::new(&socket), mpsc::channel());
    let mut credits = Some(credits);
    loop {
        let answer = protocol::read(&mut answers)?;
        let answer = answer.ok_or_else(|| io::Error::other("it did not answer"))?;
        *heard = if answer == ToCaller::Confirm { Heard::All } else { Heard::Part };
        match answer {
            ToCaller::Confirm => (&socket).write_all(&protocol::encode(&FromCaller::Confirmed)?)?,
            ToCaller::Credit(bytes) => {
                if let Some(credits) = credits.take() {
                    let socket = socket.try_clone()?;
                    std::thread::Builder::new().spawn(move || send_input(&socket, &credits))?;
                }
                let _ = credit.send(bytes as usize);
            }
            ToCaller::Output(stream, bytes) => match output(stream, &bytes) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(BROKEN_PIPE),
                Err(error) if stream == Stream::Out => {
                    let _ = writeln!(io::stderr(), "arc: cannot print: {error}");
                    return Ok(1);
                }
                _ => {}
            },
            ToCaller::Exit(status) => return Ok(status),
        }
    }
}

fn send_input(mut socket: &UnixStream, credits: &mpsc::Receiver<usize>) -> io::Result<()> {
    let (mut buffer, mut credit) = (vec![0; MAX_CHUNK], 0);
    loop {
        while credit == 0 {
            credit = credits.recv().map_err(io::Error::other)?;
        }
        let length = io::stdin().read(&mut buffer[..credit.min(MAX_CHUNK)]).unwrap_or(0);
        if length == 0 {
            return socket.write_all(&protocol::encode(&FromCaller::InputEnd)?);
        }
        credit -= length;
        socket
            .write_all(&protocol::encode(&FromCaller::Input(buffer[..length].to_vec().into()))?)?;
    }
}

/// `Stdout` would hold back what follows the last newline.
fn output(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    let target = match stream {
        Stream::Out => io::stdout().as_fd().try_clone_to_owned(),
        Stream::Err => io::stderr().as_fd().try_clone_to_owned(),
    };
    File::from(target?).write_all(bytes)
}

//! `cp`: a run of the guest's own archiver, so a copy sees what the agent sees, and is in the log.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;

use arc_aos::client::Attached;
use arc_aos::control::Job;
use arc_aos::{Context as _, Error, Result, ambient};
use arc_guest::archive;
use arc_guest::protocol::{GUEST_PROGRAM, MAX_CHUNK, Stream};

use crate::args::runs::Copy;
use crate::context::Context;
use crate::run;

/// The most that is kept of what the guest complains of.
const MAX_COMPLAINT: usize = 4096;

pub(crate) fn copy(context: &Context, args: Copy) -> Result<()> {
    let start = |name: &str, verb: &str, path: &OsStr| {
        let computer = context.computer(Some(name).filter(|name| !name.is_empty()))?;
        let machine = context.machine(&computer, &args.session)?;
        let path = if path.is_empty() { ".".as_ref() } else { path };
        let command = [GUEST_PROGRAM.as_ref(), verb.as_ref(), path].map(OsString::from).into();
        run::launch(
            &computer,
            machine,
            Job { id: ambient::new_id()?, command, ..Job::default() },
            &[],
        )
    };
    if args.source == "-" || args.destination == "-" {
        return Err(Error::input("`arc cp` takes no stream")
            .fix("use `arc run NAME -- tar …`, or write ./- for a file of that name"));
    }
    match (inside(&args.source), inside(&args.destination)) {
        (None, Some((name, path))) => {
            let source = Path::new(&args.source);
            source.symlink_metadata().cannot("copy", source.display()).map_err(Error::of_input)?;
            copy_in(source, start(name, "unpack", path)?)
        }
        (Some((name, path)), None) => {
            copy_out(start(name, "pack", path)?, Path::new(path), Path::new(&args.destination))
        }
        _ => Err(Error::input("exactly one side must be in a computer")
            .fix("write that side as NAME:PATH, as in `arc cp notes.txt scout:.`")),
    }
}

/// The name and the path in `NAME:PATH`. A colon after a slash is part of a host path.
fn inside(argument: &OsStr) -> Option<(&str, &OsStr)> {
    let bytes = argument.as_bytes();
    let (name, path) = bytes.split_at(bytes.iter().position(|byte| *byte == b':')?);
    Some((
        str::from_utf8(name).ok().filter(|name| !name.contains('/'))?,
        OsStr::from_bytes(&path[1..]),
    ))
}

fn copy_in(source: &Path, attached: Attached) -> Result<()> {
    let input = BufWriter::with_capacity(MAX_CHUNK, attached.controls().input());
    both(
        || archive::pack(source, input),
        || finish(attached, io::sink()),
        io::ErrorKind::BrokenPipe,
    )
}

fn copy_out(attached: Attached, source: &Path, destination: &Path) -> Result<()> {
    let (reader, writer) = io::pipe().cannot("make", "a pipe")?;
    let name =
        archive::top_name(if source.as_os_str().is_empty() { Path::new(".") } else { source });
    let unpack =
        || archive::unpack(BufReader::with_capacity(MAX_CHUNK, reader), destination, Some(name));
    both(unpack, || finish(attached, writer), io::ErrorKind::UnexpectedEof)
}

/// Runs the two ends of a copy. If the host's end fails as `echo`, the guest's end has the cause.
fn both(
    host: impl FnOnce() -> io::Result<()> + Send,
    guest: impl FnOnce() -> Result<()>,
    echo: io::ErrorKind,
) -> Result<()> {
    thread::scope(|scope| {
        let host = scope.spawn(host);
        let guest = guest();
        match host.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Err(error) if error.kind() != echo || guest.is_ok() => {
                Err(error).cannot("copy", "on the host")
            }
            _ => guest,
        }
    })
}

fn finish(attached: Attached, mut out: impl Write) -> Result<()> {
    let mut complaint = Vec::new();
    let ending = attached.follow(|stream, bytes| match stream {
        Stream::Out => out.write_all(bytes),
        Stream::Err => {
            complaint.extend(bytes.iter().take(MAX_COMPLAINT - complaint.len()));
            Ok(())
        }
    })?;
    match ending {
        Some(ending) if ending.status == 0 => Ok(()),
        ending => Err(ending.and_then(|ending| ending.cause).unwrap_or_else(|| {
            Error::failed(format!(
                "cannot copy in the computer: {}",
                String::from_utf8_lossy(&complaint).trim_end()
            ))
        })),
    }
}

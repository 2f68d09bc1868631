//! The guest program: it sets a sandbox up, is its init, is the `arc` command in there, and is the
//! inner end of `arc cp` and of the server's work on files.

mod call;
mod errand;
mod hosted;
mod init;
mod namespace;
mod sys;
mod vm;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use arc_guest::protocol::MAX_CHUNK;
use arc_guest::{archive, files, relay, setup};

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        [verb] if verb == setup::SUBCOMMAND => namespace::serve(),
        [verb, words @ ..] if verb == call::SUBCOMMAND => return call::run(words).into(),
        [verb, words @ ..] if verb == relay::SUBCOMMAND => vm::run(words),
        [verb, _script, words @ ..] if verb == hosted::SCRIPT => return call::run(words).into(),
        [verb, agent] if verb == setup::HOSTED => hosted::serve(agent),
        [verb, words @ ..] if verb == files::SUBCOMMAND => errand::run(words),
        [verb, path] if verb == "pack" => pack(path.as_ref()),
        [verb, dest] if verb == "unpack" => unpack(dest.as_ref()),
        _ => return fail("usage: arc-guest (pack PATH | unpack DEST)", 2),
    };
    result.map_or_else(|error| fail(&error.to_string(), 1), |()| ExitCode::SUCCESS)
}

fn pack(path: &Path) -> io::Result<()> {
    // `Stdout` would flush at each newline in the data.
    let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    archive::pack(path, BufWriter::with_capacity(MAX_CHUNK, out))
}

fn unpack(dest: &Path) -> io::Result<()> {
    archive::unpack(BufReader::with_capacity(MAX_CHUNK, io::stdin()), dest, None)
}

fn fail(message: &str, status: u8) -> ExitCode {
    // With standard error closed, the status is all that can be said.
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::from(status)
}

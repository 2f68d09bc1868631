//! The guest program's parts in and beside a virtual machine.

use std::ffi::OsString;
use std::io;

pub(crate) fn run(_words: &[OsString]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

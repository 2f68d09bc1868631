//! Asks for what must not show on the screen.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use arc_aos::{Context, Error, ErrorKind, Result};
use arc_owner::keys::Prompts;
use arc_spec::printable;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};
use zeroize::Zeroizing;

use crate::output;

/// How the owner's key is unlocked.
pub(crate) const FOR_KEY: Prompts = Prompts {
    passphrase: || {
        let ask = || passphrase(&KEY, false);
        ask().map_err(|error| Error { kind: ErrorKind::NoAuthority, ..error })
    },
    ask,
    say: |message| output::say(message),
};

/// A kind of passphrase: what it is of, and the variables that may give it.
pub(crate) struct Kind(&'static str, &'static [&'static str]);

pub(crate) const FILE: Kind = Kind("the file", &["ARC_PASSPHRASE"]);
pub(crate) const KEY: Kind = Kind("the owner's key", &["ARC_KEY_PASSPHRASE", "ARC_PASSPHRASE"]);

/// From the environment, or else from the terminal: twice if it is a new one.
pub(crate) fn passphrase(Kind(of, variables): &Kind, is_new: bool) -> Result<Zeroizing<String>> {
    let mut given = variables.iter().filter_map(|name| std::env::var(name).ok());
    if let Some(given) = given.find(|given| !given.is_empty()) {
        return Ok(given.into());
    }
    if terminal().is_none() {
        return Err(Error::input(format!(
            "there is no terminal on which to ask for the passphrase of {of}"
        ))
        .fix(format!("set {}", variables[0])));
    }
    let first = ask(&format!("{} of {of}", if is_new { "New passphrase" } else { "Passphrase" }))?;
    if first.is_empty() || (is_new && ask("The same again")? != first) {
        return Err(Error::input("the passphrase is empty, or was not the same twice"));
    }
    Ok(first)
}

/// Reads one line from a terminal, without its newline and without showing it.
pub(crate) fn hidden(terminal: impl AsFd, prompt: &str) -> io::Result<Zeroizing<String>> {
    let before = termios::tcgetattr(&terminal)?;
    let mut quiet = before.clone();
    // Ctrl-C ends the line and not the program, which would leave the terminal without echo.
    quiet.local_modes -= LocalModes::ECHO | LocalModes::ISIG;
    quiet.special_codes[SpecialCodeIndex::VEOL] = quiet.special_codes[SpecialCodeIndex::VINTR];
    let mut line = Zeroizing::new([0; 4096]);
    termios::tcsetattr(&terminal, OptionalActions::Now, &quiet)?;
    let read = write!(io::stderr(), "{}: ", printable(prompt))
        .and_then(|()| Ok(rustix::io::read(&terminal, &mut line[..])?));
    termios::tcsetattr(&terminal, OptionalActions::Now, &before)?;
    writeln!(io::stderr())?;
    let typed =
        line[..read?].strip_suffix(b"\n").ok_or_else(|| io::Error::other("it was interrupted"))?;
    Ok(str::from_utf8(typed).map_err(io::Error::other)?.to_owned().into())
}

fn ask(prompt: &str) -> Result<Zeroizing<String>> {
    let terminal = terminal().ok_or_else(|| Error::input("there is no terminal to ask on"))?;
    hidden(terminal, prompt).cannot("read", "the answer")
}

/// Standard input may be carrying a bundle, while the user still sees standard error.
fn terminal() -> Option<File> {
    if io::stdin().is_terminal() {
        return io::stdin().as_fd().try_clone_to_owned().ok().map(File::from);
    }
    io::stderr().is_terminal().then(|| File::open("/dev/tty").ok())?
}

//! Joins the caller's streams, terminal and signals to a run.

use std::io::{self, IsTerminal, Write};
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use arc_aos::client::{Attached, Controls};
use arc_aos::control::Ending;
use arc_aos::{Context, Result};
use arc_guest::protocol::{MAX_CHUNK, Stream, TerminalSize};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

/// Ctrl-P, then Ctrl-Q.
const DETACH_KEYS: [u8; 2] = [0x10, 0x11];

/// A little longer than the keeper gives a run that is told to end.
const LAST_CHANCE: Duration = Duration::from_secs(7);

/// Puts the caller's terminal back as it was.
struct RawMode(Termios);

/// The terminal to give a run, if the caller has one. A detached run's is for whoever attaches.
pub(super) fn terminal(detached: bool) -> Option<TerminalSize> {
    let has_one =
        io::stdin().is_terminal() && (detached || io::stdout().is_terminal()) && !is_background();
    has_one.then(size)
}

/// Whether the caller's two outputs are one, as after `2>&1`. Then a run's must stay in order.
pub(super) fn is_merged() -> bool {
    let identity = |stream| rustix::fs::fstat(stream).map(|file| (file.st_dev, file.st_ino));
    identity(stdout()).is_ok_and(|out| identity(stderr()) == Ok(out))
}

/// Stays with a run until it ends, or, if it is `detachable`, until the user lets go.
pub(super) fn follow(attached: Attached, detachable: bool) -> Result<Option<Ending>> {
    let controls = attached.controls();
    let is_raw = attached.joined().terminal && terminal(false).is_some();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH])
        .cannot("catch", "signals")?;
    let raw_mode = is_raw.then(RawMode::enter).transpose().cannot("set up", "the terminal")?;
    if is_raw {
        controls.resize(size());
    }
    let (steering, before) = (controls.clone(), raw_mode.as_ref().map(|mode| mode.0.clone()));
    let steer = move || {
        for signal in signals.forever() {
            match signal {
                SIGWINCH if is_raw => steering.resize(size()),
                SIGWINCH => {}
                SIGHUP | SIGINT | SIGTERM if detachable => steering.detach(),
                SIGHUP | SIGTERM => {
                    steering.signal(signal);
                    // The run is over by then, so only a reader that has stalled can keep us.
                    thread::sleep(LAST_CHANCE);
                    drop(before.map(RawMode));
                    std::process::exit(128 + signal);
                }
                signal => steering.signal(signal),
            }
        }
    };
    // Both threads end with the process: a read of the caller's input cannot be taken back.
    thread::Builder::new().spawn(steer).cannot("start", "a thread")?;
    thread::Builder::new()
        .spawn(move || forward_input(&controls, detachable && is_raw))
        .cannot("start", "a thread")?;
    let mut lost = Ok(());
    let ending = attached.follow(|stream, bytes| {
        write_all(if stream == Stream::Out { stdout() } else { stderr() }, bytes).map_err(|error| {
            let kind = error.kind();
            if kind != io::ErrorKind::BrokenPipe {
                lost = Err(error);
            }
            kind.into()
        })
    });
    lost.cannot("write", "the run's output").and(ending)
}

fn forward_input(controls: &Controls, detachable: bool) -> io::Result<()> {
    let mut input = controls.input();
    // Reading would stop this process, and a job in the background is not waiting for keys.
    if is_background() {
        return Ok(());
    }
    let (mut buffer, mut held) = (vec![0; MAX_CHUNK], false);
    loop {
        let length =
            patiently(stdin(), PollFlags::IN, || rustix::io::read(stdin(), &mut buffer[..]))?;
        if length == 0 {
            return Ok(());
        }
        if !detachable {
            input.write_all(&buffer[..length])?;
            continue;
        }
        let mut keys = Vec::new();
        for &key in &buffer[..length] {
            if held && key == DETACH_KEYS[1] {
                input.write_all(&keys)?;
                controls.detach();
                return Ok(());
            }
            keys.extend(held.then_some(DETACH_KEYS[0]));
            held = key == DETACH_KEYS[0];
            keys.extend((!held).then_some(key));
        }
        input.write_all(&keys)?;
    }
}

fn write_all(out: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(out, PollFlags::OUT, || rustix::io::write(out, bytes))?..];
    }
    Ok(())
}

/// Blocks even on a descriptor that the caller left non-blocking, as Node does.
fn patiently(
    stream: BorrowedFd<'_>,
    ready: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stream, ready)], None);
            }
            Err(Errno::INTR) => {}
            result => return Ok(result?),
        }
    }
}

fn is_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

fn size() -> TerminalSize {
    let size =
        termios::tcgetwinsize(stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(TerminalSize { rows: 24, columns: 80 }, |size| TerminalSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

impl RawMode {
    fn enter() -> Result<Self, Errno> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

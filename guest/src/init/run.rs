//! One run, from `Prepare` to its last message, and the flow control of its streams.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::OwnedFd;

use arc_guest::protocol::{Failure, FromGuest, MAX_CHUNK, Slot, Stream, TerminalSize, WINDOW};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::termios::{self, SpecialCodeIndex};

use super::channel::Channel;
use super::process::{self, Process, Spawner};
use super::program::{Found, Program, cannot_start};

/// More than a terminal holds. Unlike a pipe, it cannot say how much that is just now.
const TERMINAL_BUFFER: usize = 128 << 10;

pub(super) struct Run {
    slot: Slot,
    state: State,
    terminal: Option<TerminalSize>,
    merged: bool,
    input: Input,
    outputs: [Output; 2],
    /// How many more bytes of output the keeper will take.
    credit: usize,
    /// Which output is read first, so that a busy one does not take all the credit.
    next_output: usize,
}

enum State {
    Preparing,
    Prepared(Program),
    Running(Process),
    /// With its last message, if it has one, to follow the last of its output.
    Ended(Option<FromGuest>),
}

#[derive(Default)]
struct Input {
    fd: Option<OwnedFd>,
    queue: VecDeque<u8>,
    ended: bool,
}

struct Output {
    stream: Stream,
    fd: Option<OwnedFd>,
    wanted: bool,
    /// What was still unread when the process exited.
    tail: VecDeque<u8>,
}

impl Run {
    pub(super) fn new(slot: Slot, terminal: Option<TerminalSize>, merged: bool) -> Self {
        let output = |stream| Output { stream, fd: None, wanted: true, tail: VecDeque::new() };
        let (input, outputs) = (Input::default(), [Stream::Out, Stream::Err].map(output));
        Self {
            slot,
            state: State::Preparing,
            terminal,
            merged,
            input,
            outputs,
            credit: WINDOW,
            next_output: 0,
        }
    }

    pub(super) fn prepared(&mut self, found: Found, channel: &mut Channel) {
        match found {
            _ if !matches!(self.state, State::Preparing) => {}
            Ok((program, executable)) => {
                channel.send(&FromGuest::Prepared(self.slot, executable));
                self.state = State::Prepared(program);
            }
            Err(failure) => self.state = self.failed(failure),
        }
    }

    pub(super) fn start(&mut self, spawner: &Spawner, channel: &mut Channel) {
        self.state = match mem::replace(&mut self.state, State::Preparing) {
            State::Prepared(program) => match spawner.spawn(program, self.terminal, self.merged) {
                Ok((process, ends)) => {
                    self.input.fd = Some(ends.input);
                    for (output, fd) in self.outputs.iter_mut().zip([Some(ends.out), ends.err]) {
                        output.fd = fd.filter(|_| output.wanted);
                    }
                    let pid = process.pid.as_raw_pid().unsigned_abs();
                    channel.send(&FromGuest::Started(self.slot, pid));
                    State::Running(process)
                }
                Err(error) => self.failed(cannot_start(&error)),
            },
            State::Preparing => {
                self.failed(Failure { status: 125, reason: "the run was not prepared".into() })
            }
            state => state,
        };
    }

    pub(super) fn input(&mut self, bytes: &[u8], channel: &mut Channel) {
        if self.input.ended {
            channel.credit(self.slot, bytes.len());
        } else if let State::Running(process) = &self.state {
            let rest = process.sift(bytes);
            channel.credit(self.slot, bytes.len() - rest.len());
            self.input.queue.extend(&*rest);
        } else {
            self.input.queue.extend(bytes);
        }
    }

    pub(super) fn end_input(&mut self) {
        self.input.ended = true;
    }

    pub(super) fn credit(&mut self, bytes: u32) {
        self.credit = self.credit.saturating_add(bytes as usize).min(WINDOW);
    }

    pub(super) fn resize(&mut self, size: TerminalSize) {
        let Some(terminal) = &mut self.terminal else { return };
        let has_changed = mem::replace(terminal, size) != size;
        if let Some(fd) = &self.outputs[0].fd {
            // It fails only on a terminal that has hung up, whose size no longer matters.
            let _ = process::resize(fd, size);
        }
        if has_changed && let State::Running(process) = &self.state {
            process.resized();
        }
    }

    pub(super) fn signal(&mut self, signal: i32) {
        match &self.state {
            State::Preparing | State::Prepared(_) => self.state = State::Ended(None),
            State::Running(process) => process.signal(signal),
            State::Ended(_) => {}
        }
    }

    pub(super) fn close_output(&mut self, stream: Stream) {
        let output = &mut self.outputs[usize::from(stream == Stream::Err)];
        *output = Output { stream, fd: None, wanted: false, tail: VecDeque::new() };
        if stream == Stream::Out && self.terminal.is_some() {
            // A terminal hangs up only when its last outer end closes.
            self.input.fd = None;
        }
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let to_write = self.input.ended || !self.input.queue.is_empty();
        let input = self.input.fd.iter().filter(move |_| to_write);
        let outputs = self.outputs.iter().flat_map(|output| &output.fd).filter(|_| self.may_read());
        let input = input.map(|fd| PollFd::new(fd, PollFlags::OUT));
        input.chain(outputs.map(|fd| PollFd::new(fd, PollFlags::IN)))
    }

    /// Moves what can be moved now, in both directions.
    pub(super) fn transfer(&mut self, channel: &mut Channel, buffer: &mut [u8]) {
        channel.credit(self.slot, self.input.write(self.terminal.is_some()));
        for index in [self.next_output, 1 - self.next_output] {
            let may_read = self.may_read();
            let output = &mut self.outputs[index];
            let Some(fd) = output.fd.as_ref().filter(|_| may_read) else { continue };
            match rustix::io::read(fd, &mut buffer[..MAX_CHUNK]) {
                Ok(length @ 1..) => {
                    self.credit -= length;
                    self.next_output = 1 - index;
                    let bytes = buffer[..length].to_vec().into();
                    channel.send(&FromGuest::Output(self.slot, output.stream, bytes));
                }
                Err(Errno::AGAIN) => {}
                Ok(0) | Err(_) => output.fd = None,
            }
        }
    }

    pub(super) fn is_running(&self, pid: Pid) -> bool {
        matches!(&self.state, State::Running(process) if process.pid == pid)
    }

    /// Takes what the process wrote, and gives up the outputs, which others may still write to.
    pub(super) fn exited(&mut self, status: u8, buffer: &mut [u8]) -> Vec<OwnedFd> {
        let mut leftovers = Vec::new();
        for output in &mut self.outputs {
            let Some(fd) = output.fd.take() else { continue };
            let mut left = if self.terminal.is_some() && output.stream == Stream::Out {
                TERMINAL_BUFFER
            } else {
                rustix::io::ioctl_fionread(&fd).map_or(0, |held| held.try_into().unwrap_or(0))
            };
            while let room @ 1.. = left.min(buffer.len())
                && let Ok(length @ 1..) = rustix::io::read(&fd, &mut buffer[..room])
            {
                output.tail.extend(&buffer[..length]);
                left -= length;
            }
            leftovers.push(fd);
        }
        self.input.fd = None;
        self.state = match &self.state {
            State::Running(process) if let Some(failure) = process.failure() => {
                self.failed(failure)
            }
            _ => State::Ended(Some(FromGuest::Exited(self.slot, status))),
        };
        leftovers
    }

    /// Sends what waits on no descriptor. Returns whether the run has said its last.
    pub(super) fn finish(&mut self, channel: &mut Channel) -> bool {
        let silent =
            matches!(self.state, State::Preparing | State::Prepared(_) | State::Ended(None));
        if !silent && self.input.fd.is_none() {
            channel.credit(self.slot, mem::take(&mut self.input.queue).len());
        }
        let State::Ended(last) = &self.state else { return false };
        for output in &mut self.outputs {
            while let length @ 1.. = output.tail.len().min(self.credit).min(MAX_CHUNK) {
                self.credit -= length;
                let bytes: Vec<u8> = output.tail.drain(..length).collect();
                channel.send(&FromGuest::Output(self.slot, output.stream, bytes.into()));
            }
        }
        let done = self.outputs.iter().all(|output| output.tail.is_empty());
        if done && let Some(last) = last {
            channel.send(last);
        }
        done
    }

    /// Credit comes back in the sizes that were sent. Spending the last scraps of it would cut the
    /// stream into ever smaller messages.
    fn may_read(&self) -> bool {
        self.credit >= MAX_CHUNK
    }

    fn failed(&self, failure: Failure) -> State {
        State::Ended(Some(FromGuest::Failed(self.slot, failure)))
    }
}

impl Input {
    /// Returns how many bytes the process took.
    fn write(&mut self, terminal: bool) -> usize {
        let Some(fd) = &self.fd else { return 0 };
        if !self.queue.is_empty() {
            match rustix::io::write(fd, self.queue.as_slices().0) {
                Ok(written) => return self.queue.drain(..written).len(),
                Err(Errno::AGAIN) => {}
                Err(_) => self.fd = None,
            }
        } else if self.ended {
            // A terminal cannot be half closed, so type its end-of-file key.
            if terminal
                && let Ok(settings) = termios::tcgetattr(fd)
                && let key = [settings.special_codes[SpecialCodeIndex::VEOF]]
                && rustix::io::write(fd, &key) == Err(Errno::AGAIN)
            {
                return 0;
            }
            self.fd = None;
        }
        0
    }
}

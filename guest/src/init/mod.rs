//! Init: serves the protocol on one byte stream, whatever made the sandbox.
//!
//! One thread polls everything and waits for nothing else, so it sees the channel close at once and
//! works on when the process limit is reached. What may touch `/world` is done by a short-lived
//! thread, or by the child after its fork.

mod channel;
pub(crate) mod loader;
mod net;
mod process;
mod program;
mod run;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use arc_guest::protocol::{FromGuest, MAX_CHUNK, Slot, ToGuest, VERSION};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::WaitOptions;

use self::channel::Channel;
use self::loader::Loader;
use self::net::Net;
use self::process::Spawner;
use self::program::Finder;
use self::run::Run;
use crate::sys;

/// Serves `stream` until it closes. A root whose `arc` command is whole needs no loader.
pub(crate) fn serve(stream: OwnedFd, loader: Option<Loader>) -> io::Result<()> {
    let mut init = Init {
        spawner: Spawner::new()?,
        channel: Channel::new(stream)?,
        finder: Finder::new()?,
        children: sys::child_signals()?,
        net: Net::new()?,
        loader,
        runs: BTreeMap::new(),
        leftovers: Vec::new(),
        buffer: vec![0; MAX_CHUNK],
    };
    init.channel.send(&FromGuest::Ready(VERSION));
    while init.turn()? {}
    Ok(())
}

struct Init {
    channel: Channel,
    spawner: Spawner,
    finder: Finder,
    children: OwnedFd,
    net: Net,
    loader: Option<Loader>,
    runs: BTreeMap<Slot, Run>,
    /// Outputs of ended runs. They are read and dropped, so that what a run left in the background
    /// neither blocks nor gets `SIGPIPE`.
    leftovers: Vec<OwnedFd>,
    buffer: Vec<u8>,
}

/// What a polled descriptor belongs to.
#[derive(Clone, Copy)]
enum Source {
    Channel,
    Finder,
    Children,
    Net,
    Loader,
    Run(Slot),
    Leftover(usize),
}

impl Init {
    /// Waits for something to do, and does it. Returns whether the channel is still open.
    fn turn(&mut self) -> io::Result<bool> {
        self.channel.flush()?;
        let timeout = self.net.retry().and_then(|wait| wait.try_into().ok());
        // Backwards, so that removing a leftover moves none that is still to come.
        for source in self.wait(timeout)?.into_iter().rev() {
            match source {
                Source::Channel => {
                    let Some(messages) = self.channel.receive(&mut self.buffer)? else {
                        return Ok(false);
                    };
                    messages.into_iter().for_each(|message| self.obey(message));
                }
                Source::Finder => self.take_found(),
                Source::Children => self.reap(),
                Source::Net => self.net.transfer(&mut self.channel, &mut self.buffer),
                Source::Loader => self.loader.iter_mut().for_each(|it| it.serve(&mut self.buffer)),
                Source::Run(slot) => {
                    if let Some(run) = self.runs.get_mut(&slot) {
                        run.transfer(&mut self.channel, &mut self.buffer);
                    }
                }
                Source::Leftover(index) => {
                    let read = rustix::io::read(&self.leftovers[index], &mut self.buffer[..]);
                    if !matches!(read, Ok(1..) | Err(Errno::AGAIN)) {
                        self.leftovers.swap_remove(index);
                    }
                }
            }
        }
        self.runs.retain(|_, run| !run.finish(&mut self.channel));
        Ok(true)
    }

    fn wait(&self, timeout: Option<Timespec>) -> io::Result<Vec<Source>> {
        let mut sources = vec![Source::Channel, Source::Finder, Source::Children, Source::Net];
        let mut polled = vec![
            self.channel.interest(),
            self.finder.interest(),
            PollFd::new(&self.children, PollFlags::IN),
            self.net.interest(),
        ];
        polled.extend(self.loader.as_ref().map(Loader::interest));
        sources.resize(polled.len(), Source::Loader);
        for (slot, run) in &self.runs {
            polled.extend(run.interests());
            sources.resize(polled.len(), Source::Run(*slot));
        }
        polled.extend(self.leftovers.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        sources.extend((0..self.leftovers.len()).map(Source::Leftover));
        rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        let ready = sources.into_iter().zip(polled).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(source, _)| source).collect())
    }

    fn obey(&mut self, message: ToGuest) {
        match message {
            ToGuest::Prepare(slot, spawn) => {
                let mut run = Run::new(slot, spawn.terminal, spawn.merged);
                if let Err(failure) = self.finder.find(slot, spawn) {
                    run.prepared(Err(failure), &mut self.channel);
                }
                self.runs.insert(slot, run);
            }
            ToGuest::Start(slot) => {
                if let Some(run) = self.runs.get_mut(&slot) {
                    run.start(&self.spawner, &mut self.channel);
                }
            }
            ToGuest::Input(slot, bytes) => match self.runs.get_mut(&slot) {
                Some(run) => run.input(&bytes, &mut self.channel),
                None => self.channel.credit(slot, bytes.len()),
            },
            ToGuest::InputEnd(slot) => self.with(slot, Run::end_input),
            ToGuest::Credit(slot, bytes) => self.with(slot, |run| run.credit(bytes)),
            ToGuest::Resize(slot, size) => self.with(slot, |run| run.resize(size)),
            ToGuest::Signal(slot, signal) => self.with(slot, |run| run.signal(signal)),
            ToGuest::CloseOutput(slot, stream) => self.with(slot, |run| run.close_output(stream)),
            ToGuest::Net(message) => self.net.obey(message, &mut self.channel, &mut self.buffer),
        }
    }

    /// A message may cross with the end of its run, so an unknown slot is no error.
    fn with(&mut self, slot: Slot, action: impl FnOnce(&mut Run)) {
        if let Some(run) = self.runs.get_mut(&slot) {
            action(run);
        }
    }

    fn take_found(&mut self) {
        for (slot, found) in self.finder.take() {
            if let Some(run) = self.runs.get_mut(&slot) {
                run.prepared(found, &mut self.channel);
            }
        }
    }

    fn reap(&mut self) {
        // The signal only wakes the loop. Several exits may share one.
        let _ = rustix::io::read(&self.children, &mut self.buffer[..]);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            // A child that asked to be traced also reports its stops here.
            let signalled = status.terminating_signal().map(|signal| 128 + signal);
            let Some(status) = status.exit_status().or(signalled) else { continue };
            if let Some(run) = self.runs.values_mut().find(|run| run.is_running(pid)) {
                let status = u8::try_from(status).unwrap_or(u8::MAX);
                self.leftovers.extend(run.exited(status, &mut self.buffer));
            }
        }
    }
}

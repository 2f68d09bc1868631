//! One run, between its guest and whichever client sees it.
//!
//! Output is credited to the guest only once the client has taken it, so a slow reader stalls its
//! own run and costs the keeper one window of memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_guest::protocol::{
    Executable, Failure, FromGuest, MAX_CHUNK, Slot, Stream, ToGuest, WINDOW,
};
use arc_spec::{Digest, Text};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::mpsc;

use super::guest::Guest;
use crate::backend::Tool;
use crate::control::{Ending, Job, Joined, Port, Reply, RunStatus, Steer};
use crate::{Error, ErrorKind, Result, ambient};

/// How much unseen output a detached run keeps for the next client.
const BACKLOG: usize = 256 << 10;
/// How long a run may outlive a client that was told to end, or that vanished.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Run {
    pub facts: Facts,
    guest: Guest,
    events: mpsc::Sender<Event>,
    flow: Mutex<Flow>,
}

/// What stays the same for all of a run's life.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Facts {
    pub slot: Slot,
    pub tools: Vec<Tool>,
    pub ports: Vec<Port>,
    pub about: RunStatus,
    pub joined: Joined,
    /// Its command as the log gives it.
    pub recorded: (Vec<Text>, Option<Digest>),
    pub deadline: Option<SystemTime>,
}

/// A run of a sandbox that hibernates.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedRun {
    pub facts: Facts,
    flow: Flow,
}

/// A turn in a run's life.
pub(super) enum Event {
    Prepared(Executable),
    Failed(Failure),
    Exited(u8),
    /// The sandbox is gone, for this reason.
    Lost(&'static str),
    /// Another keeper will see the run through.
    Hibernated,
}

/// A client's view of a run. Dropping it lets go of the run.
pub(super) struct Viewer {
    run: Arc<Run>,
    replies: mpsc::UnboundedReceiver<Reply>,
    /// The bytes of output in the reply that was handed out last.
    handed: usize,
    /// How many bytes at the front of `replies` come from the backlog, and are already credited.
    replayed: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Flow {
    #[serde(skip)]
    viewer: Option<mpsc::UnboundedSender<Reply>>,
    backlog: VecDeque<(Stream, Vec<u8>)>,
    backlog_bytes: usize,
    /// Output that the guest has sent and not been credited for, and how much of that is consumed.
    output: usize,
    consumed: usize,
    /// Input that the guest has been sent and has not credited.
    input: usize,
    /// Whether the log has the run's start.
    started: bool,
    pid: Option<u32>,
    /// The status that the guest has reported, which the log may not have yet.
    exited: Option<u8>,
    ending: Option<Ending>,
}

impl Run {
    pub(super) fn new(
        slot: Slot,
        guest: Guest,
        job: &Job,
        session: &str,
        log_offset: u64,
    ) -> (Arc<Self>, mpsc::Receiver<Event>) {
        let about = RunStatus {
            run: job.id.clone(),
            session: session.into(),
            command: RunStatus::listed(&job.command),
            started: ambient::now(),
            detached: job.detach,
            status: None,
            pid: None,
        };
        let joined = Joined {
            run: job.id.clone(),
            session: session.into(),
            terminal: job.terminal.is_some(),
            started: true,
            log_offset,
        };
        let facts = Facts {
            slot,
            tools: job.tools.clone(),
            ports: job.ports.clone(),
            about,
            joined,
            recorded: super::job::recorded(&job.command),
            deadline: job.timeout.and_then(|timeout| SystemTime::now().checked_add(timeout)),
        };
        Self::restore(SavedRun { facts, flow: Flow::default() }, guest)
    }

    pub(super) fn restore(
        SavedRun { facts, flow }: SavedRun,
        guest: Guest,
    ) -> (Arc<Self>, mpsc::Receiver<Event>) {
        // Room for every turn that a life can take.
        let ((events, inbox), exited) = (mpsc::channel(4), flow.exited);
        let run = Self { facts, guest, events, flow: Mutex::new(flow) };
        if let Some(status) = exited {
            run.happen(Event::Exited(status));
        }
        (Arc::new(run), inbox)
    }

    pub(super) fn save(&self) -> SavedRun {
        SavedRun {
            facts: self.facts.clone(),
            flow: Flow { viewer: None, ..self.flow.lock().clone() },
        }
    }

    /// Whether it has started, and no client waits on it.
    pub(super) fn is_unattended(&self) -> bool {
        let flow = self.flow.lock();
        self.facts.about.detached && flow.started && flow.viewer.is_none()
    }

    pub(super) fn id(&self) -> &str {
        &self.facts.about.run
    }

    pub(super) fn status(&self) -> RunStatus {
        let flow = self.flow.lock();
        RunStatus {
            status: flow.ending.as_ref().map(|ending| ending.status),
            pid: flow.pid,
            ..self.facts.about.clone()
        }
    }

    /// Lets the guest start the program, now that the log has it.
    pub(super) fn start(&self) {
        self.guest.send(ToGuest::Start(self.facts.slot));
        let mut flow = self.flow.lock();
        flow.started = true;
        self.welcome(&flow);
    }

    /// Gives a client the run's unseen output, and all that follows.
    pub(super) fn attach(self: &Arc<Self>) -> Result<Viewer> {
        let mut flow = self.flow.lock();
        if flow.viewer.is_some() {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("another client is attached to run {}", self.id()),
            )
            .fix("detach that one first, with Ctrl-P Ctrl-Q"));
        }
        let (viewer, replies) = mpsc::unbounded_channel();
        flow.viewer = Some(viewer);
        if flow.started {
            self.welcome(&flow);
        }
        for (stream, bytes) in &flow.backlog {
            flow.tell(Reply::Output(*stream, bytes.clone().into()));
        }
        if let Some(pid) = flow.pid {
            flow.tell(Reply::Started(pid));
        }
        if let Some(ending) = flow.ending.clone() {
            flow.tell(Reply::Ended(ending));
            flow.viewer = None;
        }
        Ok(Viewer { run: self.clone(), replies, handed: 0, replayed: flow.backlog_bytes })
    }

    /// Takes a message from the guest. Returns whether the protocol allows it.
    pub(super) fn deliver(&self, message: FromGuest) -> bool {
        let event = match message {
            FromGuest::Output(_, stream, bytes) => return self.output(stream, bytes),
            FromGuest::Credit(_, bytes) => {
                let mut flow = self.flow.lock();
                let Some(left) = flow.input.checked_sub(bytes as usize) else { return false };
                flow.input = left;
                if bytes > 0 {
                    flow.tell(Reply::Credit(bytes));
                }
                return true;
            }
            FromGuest::Started(_, pid) => {
                let mut flow = self.flow.lock();
                flow.tell(Reply::Started(pid));
                return flow.started && flow.pid.replace(pid).is_none();
            }
            FromGuest::Prepared(_, executable) => Event::Prepared(executable),
            FromGuest::Failed(_, failure) => Event::Failed(failure),
            FromGuest::Exited(_, status) => {
                self.flow.lock().exited = Some(status);
                Event::Exited(status)
            }
            FromGuest::Ready(_) | FromGuest::Net(_) => return false,
        };
        self.happen(event)
    }

    pub(super) fn happen(&self, event: Event) -> bool {
        !matches!(self.events.try_send(event), Err(mpsc::error::TrySendError::Full(_)))
    }

    pub(super) fn steer(self: &Arc<Self>, steer: Steer) {
        let slot = self.facts.slot;
        match steer {
            Steer::Input(bytes) => {
                self.flow.lock().input += bytes.len();
                self.guest.send(ToGuest::Input(slot, bytes));
            }
            // A detached run keeps its streams for the next client.
            Steer::InputEnd | Steer::CloseOutput(_) if self.facts.about.detached => {}
            Steer::InputEnd | Steer::CloseInput => self.guest.send(ToGuest::InputEnd(slot)),
            Steer::CloseOutput(stream) => self.guest.send(ToGuest::CloseOutput(slot, stream)),
            Steer::Resize(size) => self.guest.send(ToGuest::Resize(slot, size)),
            Steer::Signal(signal)
                if [Signal::TERM, Signal::HUP].map(Signal::as_raw).contains(&signal) =>
            {
                self.end_with(signal)
            }
            Steer::Signal(signal) => self.signal(signal),
        }
    }

    /// Sends a signal, unless the run has ended.
    pub(super) fn kill(&self, signal: i32) -> Result<()> {
        match self.status().status {
            Some(status) => Err(Error::failed(format!(
                "run {} has already ended, with status {status}",
                self.id()
            ))),
            None => {
                self.signal(signal);
                Ok(())
            }
        }
    }

    pub(super) fn signal(&self, signal: i32) {
        self.guest.send(ToGuest::Signal(self.facts.slot, signal));
        // The guest forgets a run that it has not started, and says nothing.
        if !self.flow.lock().started {
            self.happen(Event::Exited(u8::try_from(signal.saturating_add(128)).unwrap_or(u8::MAX)));
        }
    }

    /// Sends a signal, and kills the run if it is still there a little later.
    pub(super) fn end_with(self: &Arc<Self>, signal: i32) {
        self.signal(signal);
        let run = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(GRACE).await;
            run.upgrade().map(|run| run.kill(Signal::KILL.as_raw()))
        });
    }

    /// Tells the client, now that the log has the run's end.
    pub(super) fn end(&self, ending: Ending) {
        let mut flow = self.flow.lock();
        if !std::mem::replace(&mut flow.started, true) {
            flow.tell(Reply::Joined(Joined { started: false, ..self.facts.joined.clone() }));
        }
        flow.tell(Reply::Ended(ending.clone()));
        (flow.viewer, flow.ending) = (None, Some(ending));
    }

    fn welcome(&self, flow: &Flow) {
        flow.tell(Reply::Joined(self.facts.joined.clone()));
        flow.tell(Reply::Credit(u32::try_from(WINDOW.saturating_sub(flow.input)).unwrap_or(0)));
    }

    fn output(&self, stream: Stream, bytes: ByteBuf) -> bool {
        let (mut flow, length) = (self.flow.lock(), bytes.len());
        flow.output += length;
        if !flow.started || !(1..=MAX_CHUNK).contains(&length) || flow.output > WINDOW {
            return false;
        }
        if self.facts.about.detached {
            flow.keep(stream, &bytes);
        }
        match &flow.viewer {
            Some(_) => flow.tell(Reply::Output(stream, bytes)),
            None => self.consume(&mut flow, length),
        }
        true
    }

    fn consume(&self, flow: &mut Flow, bytes: usize) {
        flow.consumed += bytes;
        if flow.consumed >= WINDOW / 4 {
            let credit = std::mem::take(&mut flow.consumed);
            flow.output -= credit;
            self.guest.send(ToGuest::Credit(self.facts.slot, u32::try_from(credit).unwrap_or(0)));
        }
    }
}

impl Flow {
    fn tell(&self, reply: Reply) {
        if let Some(viewer) = &self.viewer {
            let _ = viewer.send(reply);
        }
    }

    fn keep(&mut self, stream: Stream, bytes: &[u8]) {
        match self
            .backlog
            .back_mut()
            .filter(|(last, chunk)| *last == stream && chunk.len() + bytes.len() <= MAX_CHUNK)
        {
            Some((_, chunk)) => chunk.extend(bytes),
            None => self.backlog.push_back((stream, bytes.to_vec())),
        }
        self.backlog_bytes += bytes.len();
        while self.backlog_bytes > BACKLOG {
            self.backlog_bytes -=
                self.backlog.pop_front().map_or(self.backlog_bytes, |(_, chunk)| chunk.len());
        }
    }
}

impl Viewer {
    /// The next reply, once the one before has been written. There is none after the run's end.
    pub(super) async fn next(&mut self) -> Option<Reply> {
        self.credit_handed();
        let reply = self.replies.recv().await?;
        self.hand(&reply);
        Some(reply)
    }

    fn hand(&mut self, reply: &Reply) {
        if let Reply::Output(_, bytes) = reply {
            self.handed += bytes.len().saturating_sub(self.replayed);
            self.replayed = self.replayed.saturating_sub(bytes.len());
        }
    }

    fn credit_handed(&mut self) {
        self.run.consume(&mut self.run.flow.lock(), std::mem::take(&mut self.handed));
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        while let Ok(reply) = self.replies.try_recv() {
            self.hand(&reply);
        }
        self.credit_handed();
        let was_live = self.run.flow.lock().viewer.take().is_some();
        if was_live && !self.run.facts.about.detached {
            self.run.end_with(Signal::HUP.as_raw());
        }
    }
}

//! Sees one run through: nothing starts before the log has it, and the client hears of the end
//! only once the log has that too, and the run's mounts are gone.

use std::sync::Arc;
use std::time::SystemTime;

use arc_guest::protocol::{self, Failure, ToGuest};
use arc_spec::{Action, Digest, Entry, Outcome, Text, printable};
use rustix::process::Signal;
use tokio::sync::mpsc;

use super::port::Forwarder;
use super::run::{Event, Run, Viewer};
use super::sandbox::Sandbox;
use super::session::{STOPPED, Session};
use super::{Keeper, guest, job};
use crate::backend::{Tool, WORLD};
use crate::control::{Cut, Ending, Job};
use crate::{Error, Result};

/// The statuses of a run that arc could not carry out, that was killed, and that was told to end.
const BROKEN: u8 = 125;
const KILLED: u8 = 137;
const TERMINATED: u8 = 143;
/// The most that is kept of a path or a reason from the guest.
const MAX_GUEST_TEXT: usize = 4096;

pub(super) struct Supervisor {
    pub keeper: Arc<Keeper>,
    pub session: Arc<Session>,
    pub sandbox: Arc<Sandbox>,
    pub run: Arc<Run>,
    pub has_mounts: bool,
}

impl Supervisor {
    /// `ready` is how many memory kills the sandbox had seen before, or why the run cannot start.
    pub(super) fn launch(
        self,
        job: Job,
        lasting: Vec<Tool>,
        ready: Result<u64>,
        events: mpsc::Receiver<Event>,
    ) -> Result<Viewer> {
        self.sandbox.net.push();
        let viewer = self.run.attach()?;
        tokio::spawn(self.see_through(job, lasting, ready, events));
        Ok(viewer)
    }

    async fn see_through(
        self,
        job: Job,
        lasting: Vec<Tool>,
        ready: Result<u64>,
        mut events: mpsc::Receiver<Event>,
    ) {
        let mut recorded = false;
        let life = async {
            let memory_kills = ready?;
            let _ports = self.open_ports().await.into_iter().collect::<Result<Vec<_>>>()?;
            let ending = match self.begin(&job, &lasting, &mut events, &mut recorded).await? {
                None => self.wait(&mut events).await?,
                ending => ending,
            };
            Ok(ending.map(|ending| (ending, memory_kills)))
        };
        let life = life.await;
        self.finish(life, recorded).await;
    }

    /// The same for a run that has woken with its sandbox.
    pub(super) async fn carry_on(self, mut events: mpsc::Receiver<Event>) {
        // A port may be taken by now, as by the computer that this one was forked from.
        let ports = self.open_ports().await;
        let sandbox = self.sandbox.clone();
        let memory_kills = self.keeper.blocking(move |_| sandbox.memory_kills()).await;
        let ending = self.wait(&mut events).await;
        drop(ports);
        self.finish(ending.map(|ending| Some((ending?, memory_kills))), true).await;
    }

    /// `life` has no ending if the run has hibernated.
    async fn finish(&self, life: Result<Option<(Ending, u64)>>, recorded: bool) {
        let ending = match life {
            Ok(None) => return,
            Ok(Some((ending, memory_kills))) => self.explain(ending, memory_kills).await,
            Err(error) => broken(error),
        };
        let ending = self.leave(ending, recorded).await;
        self.run.end(ending);
    }

    async fn open_ports(&self) -> Vec<Result<Forwarder>> {
        let (mut open, session) = (Vec::new(), self.sandbox.session());
        for port in &self.run.facts.ports {
            open.push(Forwarder::open(&self.keeper, session, Some(self.run.id()), *port).await);
        }
        open
    }

    /// Starts the program, or else says how the run has ended.
    async fn begin(
        &self,
        job: &Job,
        lasting: &[Tool],
        events: &mut mpsc::Receiver<Event>,
        recorded: &mut bool,
    ) -> Result<Option<Ending>> {
        let prepare = ToGuest::Prepare(
            self.run.facts.slot,
            job::spawn(job, lasting, &self.sandbox.view, &self.sandbox.environment),
        );
        protocol::encode(&prepare)
            .map_err(|error| Error::input(format!("the command is too long: {error}")))?;
        self.sandbox.guest.send(prepare);
        self.keeper.granted.notify_one();

        let (command, command_hash) = self.run.facts.recorded.clone();
        let tools = lasting.iter().chain(&job.tools).map(|tool| tool.name.clone()).collect();
        let start =
            Entry { command: Some(command), command_hash, tools, ..self.entry(Action::RunStart) };
        let executable = match events.recv().await {
            Some(Event::Prepared(executable)) => executable,
            event => {
                self.keeper.monitor.record(Entry { outcome: Outcome::Failed, ..start })?;
                *recorded = true;
                return self.ending(event);
            }
        };
        let path = Text::from_bytes(&executable.path[..executable.path.len().min(MAX_GUEST_TEXT)]);
        let start = Entry { executable: Some(path), content: executable.hash.map(Digest), ..start };
        self.keeper
            .monitor
            .record(start)
            .inspect_err(|_| self.run.signal(Signal::KILL.as_raw()))?;
        *recorded = true;
        if let Ok(event) = events.try_recv() {
            return self.ending(Some(event));
        }
        self.run.start();
        if job.detach {
            self.sandbox.keep();
        }

        Ok(None)
    }

    async fn wait(&self, events: &mut mpsc::Receiver<Event>) -> Result<Option<Ending>> {
        let Some(deadline) = self.run.facts.deadline else {
            return self.ending(events.recv().await);
        };
        let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
        if let Ok(event) = tokio::time::timeout(left, events.recv()).await {
            return self.ending(event);
        }
        self.run.end_with(Signal::TERM.as_raw());
        Ok(self.ending(events.recv().await)?.map(|Ending { status, .. }| Ending {
            // A program that catches the signal has still not finished its work.
            status: if status == 0 { TERMINATED } else { status },
            cause: Some(
                Error::failed("the run took too long, and was ended").fix("raise --timeout"),
            ),
            cut: Some(Cut::Limit),
        }))
    }

    async fn explain(&self, ending: Ending, memory_kills: u64) -> Ending {
        let sandbox = self.sandbox.clone();
        if ending.status == 0
            || self.keeper.blocking(move |_| sandbox.memory_kills()).await <= memory_kills
        {
            return ending;
        }
        let cause = Error::failed("a process was killed for passing the memory limit")
            .fix(format!("raise it with `arc set {} --memory SIZE`", self.keeper.store.name()));
        Ending { cause: Some(cause), cut: ending.cut.or(Some(Cut::Limit)), ..ending }
    }

    /// Takes the run out of the sandbox, with all that was there for it, and records its end.
    async fn leave(&self, mut ending: Ending, recorded: bool) -> Ending {
        let Self { keeper, session, sandbox, run, has_mounts } = self;
        let _changing = session.lock().await;
        sandbox.remove(run);
        let is_last = sandbox.is_spent();
        let end = Entry {
            outcome: if ending.cause.is_some() { Outcome::Failed } else { Outcome::Ok },
            status: Some(ending.status),
            reason: ending.cause.as_ref().map(|error| error.cause.clone()),
            ..self.entry(Action::RunEnd)
        };
        let (left, id, has_mounts) = (sandbox.clone(), run.id().to_owned(), *has_mounts);
        let clear = move |keeper: &Keeper| {
            if is_last {
                left.destroy()
            } else {
                left.view.world.settle()
            }
            left.view.door.leave(&id);
            if recorded || has_mounts {
                keeper.monitor.report(end)?;
            }
            left.show_tools(None)
        };
        let cleared = keeper.blocking(clear).await;
        keeper.network.lend(run.id(), Vec::new());
        if has_mounts {
            keeper.enforce().await;
        }
        if let Err(error) = cleared {
            // What was there for this run alone must not outlast it.
            sandbox.close("what a run was given could not be taken back");
            let doomed = sandbox.clone();
            keeper.blocking(move |_| doomed.kill()).await;
            ending = broken(error);
        }
        if session.has_mail(keeper, sandbox) {
            session.reclaim(keeper, sandbox, run, &ending).await;
        }
        session.presence.touch();
        if is_last {
            session.stopped(keeper, sandbox);
        }
        ending
    }

    fn entry(&self, action: Action) -> Entry {
        Entry { run: Some(self.run.id().into()), ..self.sandbox.view.door.about(action) }
    }

    /// Why the source that has the run's program lately failed to give it, which an errno cannot say.
    fn source_failure(&self) -> Option<Error> {
        let program = self.run.facts.recorded.0.first()?;
        let wanted = arc_afs::Path::new(program.to_bytes().strip_prefix(WORLD.as_bytes())?)?;
        let mut failures = self.sandbox.view.world.failures().into_iter();
        let (_, reason) = failures.rfind(|(path, _)| wanted.is_within(path))?;
        let mut cause = printable(&format!("{program}: {reason}")).to_string();
        cause.truncate(cause.floor_char_boundary(MAX_GUEST_TEXT));
        Some(Error::failed(cause))
    }

    fn ending(&self, event: Option<Event>) -> Result<Option<Ending>> {
        Ok(Some(match event {
            Some(Event::Exited(status)) => {
                Ending { status, cause: None, cut: self.sandbox.closing().map(|_| Cut::Sandbox) }
            }
            Some(Event::Failed(Failure { status, mut reason })) => {
                reason.truncate(reason.floor_char_boundary(MAX_GUEST_TEXT));
                let fix = (status == 127)
                    .then(|| "check the name, or bring a host program in with --tool".into());
                let cause = self.source_failure().or(Some(Error { fix, ..Error::failed(reason) }));
                Ending { status: status.clamp(BROKEN, 127), cause, cut: None }
            }
            Some(Event::Lost(STOPPED)) => Ending {
                status: KILLED,
                cause: Some(Error::failed(STOPPED)),
                cut: Some(Cut::Sandbox),
            },
            Some(Event::Lost(cause)) => return Err(self.sandbox.failure(cause)),
            Some(Event::Hibernated) => return Ok(None),
            Some(Event::Prepared(_)) | None => return Err(Error::failed(guest::FAULT)),
        }))
    }
}

fn broken(cause: Error) -> Ending {
    Ending { status: BROKEN, cause: Some(cause), cut: Some(Cut::Sandbox) }
}

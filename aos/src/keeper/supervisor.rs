//! Sees one run through: nothing starts before the log has it, and the client hears of the end
//! only once the log has that too, and the run's mounts are gone.

use std::sync::Arc;

use arc_guest::protocol::{self, Failure, ToGuest};
use arc_spec::{Action, Digest, Entry, Outcome, Text};
use rustix::process::Signal;
use tokio::sync::mpsc;

use super::run::{Event, Run};
use super::sandbox::Sandbox;
use super::session::{STOPPED, Session};
use super::{Keeper, job};
use crate::backend::Tool;
use crate::control::{Ending, Job};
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
    pub(super) async fn see_through(
        self,
        job: Job,
        lasting: Vec<Tool>,
        ready: Result<u64>,
        mut events: mpsc::Receiver<Event>,
    ) {
        let mut recorded = false;
        let life = async {
            let memory_kills = ready?;
            let ending = self.live(&job, &lasting, &mut events, &mut recorded).await?;
            Ok(self.explain(ending, memory_kills).await)
        };
        let ending =
            life.await.unwrap_or_else(|error| Ending { status: BROKEN, cause: Some(error) });
        let ending = self.leave(ending, recorded).await;
        self.run.end(ending);
    }

    async fn live(
        &self,
        job: &Job,
        lasting: &[Tool],
        events: &mut mpsc::Receiver<Event>,
        recorded: &mut bool,
    ) -> Result<Ending> {
        let prepare = ToGuest::Prepare(
            self.run.slot,
            job::spawn(job, lasting, &self.sandbox.view, &self.sandbox.environment),
        );
        protocol::encode(&prepare)
            .map_err(|error| Error::input(format!("the command is too long: {error}")))?;
        self.sandbox.guest.send(prepare);
        self.keeper.granted.notify_one();

        let (command, command_hash) = job::recorded(&job.command);
        let tools = lasting.iter().chain(&job.tools).map(|tool| tool.name.clone()).collect();
        let start =
            Entry { command: Some(command), command_hash, tools, ..self.entry(Action::RunStart) };
        let executable = match events.recv().await {
            Some(Event::Prepared(executable)) => executable,
            event => {
                self.keeper.monitor.record(Entry { outcome: Outcome::Failed, ..start })?;
                *recorded = true;
                return ending(event);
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
            return ending(Some(event));
        }
        self.run.start();
        if job.detach {
            self.sandbox.keep();
        }

        let Some(timeout) = job.timeout else { return ending(events.recv().await) };
        if let Ok(event) = tokio::time::timeout(timeout, events.recv()).await {
            return ending(event);
        }
        self.run.end_with(Signal::TERM.as_raw());
        let Ending { status, .. } = ending(events.recv().await)?;
        // A program that catches the signal has still not finished its work.
        let status = if status == 0 { TERMINATED } else { status };
        Ok(Ending {
            status,
            cause: Some(
                Error::failed("the run took too long, and was ended").fix("raise --timeout"),
            ),
        })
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
        Ending { cause: Some(cause), ..ending }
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
            ending = Ending { status: BROKEN, cause: Some(error) };
        }
        if is_last {
            session.stopped(keeper, sandbox);
        }
        ending
    }

    fn entry(&self, action: Action) -> Entry {
        Entry {
            run: Some(self.run.id().into()),
            ..self.keeper.monitor.entry(action, self.sandbox.session())
        }
    }
}

fn ending(event: Option<Event>) -> Result<Ending> {
    match event {
        Some(Event::Exited(status)) => Ok(Ending { status, cause: None }),
        Some(Event::Failed(Failure { status, mut reason })) => {
            reason.truncate(reason.floor_char_boundary(MAX_GUEST_TEXT));
            let fix = (status == 127)
                .then(|| "check the name, or bring a host program in with --tool".into());
            Ok(Ending {
                status: status.clamp(BROKEN, 127),
                cause: Some(Error { fix, ..Error::failed(reason) }),
            })
        }
        Some(Event::Lost(STOPPED)) => {
            Ok(Ending { status: KILLED, cause: Some(Error::failed(STOPPED)) })
        }
        Some(Event::Lost(cause)) => {
            Err(Error::failed(cause).fix("run `arc doctor`, and try again"))
        }
        Some(Event::Prepared(_)) | None => {
            Err(Error::failed("the sandbox broke the guest protocol"))
        }
    }
}

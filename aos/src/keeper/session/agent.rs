//! Wakes a session, and runs its agent: the computer's command, and `on_message` for each message.

use std::sync::Arc;
use std::time::Duration;

use arc_guest::protocol::{MAX_CHUNK, Stream};

use super::{Launched, STOPPED, Session};
use crate::control::{Ending, Job, Reply, Steer, Summons};
use crate::keeper::client::Client;
use crate::keeper::desk::Desk;
use crate::keeper::run::{Run, Viewer};
use crate::keeper::sandbox::Sandbox;
use crate::keeper::{Keeper, job};
use crate::mail::{MAX_TEXT, Mailbox, Message, Record};
use crate::{Error, Result, ambient, mail, spare};

/// How much of a handler's standard error is kept, to say why it failed.
const LAST_WORDS: usize = 1024;

impl Session {
    /// Brings the sandbox up with its agent. Returns the command's run, if that had to be started.
    pub(in crate::keeper) async fn summon(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        Summons { machine, agent, keep, resumes }: Summons,
        client: &mut Client,
    ) -> Result<Option<String>> {
        let (_busy, name) = (self.presence.engage(), machine.session.clone());
        let changing = self.settled(keeper).await?;
        let before = self.sandbox();
        if !keep && agent.is_empty() && before.is_none() && !keeper.is_asleep(&name) {
            // Nobody is there to hear it.
            mail::clear_alarm(&keeper.store, &name);
            return Ok(None);
        }
        let is_dozing = self.presence.read(|signs| signs.stay.is_dozing);
        if !resumes && !is_dozing && before.as_ref().is_some_and(|sandbox| sandbox.is_paused()) {
            return Ok(None);
        }
        let was_kept = before.is_some_and(|sandbox| sandbox.is_kept());
        // Once it is used, a pool's session sleeps as one that was woken for that use.
        let is_spare = spare::recipe(&keeper.store, &name).is_some();
        let jobs = agent.command.iter().chain(&agent.on_message);
        let (tools, agent) = (jobs.flat_map(|job| job.tools.clone()).collect(), Arc::new(agent));
        let lasting = machine.tools.clone();
        let sandbox = self.up(keeper, machine, tools, client).await?;
        self.presence.change(|signs| {
            signs.stay.is_woken = is_spare || !keep && (signs.stay.is_woken || !was_kept);
            (signs.stay.agent, signs.stay.tools) = (agent.clone(), lasting);
        });
        if !agent.is_empty() {
            sandbox.view.postscript.explain_messages(agent.on_message.is_some());
        }
        self.presence.rouse();
        let desk = Desk::open(keeper, self, &name).await;
        let sounded = desk.sound_alarm(agent.on_message.is_some()).await;
        drop(desk);
        client.notify(sounded.err().into_iter().collect()).await;

        let started = self.start_command(keeper, &sandbox, agent.command.as_ref()).await?;
        let Some((run, mut viewer, notices)) = started else {
            sandbox.keep();
            drop(changing);
            // A handler that is started now loses no time, and its run says if the sandbox fails.
            if keep || agent.on_message.is_none() {
                self.until_ready(keeper, sandbox, client).await?;
            }
            return Ok(None);
        };
        drop(changing);
        client.notify(notices).await;
        while let Some(reply) = viewer.next().await {
            match reply {
                Reply::Joined(joined) if joined.started => return Ok(Some(run.id().into())),
                Reply::Ended(Ending { cause: Some(cause), .. }) => return Err(cause),
                _ => {}
            }
        }
        Err(Error::failed("the command could not start"))
    }

    /// Waits until a message is finished. If the client `would_wake` the session,
    /// also until that is down without having been told to stop.
    pub(in crate::keeper) async fn await_reply(
        &self,
        mailbox: Mailbox,
        id: u64,
        would_wake: bool,
    ) -> Result<()> {
        let mut changes = self.presence.watch();
        loop {
            let is_halted = changes.borrow_and_update().is_halted;
            let is_open = mailbox.find(id)?.is_some_and(|message| !message.state.is_final());
            if !is_open || would_wake && !is_halted && self.sandbox().is_none() {
                return Ok(());
            }
            let _ = changes.changed().await;
        }
    }

    pub(in crate::keeper) fn is_agentless(&self) -> bool {
        let (has_none, is_dozing) =
            self.presence.read(|signs| (signs.stay.agent.is_empty(), signs.stay.is_dozing));
        has_none && self.sandbox().is_some_and(|sandbox| is_dozing || !sandbox.is_paused())
    }

    /// Whether a message is unfinished, and `sandbox` is of the kind that could have it.
    pub(in crate::keeper) fn has_mail(&self, keeper: &Keeper, sandbox: &Sandbox) -> bool {
        sandbox.switchboard.session.get().is_some()
            && Mailbox::of(&keeper.store, sandbox.session()).has_waiting()
    }

    /// Takes back the message of a run that has ended without answering. The caller holds the lock.
    pub(in crate::keeper) async fn reclaim(
        &self,
        keeper: &Arc<Keeper>,
        sandbox: &Sandbox,
        run: &Run,
        ending: &Ending,
    ) {
        if self.presence.read(|signs| signs.stay.handler.as_deref() == Some(run.id())) {
            return;
        }
        let desk = Desk::open(keeper, self, sandbox.session()).await;
        if let Ok(Some(record)) = desk.left_by(run.id()) {
            // Even if this fails, the message is in no live run's hands, and is delivered again.
            let _ = give_back(&desk, record, sandbox, ending, "").await;
        }
    }

    /// Runs `job` on the next message, if there is one. Returns how long to wait before another.
    pub(super) async fn handle(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
        job: &Job,
    ) -> Result<Option<Duration>> {
        let (_chore, changing) = (keeper.chore(), self.lock().await);
        let mut desk = Desk::open(keeper, self, sandbox.session()).await;
        let Some(record) = desk.next().await?.filter(|_| self.is_awake(sandbox)) else {
            return Ok(None);
        };
        let (mut job, faults) = (Job { id: ambient::new_id()?, ..job.clone() }, record.faults);
        let Message { id, sender, text, attempts, .. } = desk.deliver(record, &job.id)?;
        drop(desk);
        let about = [("ID", id.to_string()), ("SENDER", sender), ("ATTEMPT", attempts.to_string())];
        job.env.extend(about.map(|(name, it)| (format!("ARC_MESSAGE_{name}").into(), it.into())));
        self.presence.change(|signs| signs.stay.handler = Some(job.id.clone()));
        let (run, viewer, _) = self.launch(keeper, sandbox, job).await?;
        drop(changing);

        let (ending, reply, said) = converse(&run, viewer, &text).await;
        let desk = Desk::open(keeper, self, sandbox.session()).await;
        // It may have used `arc reply`.
        let Some(record) = desk.left_by(run.id())? else { return Ok(Some(Duration::ZERO)) };
        // A program that is told to stop may well end with 0, and has still not answered.
        if ending.status == 0 && ending.cause.is_none() && sandbox.closing().is_none() {
            return desk.answer(record, Some(reply)).await.map(|()| Some(Duration::ZERO));
        }
        give_back(&desk, record, sandbox, &ending, said.trim()).await?;
        Ok(Some(pause_after(faults)))
    }

    /// Starts the command again for a message that waits. `last` is the message and its count of
    /// deliveries at the start before, which tells whether that one ever asked for it.
    pub(super) async fn revive(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
        job: &Job,
        last: &mut Option<(u64, u32)>,
    ) -> Result<Option<Duration>> {
        let (_chore, _changing) = (keeper.chore(), self.lock().await);
        if !self.is_awake(sandbox) || running(sandbox, job).is_some() {
            return Ok(None);
        }
        let mut desk = Desk::open(keeper, self, sandbox.session()).await;
        let Some(record) = desk.next().await? else { return Ok(None) };
        let (now, faults) = ((record.message.id, record.message.attempts), record.faults);
        if last.take() == Some(now) {
            desk.give_back(record, ("the agent ended without `arc recv`", ""), true).await?;
            return Ok(Some(pause_after(faults)));
        }
        drop(desk);
        *last = Some(now);
        self.start_command(keeper, sandbox, Some(job)).await.map(|_| None)
    }

    /// Starts the computer's command, unless it runs. The caller holds the lock.
    pub(super) async fn start_command(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
        job: Option<&Job>,
    ) -> Result<Option<Launched>> {
        let Some(job) = job.filter(|job| running(sandbox, job).is_none()) else { return Ok(None) };
        self.launch(keeper, sandbox, Job { id: ambient::new_id()?, ..job.clone() }).await.map(Some)
    }

    /// The caller holds the lock.
    async fn launch(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
        job: Job,
    ) -> Result<Launched> {
        let added = sandbox.add(&job, keeper.monitor.length())?;
        let lasting = self.presence.read(|signs| signs.stay.tools.clone());
        self.supervise(keeper, sandbox.clone(), (job, lasting), added, false).await
    }
}

/// The live run of the command of `job`.
pub(in crate::keeper) fn running(sandbox: &Sandbox, job: &Job) -> Option<Arc<Run>> {
    let command = job::recorded(&job.command);
    sandbox.live_runs().into_iter().find(|run| run.facts.recorded == command)
}

fn pause_after(faults: u32) -> Duration {
    Duration::from_millis(200) * (faults + 1)
}

async fn give_back(
    desk: &Desk<'_>,
    record: Record,
    sandbox: &Sandbox,
    ending: &Ending,
    said: &str,
) -> Result<()> {
    let cause = match (sandbox.closing(), &ending.cause) {
        (Some(cause), _) => cause.into(),
        (None, Some(error)) => error.cause.clone(),
        (None, None) => format!("the agent ended with status {}", ending.status),
    };
    desk.give_back(record, (&cause, said), sandbox.closing() != Some(STOPPED)).await
}

/// Gives a run its input, and returns its ending, its output and the end of its standard error.
async fn converse(run: &Arc<Run>, mut viewer: Viewer, text: &str) -> (Ending, String, String) {
    let (mut out, mut said) = (Vec::new(), Vec::new());
    let mut ending = Ending { status: 125, cause: None, cut: None };
    while let Some(reply) = viewer.next().await {
        match reply {
            Reply::Joined(joined) if joined.started => {
                // A message fits in the window.
                let chunks = text.as_bytes().chunks(MAX_CHUNK);
                chunks.for_each(|chunk| run.steer(Steer::Input(chunk.to_vec().into())));
                run.steer(Steer::InputEnd);
            }
            Reply::Output(Stream::Out, bytes) if out.len() <= MAX_TEXT => out.extend(bytes),
            Reply::Output(Stream::Err, bytes) => {
                said.extend(bytes);
                said.drain(..said.len().saturating_sub(LAST_WORDS));
            }
            Reply::Ended(last) => ending = last,
            _ => {}
        }
    }
    (ending, mail::reply_of(&out), String::from_utf8_lossy(&said).into())
}

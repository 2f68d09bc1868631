//! Running a computer on this host, which takes no owner's key.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use arc_aos::backend::Author;
use arc_aos::client::{Attached, Caller, Connection, Launcher};
use arc_aos::control::{Agent, Job, Machine, Policy, Port, Summons, Uplink};
use arc_aos::mail::{self, Letter, Message};
use arc_aos::{Error, ErrorKind, Result, ambient};

use crate::tool::Host;
use crate::{Computer, Settings, words};

/// How often a wait for a reply starts over, when its keeper has died or its wake has failed.
const RETRIES: u32 = 5;

/// What this host brings to a sandbox.
#[derive(Debug, Clone)]
pub struct Operator {
    /// Where tools and backends are looked for.
    pub host: Host,
    /// How the network is reached.
    pub uplink: Uplink,
    /// How a keeper is started.
    pub launcher: Launcher,
}

/// A caller with no person behind it, and so no git identity.
pub struct Unattended;

impl Operator {
    /// What the sandbox of one session of `computer` is made from.
    pub fn machine(&self, computer: &Computer, session: &str) -> Result<Machine> {
        computer.home().catch_up_image(computer.settings(), &self.host)?;
        let mut machine = computer.settings().machine(session, computer.home(), &self.host)?;
        if let Some(tool) = computer.e2b_tool(session) {
            machine.tools.push(tool);
            // Its own timeout says when it ends.
            machine.policy = Policy::NEVER;
        }
        Ok(Machine { uplink: self.uplink.clone(), ..machine })
    }

    /// Starts a run in a session, which joins its sandbox or starts one.
    pub fn run(
        &self,
        computer: &Computer,
        session: &str,
        job: Job,
        caller: &mut dyn Caller,
    ) -> Result<Attached> {
        let machine = self.machine(computer, session)?;
        computer.connect(self.launcher)?.run(machine, job, &[], caller)
    }

    /// Starts or resumes a session and keeps it up, as `arc start` does. Returns the run of the
    /// computer's command, if that had to be started.
    pub fn start(
        &self,
        computer: &Computer,
        session: &str,
        caller: &mut dyn Caller,
    ) -> Result<Option<String>> {
        let summons = Summons { keep: true, resumes: true, ..self.summons(computer, session)? };
        computer.connect(self.launcher)?.summon(summons, caller)
    }

    /// Wakes a session for what waits in it. Its policy puts it to sleep again. Any number of these
    /// at once start one sandbox and one agent. A stopped session with no agent stays so.
    pub fn wake(&self, computer: &Computer, session: &str, caller: &mut dyn Caller) -> Result<()> {
        let summons = self.summons(computer, session)?;
        computer.connect(self.launcher)?.summon(summons, caller).map(drop)
    }

    /// Stores a message durably. Given a caller, it also wakes the session, and a failure to do
    /// that is a notice. Unless it `resumes`, a session that a user has paused stays so.
    pub fn post(
        &self,
        computer: &Computer,
        letter: Letter,
        waker: Option<&mut dyn Caller>,
        resumes: bool,
    ) -> Result<Message> {
        words::name(&letter.session)?;
        letter.check()?;
        let wake = waker.and_then(|caller| match self.summons(computer, &letter.session) {
            Ok(summons) => Some((Summons { resumes, ..summons }, caller)),
            Err(error) => {
                caller.notice(error);
                None
            }
        });
        computer.connect(self.launcher)?.post(letter, wake)
    }

    /// A message once it is answered or failed, or as it stands after `timeout`. Given a caller, it
    /// wakes the session again whenever that goes down without having been told to.
    pub fn reply(
        &self,
        computer: &Computer,
        session: &str,
        id: u64,
        timeout: Option<Duration>,
        mut waker: Option<&mut dyn Caller>,
    ) -> Result<Message> {
        let (store, began, mut deaths) = (computer.store(), Instant::now(), 0);
        waker.take_if(|_| !computer.settings().has_agent());
        let mut has_waited = false;
        loop {
            let gone = || Error::input(format!("the session {session} has no message {id}"));
            let message = mail::find(store, &words::name(session)?, id)?.ok_or_else(gone)?;
            let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
            if message.state.is_final() || left == Some(Duration::ZERO) {
                return Ok(message);
            }
            let mut wait = || {
                if let Some(caller) = waker.as_mut().filter(|_| has_waited) {
                    self.wake(computer, session, *caller)?;
                }
                let connection = Connection::open(store, self.launcher)?;
                connection.await_reply(session, id, left, waker.is_some())
            };
            match wait() {
                Err(error) if error.kind == ErrorKind::Failed && deaths < RETRIES => deaths += 1,
                waited => waited?,
            }
            has_waited = true;
        }
    }

    /// Wakes a session, and connects to a port in it.
    pub fn dial(&self, computer: &Computer, session: &str, port: Port) -> Result<UnixStream> {
        let summons = self.summons(computer, session)?;
        computer.connect(self.launcher)?.dial(summons, port, &mut Unattended)
    }

    fn summons(&self, computer: &Computer, session: &str) -> Result<Summons> {
        let (machine, settings) = (self.machine(computer, session)?, computer.settings());
        let job = |command: &[String], detach| {
            let Some(program) = command.first() else { return Ok(None) };
            let mut job = computer.job(command.iter().map(OsString::from).collect())?;
            // Another image may have a program of that name, and lack the libraries of the host's.
            if !settings.imported && machine.outfit.image.is_none() {
                let (have, home) = (&machine.tools, computer.home());
                job.tools.extend(Settings::tool_for(program.as_ref(), have, home, &self.host)?);
            }
            // Where it starts must not depend on who woke it.
            let caller_folder =
                settings.folder.as_ref().map(|it| OsString::from_vec(it.to_bytes()));
            Ok::<_, Error>(Some(Job { caller_folder, detach, ..job }))
        };
        let (command, on_message) =
            (job(&settings.command, true)?, job(&settings.on_message, false)?);
        Ok(Summons { machine, agent: Agent { command, on_message }, keep: false, resumes: false })
    }
}

impl Computer {
    /// A run of `command`, or else of this computer's own or a shell, with this computer's variables.
    pub fn job(&self, mut command: Vec<OsString>) -> Result<Job> {
        let settings = self.settings();
        if command.is_empty() {
            command.extend(settings.command.iter().map(OsString::from));
        }
        if command.is_empty() && settings.image_digest.is_some() {
            command.extend(["sh", "-c", "exec $(command -v bash || echo sh)"].map(OsString::from));
        } else if command.is_empty() {
            command.push("bash".into());
        }
        let env = settings.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Job { id: ambient::new_id()?, command, env, ..Job::default() })
    }
}

impl Caller for Unattended {
    fn author(&mut self) -> Author {
        Author::default()
    }

    fn notice(&mut self, _: Error) {}
}

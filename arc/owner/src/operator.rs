//! Running a computer on this host, which takes no owner's key.

use std::ffi::OsString;

use arc_aos::backend::Author;
use arc_aos::client::{Attached, Caller, Connection, Launcher};
use arc_aos::control::{Job, Machine, Uplink};
use arc_aos::mail::{Letter, Message};
use arc_aos::{Error, Result, ambient};

use crate::Computer;
use crate::tool::Host;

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
        let machine = computer.settings().machine(session, computer.home(), &self.host)?;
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
        Connection::open(computer.store(), self.launcher)?.run(machine, job, &[], caller)
    }

    /// Starts or resumes a session and keeps it up, as `arc start` does. Returns the run of the
    /// computer's command, if that had to be started.
    pub fn start(
        &self,
        computer: &Computer,
        session: &str,
        caller: &mut dyn Caller,
    ) -> Result<Option<String>> {
        // SKELETON: the computer's command is not started.
        let machine = self.machine(computer, session)?;
        Connection::open(computer.store(), self.launcher)?.start(machine, caller).map(|()| None)
    }

    /// Wakes a session for what waits in it. Its policy puts it to sleep again. Any number of these
    /// at once start one sandbox and one agent.
    pub fn wake(&self, computer: &Computer, session: &str, caller: &mut dyn Caller) -> Result<()> {
        self.start(computer, session, caller).map(drop) // SKELETON
    }

    /// Stores a message durably. Given a caller, it also wakes the session.
    pub fn post(
        &self,
        _computer: &Computer,
        _letter: Letter,
        _waker: Option<&mut dyn Caller>,
    ) -> Result<Message> {
        Err(Error::failed("SKELETON"))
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

//! The requests about messages, waking and sleep.

use std::time::Duration;

use super::{Caller, Connection};
use crate::Result;
use crate::control::{Activity, Reply, Request, Summons};
use crate::mail::{Letter, Message};

impl Connection {
    /// Brings a session up with its agent. Returns the command's run, if that had to be started.
    pub fn summon(mut self, summons: Summons, caller: &mut dyn Caller) -> Result<Option<String>> {
        let reply = self.ask(&Request::Summon(Box::new(summons)), Some(caller))?;
        self.linger();
        if let Reply::Summoned(run) = reply { Ok(run) } else { Err(self.lost()) }
    }

    /// Stores a message durably, and may then wake its session. A wake that fails is a notice.
    pub fn post(
        mut self,
        letter: Letter,
        wake: Option<(Summons, &mut dyn Caller)>,
    ) -> Result<Message> {
        let (summons, caller) = wake.unzip();
        let Reply::Posted(message) =
            self.ask(&Request::Post(letter, summons.map(Box::new)), None)?
        else {
            return Err(self.lost());
        };
        if let Some(caller) = caller
            && let Err(error) = self.receive(Some(caller))
        {
            caller.notice(error);
        }
        self.linger();
        Ok(*message)
    }

    /// Returns once a message is answered or failed, or after `timeout`. If this client
    /// `would_wake` the session, also once that is down without having been told to stop.
    pub fn await_reply(
        self,
        session: &str,
        id: u64,
        timeout: Option<Duration>,
        would_wake: bool,
    ) -> Result<()> {
        self.request(&Request::Await(session.into(), id, timeout, would_wake), None)
    }

    /// Hibernates a session, or stops it where that cannot be, unless it is busier than `at_most`.
    pub fn sleep(self, session: &str, at_most: Activity) -> Result<()> {
        self.request(&Request::Sleep(session.into(), at_most), None)
    }
}

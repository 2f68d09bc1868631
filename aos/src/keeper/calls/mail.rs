//! `arc recv`, `arc reply` and `arc idle`.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use arc_guest::calls::{FromCaller, ToCaller};
use arc_guest::protocol::Stream as Output;
use arc_spec::printable;
use serde_json::json;

use super::line::{Ear, Mouth};
use crate::keeper::Keeper;
use crate::keeper::desk::Desk;
use crate::keeper::run::Run;
use crate::keeper::sandbox::Sandbox;
use crate::keeper::session::{Session, running};
use crate::mail::{self, MAX_TEXT, Mailbox, Message};
use crate::{Error, ErrorKind, Result, bell, words};

pub(super) const VERBS: [&[u8]; 3] = [b"recv", b"reply", b"idle"];

/// One call from a session's own sandbox.
pub(super) struct Call<'a> {
    pub keeper: &'a Arc<Keeper>,
    pub session: &'a Session,
    pub sandbox: &'a Arc<Sandbox>,
    /// The caller's word for which run it is in.
    pub leader: Option<u32>,
    pub ear: &'a mut Ear,
    pub mouth: &'a mut Mouth,
}

/// The outer error cuts the call, and the inner one is told to the caller.
type Outcome = io::Result<Result<()>>;

impl Call<'_> {
    pub(super) async fn answer(mut self, words: &[Vec<u8>]) -> io::Result<u8> {
        let words: Vec<_> = words.iter().map(|word| String::from_utf8_lossy(word)).collect();
        let outcome = match words.iter().map(|word| &**word).collect::<Vec<_>>()[..] {
            ["recv"] => self.recv(false).await?,
            ["recv", "--json"] => self.recv(true).await?,
            ["reply", "-"] => self.reply_with_input().await?,
            ["reply", text] | ["reply", "--", text] => self.reply(text.as_bytes()).await,
            ["idle"] => self.idle(None).await?,
            ["idle", "--wake-in", wait] => self.idle(Some(wait)).await?,
            ["idle", flag] if flag.starts_with("--wake-in=") => {
                self.idle(flag.strip_prefix("--wake-in=")).await?
            }
            _ => Err(Error::input("wrong arguments")
                .fix("arc recv [--json], arc reply (TEXT | -), or arc idle [--wake-in DURATION]")),
        };
        let (status, cause) = match outcome {
            Ok(()) => return Ok(0),
            Err(Error { kind: ErrorKind::Input, cause, fix }) => {
                let fix = fix.map_or(String::new(), |fix| format!("\n  try: {fix}"));
                (2, format!("{}{fix}", printable(&cause)))
            }
            // The cause could name the host's paths.
            Err(_) => (5, "that cannot be recorded just now; try again".into()),
        };
        self.mouth.fail(status, &cause).await
    }

    async fn recv(&mut self, as_json: bool) -> Outcome {
        let (presence, name) = (&self.session.presence, self.sandbox.session());
        let (mut changes, _waiting) = (presence.watch(), presence.receive());
        let mut is_first = true;
        let (message, run) = loop {
            changes.mark_unchanged();
            match self.take(std::mem::take(&mut is_first)).await {
                Ok(Some(taken)) => break taken,
                Ok(None) => {}
                Err(error) => return Ok(Err(error)),
            }
            tokio::select! { biased; gone = self.ear.silence() => return Err(gone), _ = changes.changed() => {} }
        };
        self.sandbox.view.door.catch_up().await;
        let Message { id, sender, time, attempts, mut text, .. } = message;
        if as_json {
            let all = json!({"id": id, "sender": sender, "time": time, "attempt": attempts, "text": text});
            text = all.to_string();
        }
        text.extend((!text.ends_with('\n')).then_some('\n'));
        let printed = async {
            self.mouth.print(Output::Out, text.as_bytes()).await?;
            self.confirm().await
        };
        let Err(gone) = printed.await else { return Ok(Ok(())) };
        // Else the next `recv` would take it for done.
        let desk = Desk::open(self.keeper, self.session, name).await;
        if let Ok(Some(record)) = desk.left_by(&run)
            && (record.message.id, record.message.attempts) == (id, attempts)
        {
            let _ = desk.give_back(record, ("`arc recv` was cut short", ""), false).await;
        }
        Err(gone)
    }

    /// The next message, and the run that has it. A call that `is_new` is done with the last one.
    async fn take(&self, is_new: bool) -> Result<Option<(Message, String)>> {
        let _changing = self.session.lock().await;
        let agent = self.session.presence.read(|signs| signs.stay.agent.clone());
        if agent.on_message.is_some() {
            return Err(Error::input("this computer's messages go to its on_message command"));
        }
        if !self.session.is_awake(self.sandbox) {
            return Ok(None);
        }
        let mut desk = Desk::open(self.keeper, self.session, self.sandbox.session()).await;
        if is_new && let Some(record) = desk.in_hand()? {
            desk.answer(record, None).await?;
        }
        let own = self.run().or_else(|| running(self.sandbox, agent.command.as_ref()?));
        let Some(run) = own.or_else(|| self.sandbox.live_runs().pop()) else {
            return Err(Error::input("the run that asked for a message has ended")
                .fix("keep it running, since a message is in the hands of a run"));
        };
        let delivered = desk.next().await?.map(|record| desk.deliver(record, run.id()));
        Ok(delivered.transpose()?.map(|message| (message, run.id().into())))
    }

    async fn reply_with_input(&mut self) -> Outcome {
        self.mouth.say(&ToCaller::Credit(u32::MAX)).await?;
        let mut reply = Vec::new();
        while reply.len() <= MAX_TEXT {
            match self.ear.hear().await? {
                FromCaller::Input(bytes) if !bytes.is_empty() => reply.extend(bytes),
                FromCaller::InputEnd => return Ok(self.reply(&reply).await),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(Err(Error::input(format!("the reply is over the limit of {MAX_TEXT} bytes"))))
    }

    async fn reply(&self, reply: &[u8]) -> Result<()> {
        let desk = Desk::open(self.keeper, self.session, self.sandbox.session()).await;
        let none = || Error::input("there is no message to answer").fix("arc recv");
        desk.answer(desk.in_hand()?.ok_or_else(none)?, Some(mail::reply_of(reply))).await
    }

    /// Returns when there is a reason to go on. Only an agent that nobody waits on is kept waiting.
    async fn idle(&mut self, wake_in: Option<&str>) -> Outcome {
        let may_wait = match self.declare_idle(wake_in).await {
            Ok(may_wait) => may_wait,
            Err(error) => return Ok(Err(error)),
        };
        let mut changes = self.session.presence.watch();
        self.confirm().await?;
        tokio::select! {
            biased;
            _ = changes.wait_for(|signs| !may_wait || !signs.stay.is_idle) => Ok(Ok(())),
            gone = self.ear.silence() => Err(gone),
        }
    }

    async fn declare_idle(&self, wake_in: Option<&str>) -> Result<bool> {
        let (name, wait) = (self.sandbox.session(), wake_in.map(words::duration).transpose()?);
        let desk = Desk::open(self.keeper, self.session, name).await;
        if let Some(wait) = wait {
            let (name, time) = (name.to_owned(), (SystemTime::now() + wait).into());
            self.keeper.blocking(move |keeper| mail::set_alarm(&keeper.store, &name, time)).await?;
            bell::ring(&self.keeper.store);
        }
        let presence = &self.session.presence;
        let (handler, has_handler) = presence
            .read(|signs| (signs.stay.handler.clone(), signs.stay.agent.on_message.is_some()));
        match desk.in_hand()? {
            Some(record) if record.holder != handler => desk.answer(record, None).await?,
            Some(_) if self.run().is_none_or(|own| handler.as_deref() == Some(own.id())) => {
                presence.touch();
                return Ok(false);
            }
            _ => {}
        }
        let has_mail = !has_handler && Mailbox::of(&self.keeper.store, name).has_waiting();
        presence.change(|signs| signs.stay.is_idle = !has_mail);
        presence.touch();
        let runs = self.run().map_or_else(|| self.sandbox.live_runs(), |own| vec![own]);
        Ok(runs.iter().any(|run| run.facts.about.detached))
    }

    fn run(&self) -> Option<Arc<Run>> {
        let leader = self.leader?;
        self.sandbox.live_runs().into_iter().find(|run| run.status().pid == Some(leader))
    }

    /// Returns once the caller has taken all that it was told.
    async fn confirm(&mut self) -> io::Result<()> {
        self.mouth.say(&ToCaller::Confirm).await?;
        match self.ear.hear().await? {
            FromCaller::Confirmed => Ok(()),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

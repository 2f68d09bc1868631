//! Every change to a session's messages, one at a time.
//!
//! The log has each change before the message's file does. So no ID is used twice, and what a crash
//! cuts in two is done again. Only the oldest message is ever in hand, which keeps them in order.

use std::sync::Arc;

use arc_spec::{Action, Digest, Entry, Outcome};
use tokio::sync::MutexGuard;

use super::Keeper;
use super::session::Session;
use crate::mail::{self, Letter, MAX_WAITING, Mailbox, Message, Progress, Record, Step};
use crate::{Error, ErrorKind, Result, ambient, bell};

/// How often the agent may fail at one message, and how often its keeper may die meanwhile.
const MAX_FAULTS: u32 = 3;
const MAX_CRASHES: u32 = 20;

/// The sole right to change one session's messages.
pub(super) struct Desk<'a> {
    keeper: &'a Arc<Keeper>,
    session: &'a Session,
    name: &'a str,
    mailbox: Mailbox,
    calm: MutexGuard<'a, Option<u64>>,
}

impl<'a> Desk<'a> {
    /// Whoever needs the session's own lock too takes that first.
    pub(super) async fn open(keeper: &'a Arc<Keeper>, session: &'a Session, name: &'a str) -> Self {
        let (mailbox, calm) = (Mailbox::of(&keeper.store, name), session.mail.lock().await);
        Self { keeper, session, name, mailbox, calm }
    }

    /// Stores a message durably, or finds the one that has its key.
    pub(super) async fn post(&self, letter: Letter) -> Result<Message> {
        letter.check()?;
        let Letter { session, sender, text, key } = letter;
        if let Some(twin) = key.as_ref().map_or(Ok(None), |key| self.mailbox.twin(&sender, key))? {
            return Ok(twin);
        }
        if self.mailbox.count_waiting()? >= MAX_WAITING {
            let name = self.keeper.store.name();
            let cause = format!("{MAX_WAITING} messages wait for the session {session} of {name}");
            return Err(Error::new(ErrorKind::Busy, cause).fix(format!(
                "try again later, and see `arc messages {name} --session {session}`"
            )));
        }
        let arrival = Entry {
            sender: Some(sender.clone()),
            content: Some(Digest::of(text.as_bytes())),
            ..self.keeper.monitor.entry(Action::MessageArrive, &session)
        };
        let message = Message {
            id: self.record_durably(arrival).await?,
            session,
            sender,
            key,
            text,
            time: ambient::now(),
            state: Progress::Queued,
            attempts: 0,
            reply: None,
            reason: None,
        };
        let mailbox = self.mailbox.clone();
        let message =
            self.keeper.blocking(move |_| mailbox.add(&message).map(|()| message)).await?;
        self.session.presence.rouse();
        bell::ring(&self.keeper.store);
        Ok(message)
    }

    /// Ends an `arc idle` whose time has come. If the agent runs only for messages, it is sent one.
    pub(super) async fn sound_alarm(&self, has_handler: bool) -> Result<()> {
        let store = &self.keeper.store;
        let due = mail::alarm(store, self.name).filter(|time| *time <= ambient::now());
        let Some(time) = due else { return Ok(()) };
        if has_handler && self.mailbox.count_waiting()? < MAX_WAITING {
            let (session, key) = (self.name.into(), Some(time.timestamp().to_string()));
            self.post(Letter { session, sender: "alarm".into(), text: String::new(), key }).await?;
        }
        if mail::clear_alarm(store, self.name) {
            self.session.presence.rouse();
            bell::ring(store);
        }
        Ok(())
    }

    /// The message that a live run has.
    pub(super) fn in_hand(&self) -> Result<Option<Record>> {
        Ok(self.mailbox.head()?.filter(|head| self.is_held(head)))
    }

    /// The message to deliver next, unless one is in hand, or a fleet's store would fail the agent.
    pub(super) async fn next(&mut self) -> Result<Option<Record>> {
        if self.keeper.monitor.calm().is_none() {
            return Ok(None);
        }
        while let Some(head) = self.mailbox.head()?.filter(|head| !self.is_held(head)) {
            let crashes = head.message.attempts.saturating_sub(head.returns);
            if crashes < MAX_CRASHES {
                *self.calm = self.keeper.monitor.calm();
                return Ok(Some(head));
            }
            self.fail(head, format!("{crashes} of its deliveries ended in a crash")).await?;
        }
        Ok(None)
    }

    pub(super) fn deliver(&self, mut record: Record, run: &str) -> Result<Message> {
        let content = Some(Digest::of(record.message.text.as_bytes()));
        let entry = self.entry(Action::MessageDeliver, &record);
        self.keeper.monitor.record(Entry { content, ..entry })?;
        self.mailbox.advance(&mut record, Step::Delivered { run: run.into() })?;
        self.session.presence.rouse();
        Ok(record.message)
    }

    pub(super) async fn answer(&self, record: Record, reply: Option<String>) -> Result<()> {
        let content = reply.as_ref().map(|reply| Digest::of(reply.as_bytes()));
        let entry = Entry { content, ..self.entry(Action::MessageReply, &record) };
        self.finish(record, entry, Step::Answered { reply }).await
    }

    /// Puts a message back, unless the agent has failed at it once too often. `said` is the
    /// agent's own account, which stays out of the log.
    pub(super) async fn give_back(
        &self,
        mut record: Record,
        (cause, said): (&str, &str),
        is_fault: bool,
    ) -> Result<()> {
        if record.holder.is_some() {
            let entry = self.entry(Action::MessageReply, &record);
            let (outcome, reason) = (Outcome::Failed, Some(cause.into()));
            self.keeper.monitor.record(Entry { outcome, reason, ..entry })?;
        }
        let calm = self.keeper.monitor.calm();
        let is_fault =
            is_fault && calm.is_some() && self.calm.is_none_or(|then| Some(then) == calm);
        let reason = if said.is_empty() { cause.into() } else { format!("{cause}: {said}") };
        if is_fault && record.faults + 1 >= MAX_FAULTS {
            return self.fail(record, reason).await;
        }
        self.mailbox.advance(&mut record, Step::Returned { reason, is_fault })?;
        self.session.presence.touch();
        Ok(())
    }

    /// The message that was last given to `run`, if it has not answered.
    pub(super) fn left_by(&self, run: &str) -> Result<Option<Record>> {
        Ok(self.mailbox.head()?.filter(|head| head.holder.as_deref() == Some(run)))
    }

    async fn fail(&self, record: Record, reason: String) -> Result<()> {
        let entry = Entry { outcome: Outcome::Failed, ..self.entry(Action::MessageFail, &record) };
        self.finish(record, entry, Step::Failed { reason }).await
    }

    async fn finish(&self, mut record: Record, entry: Entry, step: Step) -> Result<()> {
        self.record_durably(entry).await?;
        let mailbox = self.mailbox.clone();
        let advance =
            move |_: &Keeper| mailbox.advance(&mut record, step).map(|()| mailbox.prune());
        self.keeper.blocking(advance).await?;
        self.session.presence.touch();
        bell::ring(&self.keeper.store);
        Ok(())
    }

    fn is_held(&self, record: &Record) -> bool {
        let Some((holder, sandbox)) = record.holder.as_ref().zip(self.session.sandbox()) else {
            return false;
        };
        sandbox.live_runs().iter().any(|run| run.id() == holder)
    }

    fn entry(&self, action: Action, Record { message, .. }: &Record) -> Entry {
        let entry = self.keeper.monitor.entry(action, self.name);
        Entry { message: Some(message.id), sender: Some(message.sender.clone()), ..entry }
    }

    async fn record_durably(&self, entry: Entry) -> Result<u64> {
        let seq = self.keeper.monitor.append(entry)?;
        self.keeper.monitor.durable(seq).await.map(|()| seq)
    }
}

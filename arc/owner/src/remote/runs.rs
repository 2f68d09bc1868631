//! A run on a server, which its client follows as it does one here.

use std::ffi::OsString;
use std::sync::Arc;
use std::thread::Builder;

use arc_aos::client::{Attached, Relay, Steering};
use arc_aos::control::{Ending, Job, Joined};
use arc_aos::log::History;
use arc_aos::{Context, Error, Result};
use arc_guest::protocol::{Stream, TerminalSize};
use serde::Serialize;
use tokio_tungstenite::tungstenite::Message;

use super::changes::ATTEMPTS;
use super::link::{not_arc, quote};
use super::socket::{Receiver, Sender};
use super::wire::Lent;
use super::{Link, escape, route};
use crate::reports::wire::{Event, Run, Size, Steer};
use crate::{Computer, Signer, hosting};

type Sign<'a> = &'a dyn Fn(&mut Signer) -> Result<()>;

/// What a run has for itself alone.
pub struct Outfitting<'a> {
    /// The names of the server's programs that it sees.
    pub tools: Vec<String>,
    /// Signs its mounts, if it has any. It is asked again if other orders come first.
    pub mounts: Option<Sign<'a>>,
}

impl Computer {
    /// Starts a run on the server that has it. Also returns what the owner should know of its mounts.
    pub fn run_there(
        &self,
        link: &Link,
        session: &str,
        job: &Job,
        Outfitting { tools, mounts }: Outfitting<'_>,
    ) -> Result<(Attached, Vec<Error>)> {
        let path = format!("{}/sessions/{}/socket", route(self.name()), escape(session));
        let mut attempts = 1..ATTEMPTS;
        loop {
            let signed = mounts.map(|mount| {
                let state = History::open(self.store())?.state().clone();
                let mut signer = Signer::new(self.home().clone(), self.name(), state)?;
                mount(&mut signer).map(|()| signer.finish())
            });
            let (orders, notices) = signed.transpose()?.unwrap_or_default();
            let secrets = job.secrets.iter().cloned().collect();
            let lent = Lent { run: job.id.clone(), orders, secrets, tools: tools.clone() };
            let lent = (mounts.is_some() || !tools.is_empty()).then_some(lent);
            let first = text(&Run { lent, ..spell(job)? });
            let (mut sender, receiver) = link.socket(&path)?;
            sender.send(first);
            let is_stale = |error: &Error| error.cause.ends_with(&hosting::stale().cause);
            match self.join(link, sender, receiver) {
                Err(error) if is_stale(&error) && attempts.next().is_some() => self.refresh()?,
                joined => return joined.map(|attached| (attached, notices)),
            }
        }
    }

    /// Sees the detached run there whose ID starts with `run`.
    pub fn attach_there(&self, link: &Link, run: &str) -> Result<Attached> {
        let path = format!("{}/runs/{}/socket", route(self.name()), escape(run));
        let (sender, receiver) = link.socket(&path)?;
        self.join(link, sender, receiver)
    }

    fn join(&self, link: &Link, sender: Sender, mut receiver: Receiver) -> Result<Attached> {
        let (server, lost) = (link.authority(), link.lost("the run is let go"));
        let first = receiver.find(Message::is_text).ok_or_else(|| lost.clone())?;
        let joined = match serde_json::from_slice(&first.into_data()) {
            Ok(Event::Joined { run, session, terminal, started, log_offset }) => {
                Joined { run, session, terminal, started, log_offset }
            }
            Ok(Event::Failed { error }) => return Err(quote(&server, error.into())),
            _ => return Err(not_arc(&server, "what arc cannot read")),
        };
        let (relay, attached) = Relay::new(self.store(), joined)?;
        let inward = Arc::new(relay);
        let outward = inward.clone();
        Builder::new().spawn(move || steer(&outward, sender)).cannot("start", "a thread")?;
        let follow = move || inward.end(follow(&inward, receiver, &server).unwrap_or(Err(lost)));
        Builder::new().spawn(follow).cannot("start", "a thread").map(|_| attached)
    }
}

/// Passes on what the client does, until it lets go.
fn steer(relay: &Relay, mut sender: Sender) {
    while let Some(steering) = relay.listen() {
        // Whatever the client sends after the socket has closed is still taken, so it never blocks.
        sender.send(match steering {
            Steering::Input(bytes) => Message::binary(bytes),
            Steering::InputEnd => text(&Steer::InputEnd),
            Steering::Resize(new) => text(&Steer::Resize(size(new))),
            Steering::Signal(signal) => text(&Steer::Signal { signal }),
            Steering::CloseOutput(Stream::Out) => text(&Steer::CloseOutput { stream: 1 }),
            Steering::CloseOutput(Stream::Err) => text(&Steer::CloseOutput { stream: 2 }),
        });
    }
}

/// Passes on what the run does. Returns how it ended, unless the socket closed first.
fn follow(relay: &Relay, receiver: Receiver, server: &str) -> Option<Result<Ending>> {
    for message in receiver {
        match message {
            Message::Binary(frame) => {
                let (stream, bytes) = frame.split_first()?;
                relay.output(if *stream == 1 { Stream::Out } else { Stream::Err }, bytes).ok()?;
            }
            Message::Text(event) => match serde_json::from_str(&event).ok()? {
                Event::Credit { bytes } => relay.credit(bytes).ok()?,
                Event::Ended { status, error } => {
                    let cause = error.map(|error| quote(server, error.into()));
                    return Some(Ok(Ending { status, cause, cut: None }));
                }
                Event::Failed { error } => return Some(Err(quote(server, error.into()))),
                _ => {}
            },
            Message::Close(_) => break,
            _ => {}
        }
    }
    None
}

fn spell(job: &Job) -> Result<Run> {
    let word = |word: &OsString| {
        let unfit =
            || Error::input("a server takes only UTF-8 in a command, a variable or a folder");
        word.to_str().map(String::from).ok_or_else(unfit)
    };
    let env = job.env.iter().map(|(name, value)| Ok((word(name)?, word(value)?)));
    Ok(Run {
        command: job.command.iter().map(word).collect::<Result<_>>()?,
        env: env.collect::<Result<_>>()?,
        workdir: job.workdir.as_ref().map(word).transpose()?,
        timeout: job.timeout.map(|timeout| format!("{}ms", timeout.as_millis().max(1))),
        terminal: job.terminal.map(size),
        merged: Some(job.merged),
        detach: job.detach,
        ..Run::default()
    })
}

fn size(TerminalSize { rows, columns }: TerminalSize) -> Size {
    Size { rows, columns }
}

fn text(value: &impl Serialize) -> Message {
    Message::text(serde_json::to_string(value).unwrap_or_default())
}

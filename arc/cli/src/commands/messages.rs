//! `send` and `messages`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;

use arc_aos::mail::{self, Letter, MAX_TEXT, Message, Progress};
use arc_aos::{Context as _, Error, ErrorKind, Result};

use crate::args::messages::{Command, List, Send};
use crate::context::{Context, User};
use crate::{args, output};

/// How much of a text fits in a column.
const SHOWN: usize = 40;

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Send(args) => send(context, args),
        Command::Messages(args) => list(context, args),
    }
}

fn send(context: &Context, args: Send) -> Result<()> {
    let (computer, [text]) = args::named(context, args.words, "send [NAME] TEXT")?;
    let (operator, session, name) = (context.operator()?, args.session.session, computer.name());
    let letter = Letter {
        session: session.clone(),
        sender: "local".into(),
        text: read(text)?,
        key: args.key,
    };
    let mut message = operator.post(&computer, letter, Some(&mut User))?;
    if !computer.settings().has_agent() {
        let cause = format!("{name} has no agent, so the message waits for a run of `arc recv`");
        output::warn(&Error::failed(cause).fix(format!("arc set {name} --on-message CMD")));
    }
    if !args.wait && args.timeout.is_none() {
        return output::either(args.json, &message, message.id);
    }
    let id = message.id;
    let stored = |error: Error| Error {
        cause: format!("message {id} is stored, but has no reply yet: {error}"),
        ..error
    };
    message =
        operator.reply(&computer, &session, id, args.timeout, Some(&mut User)).map_err(stored)?;
    output::done(args.json, &message)?;
    let see = format!("see `arc messages {name} --session {session}`");
    match message.state {
        Progress::Answered if args.json => Ok(()),
        Progress::Answered => print(&message.reply.unwrap_or_default()),
        Progress::Failed => {
            let reason = message.reason.unwrap_or_default();
            Err(Error::failed(format!("message {id} was never answered: {reason}")).fix(see))
        }
        Progress::Queued | Progress::Delivered => {
            Err(stored(Error::new(ErrorKind::Busy, "the time is up").fix(see)))
        }
    }
}

fn list(context: &Context, args: List) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let messages = mail::list(computer.store(), &args.session.session, args.limit)?;
    if args.json {
        return output::json(&messages);
    }
    let row = |Message { id, time, sender, state, text, reply, reason, .. }| {
        let reply = reply.or(reason.map(|reason| format!("({reason})"))).unwrap_or_default();
        let [text, reply] =
            [text, reply].map(|text: String| output::abridge(text.trim_end(), SHOWN));
        [u64::to_string(&id), output::time(time), sender, Progress::name(state).into(), text, reply]
    };
    output::table(
        ["ID", "ARRIVED", "SENDER", "STATE", "TEXT", "REPLY"],
        messages.into_iter().map(row),
    )
}

fn read(text: OsString) -> Result<String> {
    let mut bytes = text.into_vec();
    if bytes == b"-" {
        bytes.clear();
        let mut input = io::stdin().take(MAX_TEXT as u64 + 4);
        input.read_to_end(&mut bytes).cannot("read", "standard input")?;
    }
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text),
        // It is refused for its length, which may be what cut a character in two.
        Err(error) if error.as_bytes().len() > MAX_TEXT => {
            Ok(String::from_utf8_lossy(error.as_bytes()).into())
        }
        Err(_) => Err(Error::input("a message is text, and this is not UTF-8")
            .fix("encode it first, as with `base64`")),
    }
}

/// A script gets the reply's own bytes, and a terminal nothing that it would act on.
fn print(reply: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        return reply.lines().try_for_each(output::line);
    }
    let end = if reply.is_empty() || reply.ends_with('\n') { "" } else { "\n" };
    output::data([reply, end].concat().as_bytes())
}

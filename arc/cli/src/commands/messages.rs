//! `send` and `messages`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;

use arc_aos::mail::{self, Letter, MAX_TEXT, Message, Progress};
use arc_aos::{Context as _, Error, ErrorKind, Result};
use arc_owner::Computer;
use arc_owner::remote::Served;
use serde_json::json;

use crate::args::messages::{Command, List, Send};
use crate::context::{Context, User};
use crate::{args, output};

/// How much of a text fits in a column.
const SHOWN: usize = 40;

/// Where a message was stored.
enum Mailbox<'a> {
    Here(Box<Computer>),
    There(Served<'a>),
}

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Send(args) => send(context, args),
        Command::Messages(args) => list(context, args),
    }
}

fn send(context: &Context, args: Send) -> Result<()> {
    let (session, usage) = (args.session.session, "send [NAME] TEXT");
    let letter = |text| {
        let (session, sender) = (session.clone(), "local".into());
        Ok::<_, Error>(Letter { session, sender, text: read(text)?, key: args.key })
    };
    let (name, mut message, mailbox) = match (context.home.link(), &args.words[..]) {
        // A key that may only send cannot read the computer.
        (Some(link), [name, text]) => {
            let name = name.to_string_lossy().into_owned();
            let (there, Letter { text, key, .. }) =
                (link.computer(&name)?.session(&session)?, letter(text.clone())?);
            let message = there.call("POST", "/messages", &json!({"text": text, "key": key}))?;
            (name, message, Mailbox::There(there))
        }
        _ => {
            let (computer, [text]) = args::named(context, args.words, usage)?;
            let name = computer.name().to_owned();
            let message =
                context.operator()?.post(&computer, letter(text)?, Some(&mut User), true)?;
            if !computer.settings().has_agent() {
                let cause =
                    format!("{name} has no agent, so the message waits for a run of `arc recv`");
                output::warn(&Error::failed(cause).fix(format!("arc set {name} --on-message CMD")));
            }
            (name, message, Mailbox::Here(computer.into()))
        }
    };
    if !args.wait && args.timeout.is_none() {
        return output::either(args.json, &message, message.id);
    }
    let id = message.id;
    let stored = |error: Error| Error {
        cause: format!("message {id} is stored, but has no reply yet: {error}"),
        ..error
    };
    let replied = match mailbox {
        Mailbox::Here(computer) => {
            context.operator()?.reply(&computer, &session, id, args.timeout, Some(&mut User))
        }
        Mailbox::There(session) => session.reply(id, args.timeout),
    };
    message = replied.map_err(stored)?;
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
    let (computer, session) = (context.computer(args.name.as_deref())?, &args.session.session);
    let messages = match context.served(Some(computer.name()))? {
        Some(there) => there.session(session)?.get(&format!("/messages?limit={}", args.limit)),
        None if !computer.has_session(session) => {
            Err(Error::input(format!("{} has no session {session}", computer.name()))
                .fix(format!("see `arc sessions {}`", computer.name())))
        }
        None => mail::list(computer.store(), session, args.limit, |_| Some(true)),
    }?;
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

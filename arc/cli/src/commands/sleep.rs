//! `pause`, `hibernate` and `port`.

use arc_aos::Result;
use arc_aos::client::Connection;
use serde_json::{Value, json};

use crate::args::runs::Start;
use crate::args::sleep::{Command, Forward};
use crate::context::Context;
use crate::keeper::launcher;
use crate::{args, output};

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Pause(args) => sleep(context, args, ["/pause", "paused"], Connection::pause),
        Command::Hibernate(args) => {
            sleep(context, args, ["/hibernate", "hibernated"], Connection::hibernate)
        }
        Command::Port(args) => port(context, args),
    }
}

fn sleep(
    context: &Context,
    args: Start,
    [route, state]: [&str; 2],
    ask: fn(Connection, &str) -> Result<()>,
) -> Result<()> {
    if let Some(computer) = context.served(args.name.as_deref())? {
        let session = computer.session(&args.session.session)?;
        return output::done(args.json, &session.call::<Value>("POST", route, &())?);
    }
    let computer = context.computer(args.name.as_deref())?;
    ask(Connection::open(computer.store(), launcher)?, &args.session.session)?;
    output::done(args.json, &json!({"name": computer.name(), "state": state}))
}

fn port(context: &Context, args: Forward) -> Result<()> {
    let (computer, [port]) = args::named(context, args.words, "port [NAME] PORT[:HOST_PORT]")?;
    let (port, name) = (args::sleep::port(&port.to_string_lossy())?, computer.name());
    let signals = super::world::interrupts()?;
    let is_up = computer.status()?.is_some_and(|up| up.sessions.contains(&args.session.session));
    let mut connection = Connection::open(computer.store(), launcher)?;
    let (host, guest) = (connection.forward(&args.session.session, port)?, port.guest);
    let once = if is_up { "" } else { ", once that is running" };
    output::say(format_args!(
        "127.0.0.1:{host} leads to port {guest} of {name}{once}; Ctrl-C closes it"
    ));
    output::done(args.json, &json!({"port": guest, "host_port": host}))?;
    super::world::stay(connection, signals)
}

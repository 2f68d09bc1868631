//! `trigger` and `pool`.

use std::ffi::OsString;

use arc_aos::{Error, Result};
use arc_owner::pool::{Pool, PoolReport};
use arc_owner::triggers::{self, ListedTrigger, NewTrigger};
use arc_owner::{Computer, words};
use serde_json::{Value, json};

use crate::args::waking::{self, Add, Command, Trigger};
use crate::args::{self, Named};
use crate::context::Context;
use crate::output;

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Trigger(Trigger::Add(args)) => add(context, args),
        Command::Trigger(Trigger::Ls(args)) => list(context, args),
        Command::Trigger(Trigger::Rm { words, json }) => remove(context, words, json),
        Command::Pool(args) => pool(context, args),
    }
}

fn add(context: &Context, args: Add) -> Result<()> {
    let Add { computer: Named { name, json }, cron, at, webhook, port, message, tz, session } =
        args;
    let (port, host_port) = port.map(|port| (port.guest, port.host)).unzip();
    let session = Some(session.session);
    let new = NewTrigger { session, message, cron, at, tz, webhook, port, host_port };
    let added: ListedTrigger = match context.served(name.as_deref())? {
        Some(there) => there.call("POST", "/triggers", &new)?,
        None => {
            let computer = context.computer(name.as_deref())?;
            let added = listed(context, &computer, &computer.add_trigger(new)?, true);
            warn_if_unserved(context, "it does nothing");
            added
        }
    };
    if json {
        return output::json(&added);
    }
    if let Some(next) = &added.next {
        output::say(format_args!("it is next due at {next}"));
    }
    output::line(&added.id)?;
    let Some((url, secret)) = added.url.zip(added.secret) else { return Ok(()) };
    output::line(format_args!("url:    {url}"))?;
    output::line(format_args!("secret: {secret}"))?;
    output::say("the secret is not shown again");
    Ok(())
}

fn list(context: &Context, args: Named) -> Result<()> {
    let all: Vec<ListedTrigger> = match context.served(args.name.as_deref())? {
        Some(there) => there.get("/triggers")?,
        None => {
            let computer = context.computer(args.name.as_deref())?;
            computer.triggers()?.iter().map(|one| listed(context, &computer, one, false)).collect()
        }
    };
    if args.json {
        return output::json(&all);
    }
    let row = |one: ListedTrigger| {
        let cron = one.cron.zip(one.tz).map(|(cron, zone)| format!("{cron} ({zone})"));
        let port = one.port.zip(one.host_port).map(|(port, host)| format!("{port}:{host}"));
        let on = cron.or(port).or(one.url).unwrap_or_default();
        let message = output::abridge(&one.message.unwrap_or_default(), 40);
        [one.id, one.kind, one.session, on, one.next.unwrap_or_default(), message]
    };
    output::table(["ID", "KIND", "SESSION", "ON", "NEXT", "MESSAGE"], all.into_iter().map(row))
}

fn remove(context: &Context, words: Vec<OsString>, json: bool) -> Result<()> {
    let (computer, [id]) = args::named(context, words, "trigger rm [NAME] ID")?;
    let (id, name) = (id.to_string_lossy(), computer.name());
    if let Some(there) = context.served(Some(name))? {
        let route = format!("/triggers/{}", words::name(&id)?);
        there.call::<Value>("DELETE", &route, &())?;
    } else if !computer.remove_trigger(&id)? {
        return Err(Error::input(format!("{name} has no trigger {id}"))
            .fix(format!("see `arc trigger ls {name}`")));
    }
    output::done(json, &json!({"removed": id}))
}

fn pool(context: &Context, args: waking::Pool) -> Result<()> {
    let name = args.computer.name.as_deref();
    let wanted = args.size.map(|size| Pool { size, snapshot: args.snapshot });
    let report = match (context.served(name)?, wanted) {
        (Some(there), Some(pool)) => there.call("PUT", "/pool", &pool)?,
        (Some(there), None) => there.get("/pool")?,
        (None, wanted) => {
            let computer = context.computer(name)?;
            if let Some(pool) = wanted {
                computer.set_pool(&pool)?;
                warn_if_unserved(context, "the pool stays as it is");
            }
            computer.pool_report()?
        }
    };
    let PoolReport { size, snapshot, ready } = &report;
    let from = snapshot.as_ref().map_or("an empty disk".into(), |tag| format!("snapshot {tag}"));
    let text = format!("{} of {size} ready, from {from}", ready.len());
    output::either(args.computer.json, &report, text)
}

fn listed(
    context: &Context,
    computer: &Computer,
    trigger: &triggers::Trigger,
    with_secret: bool,
) -> ListedTrigger {
    let server = arc_server::url(&context.home).unwrap_or_default();
    let path = arc_server::hook_path(&context.home, computer, &trigger.id);
    trigger.listed(server + &path, with_secret)
}

fn warn_if_unserved(context: &Context, meanwhile: &str) {
    if arc_server::url(&context.home).is_none() {
        let cause = format!("no server is running, and {meanwhile} until one does");
        output::warn(&Error::failed(cause).fix("start one with `arc serve`"));
    }
}

//! `snapshot`, `snapshots`, `restore`, `reset` and `fork`.

use arc_aos::client::Connection;
use arc_aos::keeper::Memory;
use arc_aos::log::Custody;
use arc_aos::{Error, ErrorKind, Result};
use arc_owner::{Computer, Settings, Snapshot, words};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::args::{self, moving};
use crate::context::{Context, User};
use crate::keeper::launcher;
use crate::output;

#[derive(Deserialize)]
struct Replaced {
    restored: Option<Snapshot>,
    before: Snapshot,
}

pub(crate) fn take(context: &Context, args: moving::Snapshot) -> Result<()> {
    let (computer, tag) = (
        context.computer(args.name.as_deref())?,
        args.tag.as_deref().map(words::name).transpose()?,
    );
    let session = &args.session.session;
    let snapshot = match context.served(Some(computer.name()))? {
        Some(there) => there.session(session)?.call("POST", "/snapshots", &json!({"tag": tag})),
        None => computer.snapshots(launcher)?.take(session, tag),
    }?;
    output::either(args.json, &snapshot, label(&snapshot))
}

pub(crate) fn list(context: &Context, args: moving::Snapshots) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let all = match context.served(Some(computer.name()))? {
        Some(there) => {
            for tag in &args.rm {
                there.call::<Value>("DELETE", &format!("/snapshots/{}", words::name(tag)?), &())?;
            }
            there.get("/snapshots")?
        }
        None => {
            if !args.rm.is_empty() {
                let mut snapshots = computer.snapshots(launcher)?;
                let doomed =
                    args.rm.iter().map(|name| snapshots.find(name)).collect::<Result<Vec<_>>>()?;
                doomed.iter().try_for_each(|snapshot| snapshots.remove(snapshot))?;
            }
            computer.list_snapshots()?
        }
    };
    if args.json {
        return output::json(&all);
    }
    let row = |one: Snapshot| {
        [
            label(&one),
            one.session,
            output::time(one.time),
            one.files.to_string(),
            words::show_size(one.bytes),
        ]
    };
    output::table(["SNAPSHOT", "SESSION", "TAKEN", "FILES", "SIZE"], all.into_iter().map(row))
}

pub(crate) fn restore(context: &Context, args: moving::Restore) -> Result<()> {
    let (computer, [tag]) = args::named(context, args.words, "restore [NAME] TAG")?;
    replace(&computer, Some(&tag.to_string_lossy()), args.change)
}

pub(crate) fn reset(context: &Context, args: moving::Reset) -> Result<()> {
    replace(&context.computer(args.name.as_deref())?, None, args.change)
}

pub(crate) fn fork(context: &Context, args: moving::Fork) -> Result<()> {
    let (name, tag) = args
        .from
        .split_once('@')
        .map_or((args.from.as_str(), None), |(name, tag)| (name, Some(tag)));
    let (computer, session) = (context.home.computer(name)?, &args.session.session);
    if context.home.find(&args.new)?.is_some() {
        return Err(Error::input(format!("there is already a computer named {}", args.new))
            .fix("pick another name"));
    }
    let (history, memory) = (computer.history(launcher)?, Memory::of(computer.store(), session));
    let stamp =
        memory.stamp().filter(|_| tag.is_none() && history.state().asleep().contains(session));
    let mut snapshots = computer.snapshots(launcher)?;
    let snapshot = match tag {
        Some(tag) => snapshots.find(tag)?,
        None if history.custody()? == Custody::Held => snapshots.take(session, None)?,
        None => snapshots.glance(session)?,
    };
    let hits = snapshots.scan(&snapshot)?;
    if !hits.is_empty() && !args.allow_secrets {
        let found =
            hits.iter().map(|(what, path)| format!("{} has {what}", path.display())).collect();
        output::first(found, 10).iter().for_each(|line| output::labelled(output::PLAIN, " ", line));
        return Err(Error::new(
            ErrorKind::NoAuthority,
            "the disk seems to hold a secret, which the fork would get",
        )
        .fix("delete it, or add --allow-secrets"));
    }
    let fork = context
        .owned()?
        .create(&args.new, &Settings { folder: None, ..computer.settings().clone() })?;
    let mut fill = || {
        snapshots.plant(&snapshot, &fork, session)?;
        let notices =
            args.with_grants.then(|| computer.share_grants(&fork, launcher)).transpose()?;
        if stamp.is_some() {
            snapshots.plant_cache(&fork, session)?;
            let own = Memory::of(fork.store(), session);
            // The memory goes only with the disk that it was saved with.
            if memory.share_with(&own).is_err() || own.stamp() != stamp {
                return Err(
                    Error::new(ErrorKind::Busy, format!("{name} woke meanwhile")).fix("try again")
                );
            }
            Connection::open(fork.store(), launcher)?
                .adopt(session, &history.state().identity().did)?;
            let machine = context.machine(&fork, &args.session)?;
            Connection::open(fork.store(), launcher)?.start(machine, &mut User)?;
        }
        Ok(notices.unwrap_or_default())
    };
    fill().map_err(|error| super::apply::undo(Some(&fork), error))?.iter().for_each(output::warn);
    super::review::staged(computer.store())
        .iter()
        .for_each(|phrase| output::say(format_args!("the fork does not get the {phrase}")));
    super::computers::announce(&fork, args.json)
}

fn replace(computer: &Computer, tag: Option<&str>, args: moving::DiskChange) -> Result<()> {
    let session = &args.session.session;
    let Replaced { restored, before } = match computer.home().link() {
        Some(link) => {
            let there = link.computer(computer.name())?.session(session)?;
            there.call("POST", "/restore", &json!({"snapshot": tag}))?
        }
        None => {
            let mut snapshots = computer.snapshots(launcher)?;
            let restored = tag.map(|tag| snapshots.find(tag)).transpose()?;
            Replaced { before: snapshots.restore(session, restored.as_ref())?, restored }
        }
    };
    output::say(format_args!(
        "`arc restore {} {}` brings back the disk as it was",
        computer.name(),
        before.seq
    ));
    output::done(args.json, &json!({"restored": restored, "before": before}))
}

fn label(snapshot: &Snapshot) -> String {
    snapshot.tag.clone().unwrap_or_else(|| snapshot.seq.to_string())
}

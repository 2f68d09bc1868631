//! `start`, `stop`, `ps` and `kill`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use arc_aos::client::Connection;
use arc_aos::control::{Job, RunStatus, Status};
use arc_aos::{Error, Result};
use serde_json::json;

use crate::args::{self, runs};
use crate::context::{Context, User};
use crate::{keeper, output, run};

pub(crate) fn start(context: &Context, args: runs::Start) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let machine = context.machine(&computer, &args.session)?;
    let job = run::job(context, &computer, Vec::new())?;
    let command = RunStatus::listed(&job.command);
    let is_it = |run: &RunStatus| {
        run.session == machine.session && run.status.is_none() && run.command == command
    };
    let (mut started, asleep) =
        (None, computer.history(keeper::launcher)?.state().asleep().to_vec());
    if asleep.contains(&machine.session) && !computer.settings().command.is_empty() {
        // Whether its command still runs shows only once it has woken.
        Connection::open(computer.store(), keeper::launcher)?.start(machine.clone(), &mut User)?;
    }
    if computer.settings().command.is_empty()
        || computer.status()?.is_some_and(|status| status.runs.iter().any(is_it))
    {
        Connection::open(computer.store(), keeper::launcher)?.start(machine, &mut User)?;
    } else {
        started = Some(job.id.clone());
        let trusted = if computer.settings().imported { &[][..] } else { &job.command };
        let tools = run::command_tool(context, trusted, &machine, &[])?.into_iter().collect();
        // Where it starts must not depend on where `arc start` was typed.
        let caller_folder =
            computer.settings().folder.as_ref().map(|folder| OsString::from_vec(folder.to_bytes()));
        let job = Job { tools, caller_folder, detach: true, ..job };
        if let Some(ending) = run::detach(run::launch(&computer, machine, job, &[])?)? {
            return Err(ending
                .cause
                .unwrap_or_else(|| Error::failed("the command could not start")));
        }
    }
    match &started {
        Some(run) if !args.json => output::line(run),
        _ => output::done(
            args.json,
            &json!({"name": computer.name(), "state": "running", "run": started}),
        ),
    }
}

pub(crate) fn stop(context: &Context, args: runs::Stop) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let asleep =
        || computer.history(keeper::launcher).map(|history| history.state().asleep().to_vec());
    // A damaged log must not keep a sandbox from being stopped.
    let connection = match Connection::existing(computer.store())? {
        None if asleep().is_ok_and(|asleep| !asleep.is_empty()) => {
            Some(Connection::open(computer.store(), keeper::launcher)?)
        }
        existing => existing,
    };
    if let Some(connection) = connection {
        connection.stop(Some(args.session.session.as_str()).filter(|_| !args.all), args.grace)?;
    }
    let (name, status) = (computer.name(), computer.status()?);
    let asleep = asleep().unwrap_or_default();
    let state = activity(status.as_ref(), &asleep);
    let left = [status.map(|status| status.sessions).unwrap_or_default(), asleep].concat();
    if !left.is_empty() {
        output::say(format_args!(
            "still up: {}; `arc stop {name} --all` stops every session",
            left.join(", ")
        ));
    }
    output::done(args.json, &json!({"name": name, "state": state}))
}

/// The state of a computer that this host holds: that of its liveliest session.
pub(super) fn activity(status: Option<&Status>, asleep: &[String]) -> &'static str {
    match status.map(|status| (status.sessions.len(), status.paused.len())) {
        Some((up, paused)) if up > paused => "running",
        Some((1.., _)) => "paused",
        _ if asleep.is_empty() => "stopped",
        _ => "hibernated",
    }
}

pub(crate) fn ps(context: &Context, args: runs::Ps) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let (mut runs, paused) = computer.status()?.map(|up| (up.runs, up.paused)).unwrap_or_default();
    let hibernated = computer.hibernated_runs(keeper::launcher)?;
    runs.extend(hibernated.clone());
    runs.retain(|run| {
        (args.all || run.status.is_none())
            && args.session.as_ref().is_none_or(|session| *session == run.session)
    });
    if args.json {
        return output::json(&runs);
    }
    let row = |run: RunStatus| {
        let live = match run.detached {
            _ if hibernated.iter().any(|asleep| asleep.run == run.run) => "hibernated",
            _ if paused.contains(&run.session) => "paused",
            true => "detached",
            false => "running",
        };
        let state = run.status.map_or(live.into(), |status| format!("exited {status}"));
        [run.run, run.session, output::time(run.started), state, output::command(&run.command)]
    };
    output::table(["RUN", "SESSION", "STARTED", "STATE", "COMMAND"], runs.into_iter().map(row))
}

pub(crate) fn kill(context: &Context, args: runs::Kill) -> Result<()> {
    let (computer, [run]) = args::named(context, args.words, "kill [NAME] RUN")?;
    run::awake(context, &computer, &run)?.kill(&run.to_string_lossy(), args.signal)
}

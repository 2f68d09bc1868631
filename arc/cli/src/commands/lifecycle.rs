//! `start`, `stop`, `ps` and `kill`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use arc_aos::client::Connection;
use arc_aos::control::{Job, RunStatus};
use arc_aos::{Error, Result};
use arc_owner::reports;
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
    let session = Some(args.session.session.as_str()).filter(|_| !args.all);
    let (name, (state, left)) =
        (computer.name(), computer.stop(session, args.grace, keeper::launcher)?);
    if !left.is_empty() {
        output::say(format_args!(
            "still up: {}; `arc stop {name} --all` stops every session",
            left.join(", ")
        ));
    }
    output::done(args.json, &json!({"name": name, "state": state}))
}

pub(crate) fn ps(context: &Context, args: runs::Ps) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let runs = reports::runs(&computer, keeper::launcher, args.session.as_deref(), args.all)?;
    if args.json {
        return output::json(&runs);
    }
    let paused = computer.status()?.map(|up| up.paused).unwrap_or_default();
    let hibernated = computer.hibernated_runs(keeper::launcher)?;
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

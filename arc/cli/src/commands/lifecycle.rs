//! `start`, `stop`, `ps` and `kill`.

use arc_aos::Result;
use arc_aos::control::RunStatus;
use arc_owner::remote::escape;
use arc_owner::reports;
use serde_json::{Value, json};

use crate::args::{self, runs};
use crate::context::{Context, User};
use crate::{keeper, output, run};

pub(crate) fn start(context: &Context, args: runs::Start) -> Result<()> {
    if let Some(computer) = context.served(args.name.as_deref())? {
        let report: Value = computer.session(&args.session.session)?.call("POST", "/start", &())?;
        return match report["run"].as_str() {
            Some(run) if !args.json => output::line(run),
            _ => output::done(args.json, &report),
        };
    }
    let computer = context.computer(args.name.as_deref())?;
    let started = context.operator()?.start(&computer, &args.session.session, &mut User)?;
    match &started {
        Some(run) if !args.json => output::line(run),
        _ => output::done(
            args.json,
            &json!({"name": computer.name(), "state": "running", "run": started}),
        ),
    }
}

pub(crate) fn stop(context: &Context, args: runs::Stop) -> Result<()> {
    if let Some(computer) = context.served(args.name.as_deref())? {
        let part = if args.all { computer } else { computer.session(&args.session.session)? };
        let stop = format!("/stop?grace={}ms", args.grace.as_millis());
        return output::done(args.json, &part.call::<Value>("POST", &stop, &())?);
    }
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
    if let Some(there) = context.served(Some(computer.name()))? {
        let signal = format!("/runs/{}/signal", escape(run.as_encoded_bytes()));
        return there.call::<Value>("POST", &signal, &json!({"signal": args.signal})).map(drop);
    }
    run::awake(context, &computer, &run)?.kill(&run.to_string_lossy(), args.signal)
}

//! `arc run` and `arc attach`.

mod console;
mod env;
mod mounts;
mod risk;
mod summary;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};

use arc_aos::backend::Tool;
use arc_aos::client::{Attached, Connection};
use arc_aos::control::{Ending, Job, Machine};
use arc_aos::{Error, Result};
use arc_owner::remote::Outfitting;
use arc_owner::{Attachment, Computer, Settings, Signer};
use arc_spec::WorldPath;
use serde_json::json;

pub(crate) use self::risk::risk;
use crate::args::{self, runs};
use crate::commands::review;
use crate::context::{Context, User};
use crate::{keeper, output};

pub(crate) fn run(context: &Context, args: runs::Run) -> Result<u8> {
    // Whatever can be wrong is found before anything is made.
    let defaults = context.run_defaults()?;
    if args.port.iter().any(|port| port.host == 0) {
        return Err(
            Error::input("a run cannot be told which port was picked").fix("use `arc port`")
        );
    }
    let link = context.home.link();
    if link.is_some() && !(args.port.is_empty() && args.review.is_empty()) {
        return Err(Error::input("--port and --review work only on a computer of this machine"));
    }
    let existing = existing(context, args.name.as_deref())?;
    let mounts = mounts::gather(context, existing.as_ref(), &args, &defaults)?;
    let secrets = mounts::secrets(context, existing.as_ref(), &mounts)?;
    let env = env::gather(&args.env_file, &args.env)?;
    let tools = defaults
        .tools
        .iter()
        .chain(args.tool.iter().filter(|_| link.is_none()))
        .map(|name| Settings::tool(name, &context.home, &context.host));
    let mut tools = tools.collect::<Result<Vec<Tool>>>()?;
    let computer = existing.map_or_else(|| make_for_folder(context), Ok)?;

    let machine = link.is_none().then(|| context.machine(&computer, &args.session)).transpose()?;
    let is_users_word = !args.command.is_empty() || !computer.settings().imported;
    let mut job = job(context, &computer, args.command)?;
    if let Some(machine) = machine.as_ref().filter(|_| is_users_word) {
        tools.extend(command_tool(context, &job.command, machine, &tools)?);
    }
    job.env.extend(env);
    let terminal = console::terminal(args.detach);
    let job = Job {
        tools,
        workdir: args.workdir,
        ports: args.port,
        timeout: args.timeout,
        detach: args.detach,
        terminal,
        merged: if args.detach { terminal.is_some() } else { console::is_merged() },
        secrets,
        ..job
    };
    let attached = match link {
        Some(link) => {
            let session = &args.session.session;
            let sign = |signer: &mut Signer| mount_all(signer, &mounts, session, &job.id);
            let own =
                Outfitting { tools: args.tool, mounts: (!mounts.is_empty()).then_some(&sign) };
            let (attached, notices) = computer.run_there(link, session, &job, own)?;
            notices.iter().for_each(output::warn);
            attached
        }
        None => {
            let machine = machine.map_or_else(|| context.machine(&computer, &args.session), Ok)?;
            launch(&computer, machine, job, &mounts)?
        }
    };
    let id = attached.joined().run.clone();
    if args.detach {
        return match detach(attached)? {
            Some(ending) => Ok(report(&ending)),
            None => output::either(args.json, &json!({"run": id}), &id).map(|()| 0),
        };
    }
    follow(&computer, attached, false)
}

pub(crate) fn attach(context: &Context, args: runs::Attach) -> Result<u8> {
    let (computer, [run]) = args::named(context, args.words, "attach [NAME] RUN")?;
    let attached = match context.home.link() {
        Some(link) => computer.attach_there(link, &run.to_string_lossy()),
        None => awake(context, &computer, &run)?.attach(&run.to_string_lossy()),
    };
    follow(&computer, attached?, true)
}

/// A run of `command`, or else of the computer's own, with the computer's variables.
pub(crate) fn job(context: &Context, computer: &Computer, command: Vec<OsString>) -> Result<Job> {
    let job = computer.job(command)?;
    let env = env::of_terminal().chain(job.env).collect();
    Ok(Job { env, caller_folder: Some(context.host.cwd.clone().into()), ..job })
}

/// The tool that brings a command's program in, if it is found only outside the image.
pub(crate) fn command_tool(
    context: &Context,
    command: &[OsString],
    machine: &Machine,
    own: &[Tool],
) -> Result<Option<Tool>> {
    // Another image may have a program of that name, and lack the libraries of the host's.
    let on_host = command.first().filter(|_| machine.outfit.image.is_none());
    let Some(program) = on_host else { return Ok(None) };
    let tool =
        Settings::tool_for(program, &[&machine.tools, own].concat(), &context.home, &context.host)?;
    if let Some(tool) = &tool {
        output::say(format_args!(
            "{} is not in the image, so this run has `--tool {}`",
            program.display(),
            tool.name
        ));
    }
    Ok(tool)
}

/// Starts a run, with mounts that are for it alone.
pub(crate) fn launch(
    computer: &Computer,
    machine: Machine,
    job: Job,
    mounts: &[(Option<WorldPath>, Attachment)],
) -> Result<Attached> {
    let mut connection = computer.connect(keeper::launcher)?;
    let mut orders = Vec::new();
    if !mounts.is_empty() {
        let mut signer = computer.signer(&mut connection)?;
        mount_all(&mut signer, mounts, &machine.session, &job.id)?;
        connection.unlock(signer.vault_keys())?;
        let notices;
        (orders, notices) = signer.finish();
        notices.iter().for_each(output::warn);
    }
    connection.run(machine, job, &orders, &mut User)
}

/// Lets go of a detached run. Returns its ending if it could not start.
pub(crate) fn detach(attached: Attached) -> Result<Option<Ending>> {
    let started = attached.joined().started;
    if started {
        attached.controls().detach();
    }
    Ok(attached.follow(|_, _| Ok(()))?.filter(|_| !started))
}

/// A connection to a computer that must have the run `id`, which is woken if it is hibernated.
pub(crate) fn awake(context: &Context, computer: &Computer, id: &OsStr) -> Result<Connection> {
    let (name, runs) = (computer.name(), computer.hibernated_runs(keeper::launcher)?);
    if let Some(run) = runs.into_iter().find(|run| run.run.starts_with(&*id.to_string_lossy())) {
        let machine = context.machine(computer, &args::Session { session: run.session })?;
        computer.connect(keeper::launcher)?.start(machine, &mut User)?;
    }
    let stopped = || {
        Error::input(format!("{name} is stopped, so it has no runs"))
            .fix(format!("see what ran with `arc log {name} --action run`"))
    };
    Connection::existing(computer.store())?.ok_or_else(stopped)
}

fn mount_all(
    signer: &mut Signer,
    mounts: &[(Option<WorldPath>, Attachment)],
    session: &str,
    run: &str,
) -> Result<()> {
    mounts.iter().try_for_each(|(path, it)| signer.mount_for_run(path.as_ref(), it, session, run))
}

/// Stays with a run, sums it up, and returns its status.
fn follow(computer: &Computer, attached: Attached, detachable: bool) -> Result<u8> {
    let joined = attached.joined().clone();
    let status = console::follow(attached, detachable)?.as_ref().map_or(0, report);
    review::warn_if_incomplete(computer.store(), &joined.run);
    if joined.started && io::stderr().is_terminal() {
        computer
            .refresh()
            .and_then(|()| summary::print(computer, &joined.session, joined.log_offset))
            .unwrap_or_else(|error| output::warn(&error));
        review::remind(computer.store());
    }
    Ok(status)
}

fn existing(context: &Context, name: Option<&str>) -> Result<Option<Computer>> {
    if let Some(name) = name {
        let is_program = || {
            std::env::split_paths(arc_aos::backend::IMAGE_PATH)
                .any(|folder| folder.join(name).is_file())
        };
        let explain = |error: Error| {
            if is_program() {
                error.fix(format!("put `--` before a command: arc run -- {name}"))
            } else {
                error
            }
        };
        return context.home.computer(name).map(Some).map_err(explain);
    }
    context.home.computer_of(&context.host.cwd)
}

fn make_for_folder(context: &Context) -> Result<Computer> {
    let (computer, is_new) = context.owned()?.create_for(&context.host.cwd)?;
    if is_new {
        output::say(format_args!("made the computer {} for this folder", computer.name()));
    }
    Ok(computer)
}

fn report(ending: &Ending) -> u8 {
    ending.cause.as_ref().map_or(ending.status, |cause| output::fail(cause, ending.status))
}

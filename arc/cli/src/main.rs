//! The `arc` command. It alone reads the environment, prints and exits.

mod args;
mod author;
mod commands;
mod context;
mod keeper;
mod output;
mod progress;
mod prompt;
mod run;
mod suite;

use std::process::ExitCode;

use arc_aos::{ErrorKind, Result};
use clap::{CommandFactory, FromArgMatches};

use crate::args::remote::Server;
use crate::args::{Cli, Command};
use crate::commands::{
    apply, backups, computers, copy, doctor, grants, history, identity, lifecycle, log, moving,
    presets, remote, requests, secrets, snapshots, verify, why, witness, world,
};

/// The status of `arc run` when arc itself failed, as in Docker.
const RUN_FAILED: u8 = 125;

fn main() -> ExitCode {
    let status = match keeper::invocation() {
        Some(store) => keeper::serve(store).map_or_else(|error| output::fail(&error, 1), |()| 0),
        None => {
            let matches = Cli::command().get_matches();
            let Cli { server, command, .. } =
                Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
            let is_run = matches!(command, Command::Run(_));
            dispatch(&server, matches.subcommand_name().unwrap_or_default(), command)
                .unwrap_or_else(|error| {
                    output::fail(&error, if is_run { RUN_FAILED } else { status_of(error.kind) })
                })
        }
    };
    ExitCode::from(status)
}

fn dispatch(server: &Server, verb: &str, command: Command) -> Result<u8> {
    let host = remote::host(server, verb, &command)?;
    let fits_a_node = remote::fits_a_node(&command);
    let context = || remote::context(server, host.as_deref(), fits_a_node);
    let done = match command {
        Command::Run(args) => return run::run(&context()?, args),
        Command::Batch(args) => return commands::batch::batch(&context()?, args),
        Command::Attach(args) => return run::attach(&context()?, args),
        Command::Create(args) => computers::create(&context()?, args),
        Command::Set(args) => computers::set(&context()?, args),
        Command::Apply(args) => apply::apply(&context()?, args),
        Command::Ls(args) => computers::list(&context()?, args),
        Command::Show(args) => computers::show(&context()?, args),
        Command::Rm(args) => computers::remove(&context()?, args),
        Command::Id(args) => identity::id(&context()?, args),
        Command::Start(args) => lifecycle::start(&context()?, args),
        Command::Stop(args) => lifecycle::stop(&context()?, args),
        Command::Sleep(command) => commands::sleep::run(&context()?, command),
        Command::Messages(command) => commands::messages::run(&context()?, command),
        Command::Backends(command) => commands::backends::run(command),
        Command::Ps(args) => lifecycle::ps(&context()?, args),
        Command::Kill(args) => lifecycle::kill(&context()?, args),
        Command::Cp(args) => copy::copy(&context()?, args),
        Command::Mount(args) => grants::mount(&context()?, args),
        Command::Unmount(args) => grants::unmount(&context()?, args),
        Command::Grant(args) => grants::grant(&context()?, args),
        Command::Grants(args) => grants::list(&context()?, args),
        Command::Revoke(args) => grants::revoke(&context()?, args),
        Command::World(args) => world::world(&context()?, args),
        Command::Mcp(args) => commands::mcp::serve(context()?, args),
        Command::Review(command) => commands::review::run(&context()?, command),
        Command::Secret(command) => secrets::secret(&context()?, command),
        Command::Volume(command) => commands::volumes::volume(&context()?, command),
        Command::Vault(command) => commands::vaults::run(&context()?, command),
        Command::Presets(args) => presets::presets(&context()?, args),
        Command::Prices => presets::prices(),
        Command::Requests(args) => requests::list(&context()?, args),
        Command::Approve(args) => requests::approve(&context()?, args),
        Command::Deny(args) => requests::deny(&context()?, args),
        Command::Effects(args) => requests::effects(&context()?, args),
        Command::Unmark(args) => requests::unmark(&context()?, args),
        Command::Why(args) => why::why(context, args),
        Command::Log(args) => log::log(&context()?, args),
        Command::Checkpoint(args) => history::checkpoint(&context()?, args),
        Command::Prove(args) => history::prove(&context()?, args),
        Command::Verify(args) => verify::verify(args),
        Command::Witness(args) => witness::witness(&context()?, args),
        Command::Snapshot(args) => snapshots::take(&context()?, args),
        Command::Snapshots(args) => snapshots::list(&context()?, args),
        Command::Restore(args) => snapshots::restore(&context()?, args),
        Command::Reset(args) => snapshots::reset(&context()?, args),
        Command::Fork(args) => snapshots::fork(&context()?, args),
        Command::Export(args) => moving::export(&context()?, args),
        Command::Import(args) => moving::import(&context()?, args),
        Command::Move(args) => remote::migrate(&context()?, server, args),
        Command::Backup(args) => backups::back_up(&context()?, args),
        Command::Backups(args) => backups::list(&context()?, args),
        Command::Bind(args) => moving::bind(&context()?, args),
        Command::Renew(args) => moving::renew(&context()?, args),
        Command::Host(args::moving::Host::Card(_)) => moving::card(&context()?),
        Command::Host(args::moving::Host::Tpm { pcr, .. }) => {
            commands::vaults::tpm(&context()?, &pcr)
        }
        Command::Serving(command) => commands::serving::run(&context()?, command),
        Command::Waking(command) => commands::waking::run(&context()?, command),
        Command::Pairing(command) => commands::pairing::run(&context()?, command),
        Command::Doctor(args) => doctor::doctor(args),
        Command::Completions { shell } => args::completions(shell),
    };
    done.map(|()| 0)
}

fn status_of(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Failed => 1,
        ErrorKind::Input => 2,
        ErrorKind::Unverified => 3,
        ErrorKind::NoAuthority => 4,
        ErrorKind::Busy => 5,
    }
}

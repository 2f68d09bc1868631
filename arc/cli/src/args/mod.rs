//! The commands and their flags. The reference in `docs/commands.md` is generated from these.

pub(crate) mod backends;
pub(crate) mod backups;
pub(crate) mod batch;
pub(crate) mod computers;
#[cfg(test)]
mod examples;
pub(crate) mod history;
pub(crate) mod identity;
pub(crate) mod messages;
pub(crate) mod moving;
pub(crate) mod outside;
pub(crate) mod pairing;
#[cfg(test)]
mod reference;
pub(crate) mod remote;
pub(crate) mod review;
pub(crate) mod runs;
pub(crate) mod serving;
pub(crate) mod sleep;
pub(crate) mod vaults;
pub(crate) mod volumes;
pub(crate) mod waking;
pub(crate) mod witness;
pub(crate) mod world;

use std::ffi::OsString;

use arc_aos::{Error, Result};
use arc_owner::{Computer, words};
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::context::Context;
use crate::output;

/// A computer for an AI agent that belongs to its owner.
#[derive(Parser)]
#[command(name = "arc", version, max_term_width = 100)]
#[command(
    after_help = "Without NAME, a command means the computer that belongs to the current folder.\n\
                        Start with: arc run --write . -- bash"
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub server: remote::Server,
    /// Taken by the commands that ask nothing too, so that a script can always give it
    #[arg(long, short, global = true, hide = true)]
    yes: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a command in a computer
    Run(runs::Run),
    /// Run many sessions from one snapshot, grade each, and give a result for each
    Batch(batch::Batch),
    /// Make a computer with a new DID
    Create(computers::Create),
    /// Change a computer's settings. Its disk and its identity stay
    Set(computers::Set),
    /// Make a computer match a manifest, after showing what will change
    Apply(computers::Apply),
    /// List the computers
    Ls(Json),
    /// Show a computer's identity, state, settings and mounts
    Show(Named),
    /// Stop a computer, and delete its disks and its history
    Rm(computers::Remove),
    /// Start a sandbox and keep it up, running the manifest's command if there is one
    Start(runs::Start),
    /// Stop a sandbox and all that runs in it
    Stop(runs::Stop),
    #[command(flatten)]
    Sleep(sleep::Command),
    #[command(flatten)]
    Messages(messages::Command),
    /// List a computer's runs
    Ps(runs::Ps),
    /// Connect to a detached run. Ctrl-P Ctrl-Q lets go again
    #[command(override_usage = "arc attach [NAME] <RUN>")]
    Attach(runs::Attach),
    /// Send a signal to a run
    #[command(override_usage = "arc kill [OPTIONS] [NAME] <RUN>")]
    Kill(runs::Kill),
    /// Copy files into or out of a computer
    Cp(runs::Copy),
    /// Attach a folder, a file or a URL at /PATH, and grant it
    #[command(override_usage = "arc mount [OPTIONS] [NAME] (</PATH> <SOURCE> | --preset <P>)")]
    Mount(world::Mount),
    /// Detach a mount, and end its grants
    #[command(override_usage = "arc unmount [OPTIONS] [NAME] </PATH>")]
    Unmount(world::Unmount),
    /// Give one more grant, on a mount or any part of it
    #[command(override_usage = "arc grant [OPTIONS] [NAME] </PATH>")]
    Grant(world::Grant),
    /// List the grants, with their terms and what each has spent
    Grants(Named),
    /// End a grant, also for files that are already open
    #[command(override_usage = "arc revoke [OPTIONS] [NAME] <GRANT>")]
    Revoke(world::Revoke),
    /// Mount a computer's world on this machine, until interrupted
    #[command(override_usage = "arc world [OPTIONS] [NAME] <DIR>")]
    World(world::World),
    /// Serve a computer over MCP on standard input and output, to an agent that lives outside
    Mcp(world::Mcp),
    #[command(flatten)]
    Review(review::Command),
    /// Store, list and delete secrets
    #[command(subcommand)]
    Secret(outside::Secret),
    /// List and delete volumes
    #[command(subcommand)]
    Volume(volumes::Volume),
    /// List vaults, and say where they may open
    #[command(subcommand)]
    Vault(vaults::Vault),
    /// List the presets, or print one
    Presets(outside::Presets),
    /// Print the built-in price table
    Prices,
    /// List what waits for you, or show one request whole
    #[command(override_usage = "arc requests [OPTIONS] [NAME] [ID]")]
    Requests(outside::Request),
    /// Approve one action, or give the grant that an agent asked for
    #[command(override_usage = "arc approve [OPTIONS] [NAME] [ID]")]
    Approve(outside::Approve),
    /// Refuse a request, or take back an approval that has not been used
    #[command(override_usage = "arc deny [OPTIONS] [NAME] [ID]")]
    Deny(outside::Request),
    /// List the requests whose outcome is unknown, and settle them
    Effects(outside::Effects),
    /// Lift the mark that reading something sensitive put on a computer
    Unmark(Named),
    /// Explain an entry, or the last change to a path
    #[command(override_usage = "arc why [OPTIONS] [NAME] (<SEQ> | </PATH>)")]
    Why(history::Why),
    /// Show what a computer did
    Log(history::Log),
    /// Print the signed head of a computer's log
    Checkpoint(Named),
    /// Write a proof of a computer's whole history, or of chosen entries
    Prove(history::Prove),
    /// Check a proof or a credential, offline and with no keys
    Verify(history::Verify),
    /// Be a witness until interrupted, or choose a computer's witnesses
    Witness(witness::Witness),
    /// Print the owner's DID, or manage their keys
    Id(identity::Id),
    /// Take a snapshot of a disk, even while it is in use
    Snapshot(moving::Snapshot),
    /// List a computer's snapshots
    Snapshots(moving::Snapshots),
    /// Stop a session, and put its disk back as a snapshot has it
    #[command(override_usage = "arc restore [OPTIONS] [NAME] <TAG>")]
    Restore(moving::Restore),
    /// Stop a session, and empty its disk
    Reset(moving::Reset),
    /// Make a new computer, with its own DID, from another's disk
    Fork(moving::Fork),
    /// Pack a computer into one encrypted file
    Export(moving::Export),
    /// Verify a bundle or a backup, and install its computer
    Import(moving::Import),
    /// Move a computer to a server, with its triggers and its queued messages
    Move(remote::Move),
    /// Send what has changed of a computer to a folder or to S3, encrypted to its owner
    Backup(backups::Backup),
    /// List the backups in a folder or in S3
    Backups(backups::Backups),
    /// Give a mount of an imported computer its end on this host
    #[command(override_usage = "arc bind [NAME] </PATH> <SOURCE>")]
    Bind(moving::Bind),
    /// Issue a grant anew that a take-over suspended
    #[command(override_usage = "arc renew [OPTIONS] [NAME] <GRANT>")]
    Renew(world::Revoke),
    #[command(flatten)]
    Serving(serving::Command),
    #[command(flatten)]
    Waking(waking::Command),
    #[command(flatten)]
    Pairing(pairing::Command),
    /// This home as a host
    #[command(subcommand)]
    Host(moving::Host),
    #[command(flatten)]
    Backends(backends::Command),
    /// Try each thing that arc needs from this machine
    Doctor(computers::Doctor),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: Shell,
    },
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Json {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Named {
    /// The computer
    pub name: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Session {
    /// The session, which has a disk and a sandbox of its own
    #[arg(long, value_name = "S", default_value = "main", value_parser = parser(words::name))]
    pub session: String,
}

/// A computer's name that may be left out, before words that may not. Clap cannot say that.
pub(crate) fn named<const N: usize>(
    context: &Context,
    mut words: Vec<OsString>,
    usage: &str,
) -> Result<(Computer, [OsString; N])> {
    let name = (words.len() == N + 1).then(|| words.remove(0).to_string_lossy().into_owned());
    let wrong = || Error::input("wrong number of arguments").fix(format!("arc {usage}"));
    let words: [OsString; N] = words.try_into().map_err(|_| wrong())?;
    let is_computer =
        |word: &OsString| word.to_str().is_some_and(|word| context.home.store(word).is_ok());
    match context.computer(name.as_deref()) {
        Err(_) if name.is_none() && words.first().is_some_and(is_computer) => Err(wrong()),
        computer => Ok((computer?, words)),
    }
}

pub(crate) fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "arc", &mut script);
    output::data(&script)
}

/// Lets clap report a bad value, with the fix.
fn parser<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        parse(text).map_err(|Error { cause, fix, .. }| {
            [cause].into_iter().chain(fix).collect::<Vec<_>>().join("; ")
        })
    }
}

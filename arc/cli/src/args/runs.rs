//! The flags of the commands about sandboxes and what runs in them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use arc_aos::{Error, Result};
use arc_owner::words;
use arc_spec::Budget;
use clap::Args;
use signal_hook::low_level::signal_name;

use super::world::Upstream;
use super::{Session, parser};

#[derive(Args)]
pub(crate) struct Run {
    /// The computer. Without it, that of the current folder, which is made at first use
    pub name: Option<String>,
    /// Mount a folder, a file, a URL or `web` for this run, to read
    #[arg(long, value_name = "SOURCE")]
    pub read: Vec<PathBuf>,
    /// Mount any source of `arc mount` for this run, to read and write
    #[arg(long, value_name = "SOURCE")]
    pub write: Vec<PathBuf>,
    /// Mount a folder for this run, and stage what is written to it, until `arc accept`
    #[arg(long, value_name = "DIR")]
    pub review: Vec<PathBuf>,
    /// Keep what matches on the computer's disk, and not in the folders that this run writes
    #[arg(long, value_name = "GLOB")]
    pub scratch: Vec<String>,
    /// Mount https://HOST with a secret, from the store or else from your environment
    #[arg(long, value_name = "KEY@HOST")]
    pub secret: Vec<String>,
    /// Mount what a known agent or package manager needs. See `arc presets`
    #[arg(long, value_name = "P")]
    pub preset: Vec<String>,
    #[command(flatten)]
    pub upstream: Upstream,
    /// Store what is read and sent on this run's mounts, for `arc why --payloads`
    #[arg(long)]
    pub keep: bool,
    /// Hide what matches in this run's folders, in gitignore syntax
    #[arg(long, value_name = "GLOB")]
    pub hide: Vec<String>,
    /// Limit each of this run's mounts that it fits, as in write=10MB, calls=100 or usd=5
    #[arg(long, value_name = "KIND=N[/PERIOD]", value_parser = parser(words::budget))]
    pub budget: Vec<Budget>,
    /// Show a host program, a toolchain (rust, node, python) or a folder, read-only
    #[arg(long, value_name = "T")]
    pub tool: Vec<String>,
    /// Set a variable. A bare K takes the caller's value
    #[arg(long, short, value_name = "K=V")]
    pub env: Vec<OsString>,
    /// Set variables from a file, one K=V a line
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
    /// Start here, and not in the current folder's mount or /home/agent
    #[arg(long, short, value_name = "DIR")]
    pub workdir: Option<OsString>,
    /// End the run after this long, such as 90s
    #[arg(long, value_name = "D", value_parser = parser(words::duration))]
    pub timeout: Option<Duration>,
    /// Forward a port of this machine's loopback into the sandbox, for this run
    #[arg(long, short, value_name = "PORT[:HOST_PORT]", value_parser = parser(super::sleep::port))]
    pub port: Vec<arc_aos::control::Port>,
    /// Print the run's ID and return. The sandbox stays up
    #[arg(long, short)]
    pub detach: bool,
    /// With --detach, print JSON
    #[arg(long, requires = "detach")]
    pub json: bool,
    #[command(flatten)]
    pub session: Session,
    /// The program and its arguments. Without them, the manifest's command, or else bash
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Start {
    /// The computer
    pub name: Option<String>,
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Stop {
    /// The computer
    pub name: Option<String>,
    #[command(flatten)]
    pub session: Session,
    /// Stop every session
    #[arg(long, short, conflicts_with = "session")]
    pub all: bool,
    /// How long runs have between SIGTERM and SIGKILL
    #[arg(long, value_name = "D", default_value = "5s", value_parser = parser(words::duration))]
    pub grace: Duration,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Ps {
    /// The computer
    pub name: Option<String>,
    /// Only this session's
    #[arg(long, value_name = "S")]
    pub session: Option<String>,
    /// Also the latest detached runs that have ended
    #[arg(long, short)]
    pub all: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Attach {
    /// The computer, and the run's ID or the start of it
    #[arg(value_name = "NAME RUN", required = true)]
    pub words: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Kill {
    /// The computer, and the run's ID or the start of it
    #[arg(value_name = "NAME RUN", required = true)]
    pub words: Vec<OsString>,
    /// The signal's name or number
    #[arg(long, short, default_value = "KILL", value_parser = parser(signal))]
    pub signal: i32,
}

#[derive(Args)]
pub(crate) struct Copy {
    /// A host path, or NAME:PATH in a computer. A relative PATH starts from /home/agent
    pub source: OsString,
    /// The same, on the other side. Into an existing folder, the source keeps its name
    pub destination: OsString,
    #[command(flatten)]
    pub session: Session,
}

fn signal(text: &str) -> Result<i32> {
    let name = format!("SIG{}", text.to_uppercase().trim_start_matches("SIG"));
    let found =
        (1..=31).find(|number| text.parse() == Ok(*number) || signal_name(*number) == Some(&name));
    found.ok_or_else(|| {
        Error::input(format!("{text:?} is not a signal"))
            .fix("use a name such as TERM, or a number")
    })
}

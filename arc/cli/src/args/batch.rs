//! The flags of `batch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use arc_owner::words;
use clap::{ArgGroup, Args, value_parser};

use super::parser;

/// The most tasks in one batch.
pub(crate) const MAX_TASKS: u32 = 100_000;

#[derive(Args)]
#[command(group(ArgGroup::new("work").required(true).args(["count", "tasks"])))]
pub(crate) struct Batch {
    /// The computer
    pub name: Option<String>,
    /// Run this many sessions, with no input
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_TASKS)))]
    pub count: Option<u32>,
    /// Run one session for each line of this file, with that line as its input
    #[arg(long, value_name = "FILE")]
    pub tasks: Option<PathBuf>,
    /// The snapshot that each starts from. Without it, one of the session main is taken
    #[arg(long, value_name = "TAG")]
    pub from: Option<String>,
    /// How many run at once. Without it, as many as this machine has processors
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    pub jobs: Option<u32>,
    /// End each agent, and each grader, after this long
    #[arg(long, value_name = "D", default_value = "1h", value_parser = parser(words::duration))]
    pub timeout: Duration,
    /// Judge each finished disk with this shell command: 0 passes, and 1 fails
    #[arg(long, value_name = "SCRIPT")]
    pub grade: Option<OsString>,
    /// Judge in this computer, with its grants and its image, and without --grade its command
    #[arg(long, value_name = "NAME")]
    pub grader: Option<String>,
    /// Write results.jsonl, and all that each task printed, in this new folder
    #[arg(long, short, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Keep each agent's session
    #[arg(long)]
    pub keep: bool,
    /// Print each result as a line of JSON
    #[arg(long)]
    pub json: bool,
    /// The agent and its arguments. Without them, the manifest's command
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

//! The flags of the commands about what an agent changed in host folders.

use std::ffi::OsString;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the changes that --review has staged, as a patch
    #[command(override_usage = "arc diff [OPTIONS] [NAME] [/PATH]...")]
    Diff(Paths),
    /// Make staged changes in the host's folder, but for those that you have changed too
    #[command(override_usage = "arc accept [OPTIONS] [NAME] [/PATH]...")]
    Accept(Paths),
    /// Drop staged changes
    #[command(override_usage = "arc discard [OPTIONS] [NAME] [/PATH]...")]
    Discard(Paths),
    /// Put back what a run changed in host folders, but for what you have changed since
    #[command(override_usage = "arc undo [OPTIONS] [NAME] [RUN]")]
    Undo(Undo),
}

#[derive(Args)]
pub(crate) struct Paths {
    /// The computer, and paths in its world, such as /repo/src. Without a path, every change
    #[arg(value_name = "NAME /PATH")]
    pub words: Vec<OsString>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Undo {
    /// The computer, and the run's ID or the start of it. Without it, the last that changed something
    #[arg(value_name = "NAME RUN", num_args = 0..=2)]
    pub words: Vec<String>,
    /// List the runs that can be undone, and change nothing
    #[arg(long)]
    pub list: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

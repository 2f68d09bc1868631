//! The commands about volumes.

use clap::{Args, Subcommand};

use super::Json;

#[derive(Subcommand)]
pub(crate) enum Volume {
    /// List the volumes, with their sizes and the computers that have them
    Ls(Json),
    /// Delete a volume that no computer has mounted
    Rm(Remove),
}

#[derive(Args)]
pub(crate) struct Remove {
    /// The volume's name
    pub volume: String,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

//! The flags of the commands about sleep, ports and the state contract.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Command {}

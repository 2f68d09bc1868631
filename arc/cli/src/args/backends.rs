//! The flags of the commands about backends and images.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Command {}

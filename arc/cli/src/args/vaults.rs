//! The commands about vaults.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Named;

#[derive(Subcommand)]
pub(crate) enum Vault {
    /// List a computer's vaults
    Ls(Named),
    /// Say which hosts may be given a vault's key, in place of any before
    Trust {
        #[command(flatten)]
        vault: OneVault,
        /// What `arc host tpm` printed on each of them
        #[arg(value_name = "FILE", required_unless_present = "none")]
        files: Vec<PathBuf>,
        /// Name no host
        #[arg(long, conflicts_with = "files")]
        none: bool,
    },
    /// Check the host's evidence, and only then give its keeper a vault's key
    Open {
        #[command(flatten)]
        vault: OneVault,
        /// Open a vault that names no host, on a server that proves nothing
        #[arg(long)]
        unattested: bool,
    },
    /// Take a vault out of every world, and have the keeper forget its key
    Close(OneVault),
    /// Print the age identity that opens a vault's files
    Key(OneVault),
}

#[derive(Args)]
pub(crate) struct OneVault {
    /// The computer
    pub name: String,
    /// The vault
    pub vault: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

//! The flags of the commands about snapshots and bundles.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Session;

#[derive(Args)]
pub(crate) struct Snapshot {
    /// The computer
    pub name: Option<String>,
    /// A name for the snapshot, which then is kept until it is removed
    pub tag: Option<String>,
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Snapshots {
    /// The computer
    pub name: Option<String>,
    /// First remove this one, and free its space
    #[arg(long, value_name = "TAG")]
    pub rm: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Restore {
    /// The computer, and the snapshot's tag or number
    #[arg(value_name = "NAME TAG", required = true)]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub change: DiskChange,
}

#[derive(Args)]
pub(crate) struct Reset {
    /// The computer
    pub name: Option<String>,
    #[command(flatten)]
    pub change: DiskChange,
}

#[derive(Args)]
pub(crate) struct DiskChange {
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Fork {
    /// The computer, as it is now or at a snapshot
    #[arg(value_name = "NAME[@TAG]")]
    pub from: String,
    /// The new computer's name
    pub new: String,
    /// Give it the same mounts, grants, secrets and notes, with its budgets full
    #[arg(long)]
    pub with_grants: bool,
    /// Go ahead although the disk seems to hold a secret
    #[arg(long)]
    pub allow_secrets: bool,
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Export {
    /// The computer
    pub name: Option<String>,
    /// Where to write the bundle, or - for standard output
    #[arg(long, short, value_name = "FILE", required_unless_present = "dry_run")]
    pub output: Option<PathBuf>,
    /// Stop the computer, and end this host's lease
    #[arg(long = "move")]
    pub moving: bool,
    /// Move it, and lease it to the host whose card this is
    #[arg(long, value_name = "CARD", conflicts_with_all = ["passphrase", "with_owner"])]
    pub to: Option<PathBuf>,
    /// Encrypt to a passphrase, from ARC_PASSPHRASE or the terminal
    #[arg(long)]
    pub passphrase: bool,
    /// Also pack the owner's everyday key
    #[arg(long, requires = "passphrase")]
    pub with_owner: bool,
    /// Also pack what its grants show of the mounted folders, files and volumes
    #[arg(long)]
    pub with_mounts: bool,
    /// Also pack its image
    #[arg(long)]
    pub with_image: bool,
    /// Only say what would go and what would stay
    #[arg(long)]
    pub dry_run: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Import {
    /// A bundle, - for standard input, or a folder or s3://BUCKET/PREFIX with backups
    pub file: PathBuf,
    /// Take the backup with this ID, or the latest of the computer with this name or DID
    #[arg(long, value_name = "ID")]
    pub backup: Option<String>,
    /// Install it under this name
    #[arg(long, value_name = "N")]
    pub name: Option<String>,
    /// Give a mount its end on this host
    #[arg(long, value_name = "/PATH=SOURCE")]
    pub bind: Vec<OsString>,
    /// As its owner, take the lease from a host that has not given it up
    #[arg(long)]
    pub take_over: bool,
    /// Install only a copy, to read or fork, even of a history that is not the latest
    #[arg(long, conflicts_with = "take_over")]
    pub as_copy: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Bind {
    /// The computer, the mount's path, and a folder or a file here, or the mount's own URL
    #[arg(value_name = "NAME /PATH SOURCE", required = true)]
    pub words: Vec<OsString>,
}

#[derive(Subcommand)]
pub(crate) enum Host {
    /// Print this host's public keys, for an owner to lease to
    Card(super::Json),
    /// Print this machine's TPM and what it has measured, for `arc vault trust`
    Tpm {
        /// The registers that are to count
        #[arg(long, value_name = "N", value_delimiter = ',', default_value = "0,2,4,7,8,9,11,12")]
        #[arg(value_parser = clap::value_parser!(u8).range(..24))]
        pcr: Vec<u8>,
        #[command(flatten)]
        json: super::Json,
    },
}

//! The flags of the commands about backups.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub(crate) struct Backup {
    /// The computer
    pub name: Option<String>,
    /// A folder, or s3://BUCKET/PREFIX with keys and endpoint from the AWS_* variables
    #[arg(long, value_name = "URL")]
    pub to: PathBuf,
    /// Then drop all but the last N that this host made of it there
    #[arg(long, value_name = "N")]
    pub keep: Option<NonZero<usize>>,
    /// Also back up what its grants show of the mounted folders, files and volumes
    #[arg(long)]
    pub with_mounts: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Backups {
    /// A folder, or s3://BUCKET/PREFIX
    pub url: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

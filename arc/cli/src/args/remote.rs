//! The flags that name a server.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub(crate) struct Server {
    /// Act on the computers of the `arc serve` at this URL, or at $ARC_HOST, with the key in
    /// $ARC_TOKEN. Orders are still signed here
    #[arg(long, value_name = "URL")]
    pub host: Option<String>,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Args)]
pub(crate) struct Trust {
    /// Also believe the certificates in this PEM file, or in $ARC_HOST_CA, for a server
    #[arg(long, value_name = "FILE")]
    pub host_ca: Option<PathBuf>,
    /// Send the key over plain HTTP even beyond this machine, as inside a VPN
    #[arg(long)]
    pub allow_http: bool,
}

#[derive(Args)]
pub(crate) struct Move {
    /// The computer
    pub name: Option<String>,
    /// The `arc serve` that gets it. Its key is in $ARC_TO_TOKEN, or without --host in $ARC_TOKEN
    #[arg(long, value_name = "URL")]
    pub to: String,
    /// Its name there, if not the same
    #[arg(long = "name", id = "new_name", value_name = "N")]
    pub new_name: Option<String>,
    /// Also take what its grants show of the mounted folders, files and volumes
    #[arg(long)]
    pub with_mounts: bool,
    /// Give a mount its end on that server
    #[arg(long, value_name = "/PATH=SOURCE")]
    pub bind: Vec<OsString>,
    #[command(flatten)]
    pub trust: Trust,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

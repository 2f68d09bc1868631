//! The flags of the commands about sleep and ports.

use std::ffi::OsString;

use arc_aos::control::Port;
use arc_aos::{Error, Result};
use clap::{Args, Subcommand};

use super::Session;
use super::runs::Start;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Hold a sandbox's programs still, in memory
    Pause(Start),
    /// Write a virtual machine's memory to disk, and leave no process
    Hibernate(Start),
    /// Forward a port of this machine's loopback into a sandbox, until interrupted
    #[command(override_usage = "arc port [OPTIONS] [NAME] <PORT[:HOST_PORT]>")]
    Port(Forward),
}

#[derive(Args)]
pub(crate) struct Forward {
    /// The computer, and the sandbox's port with this machine's: the same one, or with 0 any
    #[arg(value_name = "NAME PORT[:HOST_PORT]", required = true)]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub(crate) fn port(text: &str) -> Result<Port> {
    let (guest, host) = text.split_once(':').unwrap_or((text, text));
    let both = guest.parse().ok().filter(|guest| *guest > 0).zip(host.parse().ok());
    both.map(|(guest, host)| Port { guest, host }).ok_or_else(|| {
        Error::input(format!("{text:?} is not a port")).fix("write it like 3000, or 3000:8080")
    })
}

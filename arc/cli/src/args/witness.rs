//! The flags of `witness`.

use std::ffi::OsString;
use std::net::SocketAddr;

use arc_spec::Did;
use arc_spec::checkpoint::LogKey;
use clap::{Args, Subcommand};

use super::{Json, Named};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Witness {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7380")]
    pub listen: SocketAddr,
    /// Witness this owner's computers, besides those of this home's owner
    #[arg(long, value_name = "DID")]
    pub owner: Vec<Did>,
    /// Witness the log with this verifier key, which need not be arc's
    #[arg(long, value_name = "KEY")]
    pub log: Vec<LogKey>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the key that this home's witness cosigns with
    Key(Json),
    /// Send a computer's checkpoints to a witness, from now on
    #[command(override_usage = "arc witness add [OPTIONS] [NAME] <URL> <KEY>")]
    Add {
        /// The computer, and the witness's URL and verifier key
        #[arg(value_name = "NAME URL KEY", required = true)]
        words: Vec<OsString>,
        #[command(flatten)]
        json: Json,
    },
    /// Send the latest checkpoint to each of a computer's witnesses, and list their answers
    Ls(Named),
    /// Stop sending to a witness
    #[command(override_usage = "arc witness rm [NAME] <URL>")]
    Rm {
        /// The computer, and the witness's URL
        #[arg(value_name = "NAME URL", required = true)]
        words: Vec<OsString>,
    },
}

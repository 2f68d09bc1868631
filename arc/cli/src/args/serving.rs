//! The flags of the commands about the server and its keys.

use std::net::SocketAddr;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Serve the HTTP API and the console, and fire timers and webhooks, until interrupted
    Serve(Serve),
    /// Make, list and revoke API keys
    #[command(subcommand)]
    Token(Token),
}

#[derive(Args)]
pub(crate) struct Serve {
    /// The address to listen on. With port 0, one is picked
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: SocketAddr,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Print a new API key
    Create {
        /// Whose computers it reaches, if not this home's owner's
        #[arg(long, value_name = "DID")]
        owner: Option<arc_spec::Did>,
    },
}

//! The flags of the commands about browsers.

use arc_spec::Did;
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a link that signs a browser in to the console, and lets it approve and revoke
    Pair(Pair),
    /// End a browser's pairings, and revoke the API key that its link gave it
    Unpair(Unpair),
}

#[derive(Args)]
pub(crate) struct Pair {
    /// The computers, if not all
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Pair the browser whose own key the console shows as this, and print no link
    #[arg(long, value_name = "KEY", conflicts_with_all = ["url", "no_run"])]
    pub browser: Option<Did>,
    /// Where the browser finds the server, if not where that listens
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
    /// Give the browser no terminal, and no way to start or stop a session
    #[arg(long)]
    pub no_run: bool,
    /// List the browsers that are paired
    #[arg(long, conflicts_with_all = ["browser", "url", "no_run"])]
    pub list: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Unpair {
    /// The browser's own key, or at least its last 8 characters
    #[arg(value_name = "KEY")]
    pub browser: String,
    /// The computers, if not all. With any, the API key stays
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

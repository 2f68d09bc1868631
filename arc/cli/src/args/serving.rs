//! The flags of the commands about the server and its keys.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use arc_owner::words;
use arc_server::tokens::Scope;
use clap::{Args, Subcommand};

use super::{Json, parser};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Serve the HTTP API and the console, and fire timers and webhooks, until interrupted
    Serve(Box<Serve>),
    /// Make, list and revoke API keys
    #[command(subcommand)]
    Token(Token),
    /// List a computer's sessions, or remove some
    Sessions(Sessions),
}

#[derive(Args)]
pub(crate) struct Serve {
    /// The address to listen on. With port 0, one is picked
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: SocketAddr,
    /// Serve HTTPS, with the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Say that a proxy at this URL ends TLS, and so allow plain HTTP on any address
    #[arg(long, value_name = "URL", conflicts_with = "tls_cert")]
    pub behind_proxy: Option<String>,
    /// How many requests each key may make in a second, with five seconds' worth at once
    #[arg(long, value_name = "N", default_value = "200", value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: u32,
    #[command(flatten)]
    pub waking: super::waking::Waking,
    #[command(flatten)]
    pub fleet: Fleet,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Fleet {
    /// Be a node of the fleet whose computers are in this s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
    /// Take the fleet's keys from this copy of the folder `host` of its first node's home
    #[arg(long, value_name = "DIR", requires = "store")]
    pub host_keys: Option<PathBuf>,
    /// Where other nodes reach this one, if not on a free port at the address of --listen
    #[arg(long, value_name = "ADDR", requires = "store")]
    pub peer: Option<SocketAddr>,
    /// How long to keep a computer that has gone to sleep, before any node may take it
    #[arg(long, value_name = "D", default_value = "30s", requires = "store")]
    #[arg(value_parser = parser(words::duration))]
    pub linger: Duration,
    /// Start no sandbox, and leave each computer that must wake to another node
    #[arg(long, requires = "store")]
    pub front: bool,
    /// Run this one computer, and end when it has gone to sleep, as a pod does
    #[arg(long, value_name = "HOME/NAME", requires = "store", conflicts_with = "front")]
    pub only: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Print a new API key
    Create(NewToken),
    /// List the keys, by their IDs
    Ls(Json),
    /// Revoke a key, and end what it has open
    Rm {
        /// Its ID
        id: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub(crate) struct NewToken {
    /// Whose computers it reaches, if not this home's owner's
    #[arg(long, value_name = "DID")]
    pub owner: Option<arc_spec::Did>,
    /// What it may do: read, send, run, manage or host. By default, all but host
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = parser(|word| word.parse::<Scope>()))]
    pub scope: Vec<Scope>,
    /// Reach only this computer, and any others that are named so
    #[arg(long, value_name = "NAME")]
    pub computer: Vec<String>,
    /// Stop working after this long
    #[arg(long, value_name = "D", value_parser = parser(words::duration))]
    pub expires: Option<Duration>,
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Sessions {
    /// The computer
    pub name: Option<String>,
    /// Stop this session, and delete its disk and its messages
    #[arg(long, value_name = "S")]
    pub rm: Vec<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

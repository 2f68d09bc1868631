//! The flags about what wakes a computer, and about how many may be awake.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use arc_aos::control::Port;
use arc_owner::words;
use clap::{ArgGroup, Args, Subcommand};

use super::{Named, Session, parser};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Have the server wake a computer at a time, on a webhook, or on a connection to a port
    #[command(subcommand)]
    Trigger(Trigger),
    /// Have the server keep new sessions ready, or show those that are
    Pool(Pool),
}

#[derive(Subcommand)]
pub(crate) enum Trigger {
    /// Add a trigger, and print its ID
    Add(Add),
    /// List a computer's triggers
    Ls(Named),
    /// Remove a trigger
    #[command(override_usage = "arc trigger rm [OPTIONS] [NAME] <ID>")]
    Rm {
        /// The computer, and the trigger
        #[arg(value_name = "NAME ID", required = true)]
        words: Vec<OsString>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("cause").required(true))]
pub(crate) struct Add {
    #[command(flatten)]
    pub computer: Named,
    /// Fire whenever this cron expression matches, as in '30 9 * * mon-fri'
    #[arg(long, value_name = "EXPR", group = "cause")]
    pub cron: Option<String>,
    /// Fire once: at this time, or this long from now
    #[arg(long, value_name = "T", group = "cause")]
    pub at: Option<String>,
    /// Fire on a signed request. Its URL and its secret are printed
    #[arg(long, group = "cause")]
    pub webhook: bool,
    /// Forward a port of the server's loopback, and wake the session for each connection
    #[arg(long, value_name = "PORT[:HOST_PORT]", group = "cause")]
    #[arg(value_parser = parser(super::sleep::port))]
    pub port: Option<Port>,
    /// What it sends. A webhook's body follows
    #[arg(long, value_name = "TEXT", conflicts_with = "port")]
    pub message: Option<String>,
    /// The time zone of --cron, or of an --at with no offset, if not UTC
    #[arg(long, value_name = "ZONE", conflicts_with_all = ["webhook", "port"])]
    pub tz: Option<String>,
    #[command(flatten)]
    pub session: Session,
}

#[derive(Args)]
pub(crate) struct Pool {
    #[command(flatten)]
    pub computer: Named,
    /// How many to keep ready. 0 empties the pool
    #[arg(long, value_name = "N")]
    pub size: Option<usize>,
    /// The snapshot whose disk they have, if not an empty one
    #[arg(long, value_name = "TAG", requires = "size")]
    pub snapshot: Option<String>,
}

/// These are flags of `serve`.
#[derive(Args)]
pub(crate) struct Waking {
    /// The most sessions that may be awake at once
    #[arg(long, value_name = "N")]
    max_awake: Option<NonZeroUsize>,
    /// How many more may wait their turn, before requests are refused
    #[arg(long, value_name = "N", default_value_t = 100, requires = "max_awake")]
    max_queue: usize,
    /// How long a request waits for its turn. A message waits for as long as it takes
    #[arg(long, value_name = "D", default_value = "60s", requires = "max_awake")]
    #[arg(value_parser = parser(words::duration))]
    queue_timeout: Duration,
    /// Post to this URL when an approval or a request waits, or a message has failed
    #[arg(long, value_name = "URL")]
    notify: Option<String>,
}

impl From<Waking> for arc_server::Waking {
    fn from(Waking { max_awake, max_queue, queue_timeout, notify }: Waking) -> Self {
        Self { max_awake: max_awake.map(NonZeroUsize::get), max_queue, queue_timeout, notify }
    }
}

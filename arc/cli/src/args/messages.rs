//! The flags of the commands about messages, and the settings of an agent that waits for them.

use std::ffi::OsString;
use std::time::Duration;

use arc_aos::control::After;
use arc_owner::{Settings, words};
use clap::{Args, Subcommand};

use super::{Session, parser};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Queue a message for a session's agent, and wake it
    #[command(override_usage = "arc send [OPTIONS] [NAME] <TEXT>")]
    Send(Send),
    /// List a session's latest messages, and their replies
    Messages(List),
}

#[derive(Args)]
pub(crate) struct Send {
    /// The computer, and the text, or `-` to read that from standard input
    #[arg(value_name = "NAME TEXT", required = true)]
    pub words: Vec<OsString>,
    /// Wait for the reply, and print it
    #[arg(long)]
    pub wait: bool,
    /// Wait for the reply, but no longer than this. The message stays queued
    #[arg(long, value_name = "D", value_parser = parser(words::duration))]
    pub timeout: Option<Duration>,
    /// Send nothing new if a message with this key is stored, so that a retry is safe
    #[arg(long, value_name = "K")]
    pub key: Option<String>,
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct List {
    /// The computer
    pub name: Option<String>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub limit: usize,
    #[command(flatten)]
    pub session: Session,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct AgentFlags {
    /// What starting or waking it runs, as one quoted line. An empty one takes it away
    #[arg(long, value_name = "CMD", value_parser = parser(|text| words::command(text).map(Line)))]
    command: Option<Line>,
    /// What runs for each message, with the text on its input and the reply as its output
    #[arg(long, value_name = "CMD", value_parser = parser(|text| words::command(text).map(Line)))]
    on_message: Option<Line>,
    /// Pause a session that has not been busy for this long, or `never`, or `default`
    #[arg(long, value_name = "D", value_parser = parser(Settings::after))]
    pause_after: Option<After>,
    /// The same for hibernating it, or stopping it where the backend cannot
    #[arg(long, value_name = "D", value_parser = parser(Settings::after))]
    sleep_after: Option<After>,
    /// Where a server has too little room, the higher one is awake. The default is 0
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
}

#[derive(Clone)]
struct Line(Vec<String>);

impl AgentFlags {
    pub(crate) fn apply(self, settings: &mut Settings) {
        let Settings { command, on_message, sleep, priority, .. } = settings;
        for (old, new) in [(command, self.command), (on_message, self.on_message)] {
            new.into_iter().for_each(|Line(new)| *old = new);
        }
        sleep.pause_after = self.pause_after.unwrap_or(sleep.pause_after);
        sleep.sleep_after = self.sleep_after.unwrap_or(sleep.sleep_after);
        *priority = self.priority.unwrap_or(*priority);
    }
}

//! The flags of the commands about mounts and grants.

use std::ffi::OsString;
use std::time::Duration;

use arc_aos::Result;
use arc_owner::{Wish, words};
use arc_spec::Budget;
use clap::Args;

use super::{Session, parser};

#[derive(Args)]
pub(crate) struct Mount {
    /// The computer, the path beneath /world, and the host's folder or file
    #[arg(value_name = "NAME /PATH SOURCE", required = true)]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub terms: Terms,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Grant {
    /// The computer, and a path on one of its mounts
    #[arg(value_name = "NAME /PATH", required = true)]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub terms: Terms,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Terms {
    /// read, write or exec. The last two include read. `none` attaches without granting
    #[arg(long, value_name = "ACTIONS", default_value = "read")]
    allow: Vec<String>,
    /// Hide what matches beneath the path, in gitignore syntax
    #[arg(long, value_name = "GLOB")]
    hide: Vec<String>,
    /// End the grant after this long, such as 30d
    #[arg(long, value_name = "D", value_parser = parser(words::duration))]
    expires: Option<Duration>,
    /// Limit the bytes read or written, as in write=10MB or read=1GB/day
    #[arg(long, value_name = "KIND=N[/PERIOD]", value_parser = parser(words::budget))]
    budget: Vec<Budget>,
    /// Say what the grant is for. The agent and the log both get it
    #[arg(long, value_name = "TEXT")]
    purpose: Option<String>,
}

#[derive(Args)]
pub(crate) struct Unmount {
    /// The computer, and the mount's path
    #[arg(value_name = "NAME /PATH", required = true)]
    pub words: Vec<OsString>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Revoke {
    /// The computer, and the grant's ID, or six or more characters from either end of it
    #[arg(value_name = "NAME GRANT", required = true)]
    pub words: Vec<OsString>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct World {
    /// The computer, and an empty folder to mount on
    #[arg(value_name = "NAME DIR", required = true)]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub session: Session,
}

impl Terms {
    /// The grant that these ask for, unless they allow nothing.
    pub(crate) fn wish(self) -> Result<Option<Wish>> {
        let Self { allow, hide, expires, budget: budgets, purpose } = self;
        Wish { hide: Wish::hide(hide)?, budgets, expires, purpose, ..Wish::default() }
            .allowing(words::allow(&allow)?)
    }
}

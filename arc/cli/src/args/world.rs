//! The flags of the commands about mounts and grants.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use arc_aos::{Error, Result};
use arc_owner::{Attachment, Wish, words};
use arc_spec::{Allow, Budget, Options};
use clap::Args;

use super::{Session, parser};

#[derive(Args)]
pub(crate) struct Mount {
    /// The computer, the path, and a folder, a file, https://HOST/PREFIX, tcp://HOST:PORT, `web`,
    /// sqlite:FILE, postgres://USER@HOST/DB, mcp:COMMAND, mcp+https://URL, memory:, vault:NAME, volume:NAME or
    /// s3://BUCKET/PREFIX
    #[arg(value_name = "NAME /PATH SOURCE", required_unless_present = "preset")]
    pub words: Vec<OsString>,
    /// In place of a path and a source: all the mounts of a preset, on these terms
    #[arg(long, value_name = "P")]
    pub preset: Option<String>,
    #[command(flatten)]
    pub terms: Terms,
    /// Swap the placeholder in $KEY for this secret, in requests to this mount
    #[arg(long, value_name = "KEY")]
    pub secret: Option<String>,
    /// Seeing it marks the computer, which then can send and write only to what is cleared
    #[arg(long)]
    sensitive: bool,
    /// A marked computer may still send and write to it
    #[arg(long)]
    cleared: bool,
    /// Store what is read and sent, for `arc why --payloads`
    #[arg(long)]
    keep: bool,
    /// Stage what is written to a folder, until `arc accept`. It makes write the default of --allow
    #[arg(long)]
    review: bool,
    /// Keep what matches on the computer's disk, and not in the folder, as in --scratch target
    #[arg(long, value_name = "GLOB")]
    scratch: Vec<String>,
    #[command(flatten)]
    upstream: Upstream,
    /// Give an mcp: server this part of the computer's grants, such as /docs:write
    #[arg(long, value_name = "/PATH:ACTIONS")]
    pub with: Vec<String>,
    /// Show an mcp: server this host program, toolchain or folder, read-only
    #[arg(long, value_name = "T")]
    pub tool: Vec<String>,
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
    /// read (the default), write or exec. The last two include read. `none` grants nothing
    #[arg(long, value_name = "ACTIONS")]
    allow: Vec<String>,
    /// Hold each such request until you approve it: write or exec
    #[arg(long, value_name = "ACTIONS")]
    ask: Vec<String>,
    /// Give it to the server of the mcp: mount at this path alone, and not to the agent
    #[arg(long = "for", value_name = "/PATH", value_parser = parser(|path| words::world_path(path.as_ref())))]
    server: Option<arc_spec::WorldPath>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Args)]
pub(crate) struct Upstream {
    /// Also believe these roots, as PEM, for the upstream
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Dial this address in place of the upstream's own
    #[arg(long, value_name = "ADDR:PORT", value_parser = parser(Attachment::address))]
    connect_to: Option<String>,
}

#[derive(Args)]
pub(crate) struct Limits {
    /// Hide what matches beneath the path, in gitignore syntax
    #[arg(long, value_name = "GLOB")]
    hide: Vec<String>,
    /// End the grant after this long, such as 30d
    #[arg(long, value_name = "D", value_parser = parser(words::duration))]
    expires: Option<Duration>,
    /// Limit read, write, calls, tokens or usd, as in write=10MB or usd=5/day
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

#[derive(Args)]
pub(crate) struct Mcp {
    /// The computer
    pub name: Option<String>,
    #[command(flatten)]
    pub session: Session,
}

impl Mount {
    /// Puts these flags on a mount, over what it has.
    pub(crate) fn apply(&self, mut mount: Attachment) -> Result<Attachment> {
        let options = &mut mount.options;
        // Of a preset's mounts, only those that have a secret should get another.
        if self.secret.is_some() && (self.preset.is_none() || options.secret.is_some()) {
            let old = options.secret.iter().map(|name| format!("${name}")).next();
            let new = self.secret.iter().map(|name| format!("${name}")).collect::<String>();
            options
                .env
                .values_mut()
                .filter(|value| Some(&**value) == old.as_ref())
                .for_each(|value| value.clone_from(&new));
            options.env.extend(options.secret.take().map(|name| (name, new)));
            options.secret.clone_from(&self.secret);
        }
        options.sensitive |= self.sensitive;
        options.cleared |= self.cleared;
        options.keep |= self.keep;
        options.review |= self.review;
        options.scratch.extend_from_slice(&self.scratch);
        self.upstream.apply(options)?;
        let usual =
            Wish { allow: Attachment::usual_actions(&mount.source, options), ..Wish::default() };
        Ok(Attachment { wish: self.terms.apply(mount.wish.unwrap_or(usual))?, ..mount })
    }
}

impl Terms {
    /// `base` on these terms, unless they allow nothing.
    pub(crate) fn apply(&self, base: Wish) -> Result<Option<Wish>> {
        let allow =
            if self.allow.is_empty() { Some(base.allow) } else { words::allow(&self.allow)? };
        let ask = if self.ask.is_empty() { base.ask } else { words::ask(&self.ask)? };
        if !self.allow.is_empty()
            && allow.is_some_and(|allow| (ask.write && !allow.write) || (ask.exec && !allow.exec))
        {
            return Err(Error::input("--ask names an action that --allow does not")
                .fix("allow it too, or leave --allow out"));
        }
        self.limits
            .apply(Wish { allow: Allow::default(), ask, server: self.server.clone(), ..base })?
            .allowing(allow)
    }
}

impl Limits {
    /// `base`, narrowed by these.
    pub(crate) fn apply(&self, base: Wish) -> Result<Wish> {
        Ok(Wish {
            hide: Wish::hide([base.hide.patterns(), &self.hide].concat())?,
            budgets: [&base.budgets[..], &self.budget].concat(),
            expires: self.expires.or(base.expires),
            purpose: self.purpose.clone().or(base.purpose),
            ..base
        })
    }
}

impl Upstream {
    pub(crate) fn is_given(&self) -> bool {
        self.ca.is_some() || self.connect_to.is_some()
    }

    pub(crate) fn apply(&self, options: &mut Options) -> Result<()> {
        options.ca = self.ca.as_deref().map(Attachment::read_ca).transpose()?.or(options.ca.take());
        options.connect_to = self.connect_to.clone().or(options.connect_to.take());
        Ok(())
    }
}

//! What the caller's environment says: the home, the current folder, the host's programs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use arc_aos::backend::Author;
use arc_aos::client::Caller;
use arc_aos::control::{Machine, Uplink};
use arc_aos::{Context as _, Error, Result};
use arc_owner::keys::Owner;
use arc_owner::remote::Served;
use arc_owner::tool::Host;
use arc_owner::{Computer, Home, Operator, Preset, RunDefaults, Settings, Source};
use arc_spec::Digest;

use crate::args::Session;
use crate::output;

pub(crate) struct Context {
    pub home: Home,
    pub host: Host,
}

/// The user, as a keeper meets them.
pub(crate) struct User;

impl Context {
    pub(crate) fn new() -> Result<Self> {
        let cwd = std::env::current_dir().cannot("find", "the current folder")?;
        let host = Host {
            home: folder("HOME").or_else(std::env::home_dir),
            cwd,
            vars: std::env::vars_os().collect(),
        };
        let path = variable("ARC_HOME")
            .map(|path| host.cwd.join(path))
            .or_else(|| xdg("XDG_DATA_HOME", ".local/share", &host));
        let path = path.ok_or_else(|| {
            Error::input("there is no home folder to keep computers in").fix("set ARC_HOME")
        })?;
        Ok(Self { home: Home::at(&path)?.asking(crate::prompt::FOR_KEY), host })
    }

    /// The computer `name`, or else that of the current folder.
    pub(crate) fn computer(&self, name: Option<&str>) -> Result<Computer> {
        let unassigned = || {
            Error::input(format!("no computer belongs to {}", self.host.cwd.display()))
                .fix("name one from `arc ls`, or make this folder's with `arc run`")
        };
        name.map_or_else(
            || self.home.computer_of(&self.host.cwd)?.ok_or_else(unassigned),
            |name| self.home.computer(name),
        )
    }

    /// The computer `name` on the server that is named, if one is. Its log is not fetched.
    pub(crate) fn served(&self, name: Option<&str>) -> Result<Option<Served<'_>>> {
        self.home.link().map(|link| link.computer(name.ok_or_else(|| link.unnamed())?)).transpose()
    }

    /// The owner, with a notice if their identity had to be made.
    pub(crate) fn owner(&self) -> Result<Owner> {
        let owner = self.home.owner()?;
        if let Some(key) = &owner.new_recovery_key {
            output::say(format_args!("made your identity, {}", owner.did));
            output::say(format_args!(
                "your recovery key is {}: move it off this machine, and keep it safe",
                key.display()
            ));
        }
        Ok(owner)
    }

    /// The home, which has an owner from now on.
    pub(crate) fn owned(&self) -> Result<&Home> {
        self.owner().map(|_| &self.home)
    }

    pub(crate) fn source(&self, typed: &Path) -> Result<Source> {
        Source::meant(typed, &self.host.cwd, &self.home, &self.host)
    }

    /// The key for S3 in the usual variables, as a secret's name and value. Each key has a name of
    /// its own, so that storing one replaces no other mount's.
    pub(crate) fn bucket_key(&self) -> Option<(String, String)> {
        let id = self.host.aws("ACCESS_KEY_ID")?;
        let name = format!("S3_KEY_{:.8}", Digest::of(id.as_bytes()).to_string().to_uppercase());
        let parts = [id, self.host.aws("SECRET_ACCESS_KEY")?];
        let parts: Vec<_> = parts.into_iter().chain(self.host.aws("SESSION_TOKEN")).collect();
        Some((name, parts.join(":")))
    }

    /// Fetches the image that `settings` name, if they have no digest for it.
    pub(crate) fn pin(&self, settings: &mut Settings) -> Result<()> {
        let mut news = crate::progress::image(&settings.image);
        settings.pin(&self.home, &self.host, &mut news)
    }

    /// What the sandbox of one session of `computer` is made from.
    pub(crate) fn machine(&self, computer: &Computer, session: &Session) -> Result<Machine> {
        self.operator()?.machine(computer, &session.session)
    }

    /// This machine, as the one that runs sandboxes.
    pub(crate) fn operator(&self) -> Result<Operator> {
        let prices = self.config("prices.toml").filter(|path| path.exists()).map(|path| {
            let table = arc_owner::read_text(&path)?;
            let placed = |error: Error| Error {
                cause: format!("{}: {}", path.display(), error.cause),
                ..error
            };
            arc_aos::check_prices(&table).map(|()| table).map_err(placed)
        });
        let uplink = Uplink { prices: prices.transpose()?, ..uplink(&self.host.cwd) };
        Ok(Operator { host: self.host.clone(), uplink, launcher: crate::keeper::launcher })
    }

    pub(crate) fn preset(&self, name: &str) -> Result<Preset> {
        Preset::load(name, self.config("presets").as_deref(), &self.home, &self.host)
    }

    /// Whether the secret `name` is stored for `computer`, or for all.
    pub(crate) fn has_secret(&self, computer: Option<&Computer>, name: &str) -> bool {
        self.home.secret_names(computer).is_ok_and(|all| all.iter().any(|it| it.name == name))
    }

    /// A file or a folder of the user's configuration.
    pub(crate) fn config(&self, name: &str) -> Option<PathBuf> {
        Some(xdg("XDG_CONFIG_HOME", ".config", &self.host)?.join(name))
    }

    pub(crate) fn run_defaults(&self) -> Result<RunDefaults> {
        let all = self.config("config.toml").map_or(Ok(RunDefaults::default()), |path| {
            RunDefaults::read(&path, self.host.home.as_deref())
        })?;
        if self.home.link().is_none() {
            return Ok(all);
        }
        // The limits hold anywhere. The rest names this machine's folders, programs and keys.
        Ok(RunDefaults { hide: all.hide, budgets: all.budgets, ..RunDefaults::default() })
    }
}

impl Caller for User {
    fn author(&mut self) -> Author {
        crate::author::author()
    }

    fn notice(&mut self, notice: Error) {
        output::warn(&notice);
    }
}

/// How this machine reaches the network.
pub(crate) fn uplink(cwd: &Path) -> Uplink {
    Uplink::of(variable, cwd)
}

/// arc's folder under one of the XDG base folders.
fn xdg(name: &str, default: &str, host: &Host) -> Option<PathBuf> {
    Some(folder(name).or_else(|| Some(host.home.as_ref()?.join(default)))?.join("arc"))
}

fn folder(name: &str) -> Option<PathBuf> {
    variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

//! What a server does for an owner who is elsewhere. It signs no order, and unless the owner is
//! trusted with the machine, it lets nothing of theirs lead to the machine's own things.

mod births;
mod homes;
mod mounts;
mod runs;
mod settings;

use arc_aos::secrets::Secret;
use arc_aos::{Error, ErrorKind, Result, Store, reaches_host};
use arc_spec::{Did, Mount, Mounted, State};

pub use self::homes::{OWN, label};
use crate::Home;
use crate::secrets::token_site;
use crate::source::host_path;

/// The owner for whom a server acts.
#[derive(Debug, Clone)]
pub struct Tenant {
    /// Their DID.
    pub owner: Did,
    /// Whether they may name the machine's own folders, programs and private addresses.
    pub has_host: bool,
}

impl Tenant {
    /// Refuses `what`, which is the machine's own, unless they are trusted with that.
    pub(crate) fn check_host(&self, what: impl std::fmt::Display) -> Result<()> {
        if self.has_host {
            return Ok(());
        }
        let cause =
            format!("{what} would reach into the server, and this key lacks the scope host");
        Err(Error::new(ErrorKind::NoAuthority, cause).fix(
            "the server's operator can make a key that has it, with `arc token create --scope`",
        ))
    }

    /// Checks a secret that they send. A refresh token is exchanged from the machine.
    pub fn vet_secret(&self, secret: Secret) -> Result<Secret> {
        if let Some(url) = secret.token_url()
            && token_site(url)?.literal().is_some()
        {
            self.check_host("that token URL")?;
        }
        Secret::checked(secret)
    }

    /// Refuses a mount that is bound to something of the machine's. Files that came in a bundle
    /// are the tenant's own.
    pub(crate) fn check_bound(&self, home: &Home, mounted: &Mounted) -> Result<()> {
        let Some(source) = mounted.bound.clone() else { return Ok(()) };
        let is_carried = host_path(&source.to_bytes()).starts_with(Store::carried(home.path()));
        if is_carried || !reaches_host(&Mount { source, ..mounted.mount.clone() }) {
            return Ok(());
        }
        self.check_host(format_args!("a grant on {}", mounted.mount.path))
    }

    /// Refuses another owner's computer.
    pub(crate) fn check_owns(&self, state: &State) -> Result<()> {
        let (owner, own) = (&state.identity().owner, &self.owner);
        if owner == own {
            return Ok(());
        }
        Err(other_owner(owner, own))
    }
}

pub(crate) fn other_owner(owner: &Did, of_key: &Did) -> Error {
    let cause = format!("the computer would be {owner}'s, and the key is {of_key}'s");
    Error::new(ErrorKind::NoAuthority, cause)
        .fix(format!("make a key on the server with `arc token create --owner {owner}`"))
}

/// The error for orders whose place in the sequence others have taken.
pub fn stale() -> Error {
    Error::new(ErrorKind::Busy, "other orders came first").fix("try again")
}

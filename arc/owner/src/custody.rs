//! Orders and entries that follow a change of host: bindings, renewals, and the grants of a fork.

use arc_aos::client::{Connection, Launcher};
use arc_aos::secrets::Secrets;
use arc_aos::{Error, ErrorKind, Result, ambient};
use arc_spec::{Action, Entry, GrantId, Held, Order, Outcome, Standing, State, Text, WorldPath};

use crate::source::host_path;
use crate::{Attachment, Computer, Home, Signer, Source, Wish};

impl Home {
    /// The entry that makes `source` this host's end of the mount at `path`.
    pub(crate) fn binding(&self, state: &State, path: &WorldPath, source: Text) -> Result<Entry> {
        let mounted = state.mounts().iter().find(|mounted| mounted.mount.path == *path);
        let mount = &mounted
            .ok_or_else(|| Error::input(format!("there is no mount at {path} to bind")))?
            .mount;
        let is_writable = |held: &&Held| held.terms().mount == mount.id && held.terms().allow.write;
        if mount.kind() == arc_spec::SourceKind::Host && state.grants().iter().any(is_writable) {
            self.expose(&host_path(&source.to_bytes()))?;
        }
        Ok(Entry {
            path: Some(path.clone()),
            source: Some(source),
            ..Entry::new(state.identity().did.clone(), Action::MountBind, Outcome::Ok)
        })
    }
}

impl Computer {
    /// Supplies this host's end of a mount. It takes no owner's key, and widens no grant.
    pub fn bind(&self, path: &WorldPath, source: &Source, launcher: Launcher) -> Result<()> {
        if let Some(link) = self.home().link() {
            return self.bind_there(link, path, source);
        }
        let entry = self.home().binding(self.history(launcher)?.state(), path, source.text())?;
        let mut connection = Connection::open(self.store(), launcher)?;
        connection.note(&entry).map(|_| connection.close())
    }

    /// Notes a revocation that cannot reach the computer now, for when it is next imported here.
    pub fn revoke_later(&self, id: &str, launcher: Launcher) -> Result<GrantId> {
        let history = self.history(launcher)?;
        self.home().mandate(history.state())?;
        let _alone = self.home().lock()?;
        let id = crate::orders::find_grant(history.state(), self.name(), id)?.id();
        self.home()
            .remember(self.name(), history.state(), |known| {
                _ = known.revoked.insert(id.to_string())
            })
            .map(|()| id)
    }

    /// Gives `fork` the same lasting mounts, grants, secrets, notes and vaults. Its budgets start anew.
    pub fn share_grants(&self, fork: &Computer, launcher: Launcher) -> Result<Vec<Error>> {
        let history = self.history(launcher)?;
        let state = history.state();
        if history.custody()? == arc_aos::log::Custody::Copy {
            return Err(Error::new(ErrorKind::NoAuthority, "a copy's mounts were another host's")
                .fix("fork it without --with-grants"));
        }
        for (name, secret) in self.secrets(state)? {
            Secrets::of(fork.store()).set(&name, secret)?;
        }
        arc_aos::copy_notes(self.store(), &fork.store().notes())?;
        arc_aos::copy_vaults(self.store(), &fork.store().vaults())?;
        let (now, revoked) =
            (state.clock(ambient::now()), self.home().known(&state.identity().did)?.revoked);
        let copy = |signer: &mut Signer| {
            state.vaults().iter().try_for_each(|it| signer.add(Order::Vault(it.clone()), None))?;
            for mounted in state.mounts().iter().filter(|mounted| mounted.mount.run.is_none()) {
                let Some(source) = mounted.bound.clone() else { continue };
                let mount = arc_spec::Mount { source, ..mounted.mount.clone() };
                signer.mount(
                    &mount.path,
                    &Attachment {
                        source: Source::of(&mount),
                        options: mount.options.clone(),
                        wish: None,
                    },
                )?;
                let is_live = |held: &&Held| {
                    held.terms().mount == mount.id
                        && held.terms().parent.is_none()
                        && !revoked.contains(&held.id().to_string())
                        && state.standing(held, now) == Standing::Active
                };
                // Each ends when the original does.
                state.grants().into_iter().filter(is_live).try_for_each(|held| {
                    signer.grant(&held.terms().path, &Wish::of(held.terms(), now)).map(drop)
                })?;
            }
            Ok(())
        };
        fork.order(launcher, copy).map(|((), notices)| notices)
    }
}

impl Signer {
    /// Issues a suspended grant anew, with its budgets full and its expiry as it was.
    pub fn renew(&mut self, id: &str) -> Result<GrantId> {
        let (state, now) = (self.state(), self.state().clock(ambient::now()));
        let held = crate::orders::find_grant(state, self.name(), id)?;
        if state.standing(held, now) != Standing::Suspended {
            return Err(Error::input(format!("grant {} is not suspended", held.id()))
                .fix("give a new one with `arc grant`"));
        }
        let (old, path, wish) = (held.id(), held.terms().path.clone(), Wish::of(held.terms(), now));
        self.add(Order::Revoke(old), None)?;
        self.grant(&path, &wish)
    }
}

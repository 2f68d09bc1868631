//! Verifies what an import has unpacked, and makes a computer of it.

use std::fs;

use arc_aos::log::{Custody, History};
use arc_aos::secrets::{Secret, Secrets};
use arc_aos::witnesses::{self, Witness};
use arc_aos::{Context, Error, ErrorKind, Result, Store, files};
use arc_exports::bundle::{Part, Unpacked};
use arc_spec::checkpoint::Checkpoint;
use arc_spec::{Mounted, State, manifest};

use super::draft::{Draft, Former};
use super::known::Known;
use super::{About, IMAGE, Import, Imported, carried, pending};
use crate::computer::settings_file;
use crate::{Computer, Home, words};

/// A bundle that has been verified, in a folder that is not yet a computer.
pub(super) struct Arrival<'a> {
    pub home: &'a Home,
    pub draft: &'a Store,
    pub state: State,
    pub about: About,
    /// The computers here that have its DID.
    pub twins: Vec<(Computer, History, Custody)>,
    pub known: Known,
    parts: Vec<Part>,
    /// Those that a later release added, and that the computer can do without.
    skipped: Vec<Part>,
}

impl<'a> Arrival<'a> {
    pub(super) fn verify(home: &'a Home, draft: &'a Store, unpacked: Unpacked) -> Result<Self> {
        let unsound = |cause: String| {
            Error::new(ErrorKind::Unverified, format!("the bundle does not hold: {cause}"))
        };
        let history = History::open(draft)
            .map_err(|error| unsound(error.cause.replace(draft.name(), "its computer")))?;
        let state = history.state().clone();
        let checkpoint =
            fs::read_to_string(draft.checkpoint()).cannot("read", "the bundle's checkpoint")?;
        let signed =
            Checkpoint::parse(&checkpoint).and_then(|checkpoint| checkpoint.verify(&state));
        signed
            .and_then(|()| manifest::verify(&unpacked.manifest, &unpacked.signature, &state))
            .map_err(|reason| unsound(reason.to_string()))?;
        let about: About = serde_json::from_value(unpacked.about)
            .map_err(|_| unsound("its manifest is malformed".into()))?;

        let mut known = home.known(&state.identity().did)?;
        let mut twins = Vec::new();
        for computer in home.names()?.iter().filter_map(|name| home.computer(name).ok()) {
            let Some(history) = History::open(computer.store())
                .ok()
                .filter(|own| own.state().identity().did == state.identity().did)
            else {
                continue;
            };
            known.learn(history.state());
            let custody = history.custody()?;
            twins.push((computer, history, custody));
        }
        let Unpacked { parts, skipped, .. } = unpacked;
        Ok(Self { home, draft, state, about, twins, known, parts, skipped })
    }

    pub(super) fn install(mut self, draft: &Draft, how: &Import) -> Result<Imported> {
        let mut name = words::name(how.name.as_ref().unwrap_or(&self.about.name))?;
        let mut notices = self.check_standing(how)?;
        notices.extend(self.skipped.iter().take(8).map(|Part { name, .. }| {
            Error::failed(format!("the bundle's part {name} is unknown here, and is left out"))
                .fix("to keep it, import the bundle with a later arc")
        }));
        let orders =
            if how.as_copy { Vec::new() } else { self.lease(how.take_over, &mut notices)? };
        let is_copy = orders.is_empty();
        // What has that name keeps it, with its snapshots, for when the computer comes back.
        let is_kept = |(twin, _, custody): &(Computer, _, Custody)| {
            twin.name() == name
                && (*custody == Custody::Moved || how.as_copy && *custody == Custody::Held)
        };
        if is_copy && how.name.is_none() && self.twins.iter().any(is_kept) {
            name = format!("{name:.40}-copy");
        }
        let replaced = self
            .twins
            .iter()
            .find(|(twin, _, custody)| twin.name() == name && *custody != Custody::Held)
            .map(|(twin, ..)| twin.settings().clone());
        let store = Store::new(self.home.path(), &name);
        if replaced.is_none() && store.folder().exists() {
            return Err(Error::input(format!("there is already a computer named {name}"))
                .fix("pick another with --name"));
        }
        if self.about.architecture != std::env::consts::ARCH {
            return Err(Error::input(format!(
                "its disk was made on {}, and this host is {}",
                self.about.architecture,
                std::env::consts::ARCH
            ))
            .fix(
                "import it on a host of that kind, or take its files out with age, zstd and tar",
            ));
        }
        if how.tenant.is_none() && !self.home.owns(&self.state)? {
            files::write(&self.draft.foreign_mark(), b"")?;
        }
        let carried = carried::receive(self.home, draft, &self.parts, &self.state)?;
        if !is_copy {
            let unnamed =
                carried.iter().filter(|(path, _)| how.binds.iter().all(|it| it.0 != *path));
            let binds: Vec<_> = unnamed.chain(&how.binds).cloned().collect();
            self.take_lease(orders, &binds, how.tenant.as_ref(), &mut notices)?;
        } else if how.binds.is_empty() {
            files::write(&self.draft.copy_mark(), b"")?;
        } else {
            return Err(Error::input(
                "this bundle installs as a copy, which has no mounts to bind",
            ));
        }
        self.keep_witnesses()?;
        pending::receive(draft, &self.parts, &self.state)?;
        for (name, secret) in std::mem::take(&mut self.about.secrets) {
            if self.reaches_in(&name, &secret) {
                notices.push(Error::failed(format!("the secret {name} is left out, since its token URL could be a private address here")).fix("set it again"));
            } else if !self.is_shared_here(&name, &secret)? {
                Secrets::of(self.draft).set(&name, Secret::checked(secret)?)?;
            } else if secret.token_url().is_some()
                && Secrets::shared(self.home.path()).get(&name)?.expose() != secret.expose()
            {
                let cause = format!(
                    "the refresh token {name} changed while the computer was away, and the one here may have lapsed"
                );
                notices.push(Error::failed(cause).fix("if it has, set it again"));
            }
        }
        if self.parts.iter().any(|part| part.name == IMAGE) {
            self.home.adopt_image(&draft.staging().join(IMAGE), &self.about.settings)?;
        }
        let (settings, lacks) = self.about.settings.arrive(&name, replaced.as_ref(), self.home);
        notices.extend(lacks);
        files::save(&settings_file(self.draft), &settings)?;

        let state = History::open(self.draft)?.state().clone();
        let former = self.former(&name, is_copy);
        notices.extend(draft.install(&store, &former)?);
        if let Former::SetAside(aside) = former {
            let notice = Error::failed(format!("what was here as {name} is kept as {aside}"));
            notices.push(notice.fix(format!("when you need it no more, `arc rm {aside}`")));
        }
        // Its own log says as much while it is here, and `arc rm` notes it again.
        let noted = self.home.remember(&name, &state, |it| it.revoked.extend(self.known.revoked));
        notices.extend(noted.err());
        Ok(Imported { computer: self.home.computer(&name)?, carried, notices })
    }

    /// A computer that has something which the bundle lacks is kept, under another name.
    fn former(&self, name: &str, is_copy: bool) -> Former {
        let Some((_, old, custody)) = self.twins.iter().find(|(twin, ..)| twin.name() == name)
        else {
            return Former::Absent;
        };
        let (size, head) = (old.state().size(), old.state().head());
        if (is_copy && *custody == Custody::Moved) || !self.extends(size, head) {
            Former::SetAside(format!("{name:.40}-at-{size}"))
        } else {
            Former::Replaced
        }
    }

    /// A witness may be at a private address only if this host's own user has named it.
    fn keep_witnesses(&self) -> Result<()> {
        let twins = self.twins.iter().map(|(twin, ..)| witnesses::list(twin.store()));
        let mut all: Vec<Witness> = twins.flatten().flatten().filter(|own| own.local).collect();
        all.extend(self.about.witnesses.iter().map(|it| Witness { local: false, ..it.clone() }));
        let mut keys = std::collections::HashSet::new();
        all.retain(|witness| keys.insert(witness.key.to_string()));
        all.truncate(witnesses::MAX_WITNESSES);
        witnesses::save(self.draft, all)
    }

    /// Whether the secret is one of the owner's for all computers, come home. As the computer's
    /// own, it would hide every later change of that.
    fn is_shared_here(&self, name: &str, secret: &Secret) -> Result<bool> {
        let (has_it, shared) = (
            |secrets: &Secrets| secrets.names().iter().any(|own| own == name),
            Secrets::shared(self.home.path()),
        );
        if !self.home.owns(&self.state)? || !has_it(&shared) {
            return Ok(false);
        }
        Ok(match self.twins.iter().find(|(.., custody)| *custody == Custody::Moved) {
            Some((twin, ..)) => !has_it(&Secrets::of(twin.store())),
            None => shared.get(name)?.expose() == secret.expose(),
        })
    }

    /// Whether renewing `secret` could dial a private address other than its bound mount's own.
    fn reaches_in(&self, name: &str, secret: &Secret) -> bool {
        let mut exempt = self.state.mounts().iter().filter(|mounted| {
            mounted.needs_binding() && mounted.mount.options.secret.as_deref() == Some(name)
        });
        let origin =
            |mounted: &Mounted| Some(format!("{}/", mounted.mount.site()?.url()?.origin()));
        secret.token_url().is_some_and(|url| {
            exempt.any(|mounted| origin(mounted).is_none_or(|origin| !url.starts_with(&origin)))
        })
    }
}

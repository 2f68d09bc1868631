//! Signs the owner's orders: mounts, grants, and their ends.

use arc_aos::{Error, Result, ambient};
use arc_spec::{
    Grant, GrantId, Held, Lease, Mount, Mounted, Order, Scheme, SecretKey, SignedOrder, Site,
    Standing, State, Time, WorldPath,
};

use crate::keys::Mandate;
use crate::source::place;
use crate::surprises::Placed;
use crate::{Attachment, Home, Source, Wish};

/// The fewest characters of a grant's ID that may stand for it.
const MIN_ID: usize = 6;

/// A batch of orders for one computer. Each is checked as it is added, by the rules of the log.
pub struct Signer {
    home: Home,
    name: String,
    key: SecretKey,
    /// The state as it will be once the orders so far are in force.
    state: State,
    now: Time,
    orders: Vec<SignedOrder>,
    notices: Vec<Error>,
}

impl Signer {
    /// Makes a mount at `path`, and grants it if it comes with a wish.
    pub fn mount(&mut self, path: &WorldPath, attachment: &Attachment) -> Result<Option<GrantId>> {
        let mount = self.draft(path.clone(), attachment, None)?;
        let clash = self.clash(&Mounted::new(mount.clone(), None)).map(|old| old.mount.clone());
        if let Some(Mount { path: taken, source, run, .. }) = clash {
            let name = &self.name;
            let fix = match run {
                Some(run) => format!("pick another path, or wait for run {run} to end"),
                None => format!(
                    "add terms with `arc grant {name} {taken}`, or free the path with `arc unmount {name} {taken}`"
                ),
            };
            return Err(
                Error::input(format!("{path} is taken: {source} is mounted at {taken}")).fix(fix)
            );
        }
        self.add(Order::Mount(mount.clone()), None)?;
        attachment.wish.as_ref().map(|wish| self.issue(&mount, path, wish, None)).transpose()
    }

    /// Mounts and grants for one run: at `path` if that is free, else at one named after the source.
    pub fn mount_for_run(
        &mut self,
        path: Option<&WorldPath>,
        attachment: &Attachment,
        session: &str,
        run: &str,
    ) -> Result<()> {
        let source = &attachment.source;
        let no_path = || Error::input(format!("there is no free path for {source}"));
        let draft =
            self.draft(source.names().next().ok_or_else(no_path)?, attachment, Some(run))?;
        let at = |path| Mounted::new(Mount { path, ..draft.clone() }, Some(session.into()));
        // Requests are charged by path, so a site that shared one would share its limits away.
        let is_shared_site = |new: &Mounted| {
            new.mount.is_site()
                && self.state.mounts().iter().any(|old| old.mount.path == new.mount.path)
        };
        let mut paths = path.cloned().into_iter().chain(source.names()).map(at).enumerate();
        let (tries, Mounted { mount, .. }) = paths
            .find(|(_, new)| {
                !new.mount.path.is_reserved() && self.clash(new).is_none() && !is_shared_site(new)
            })
            .ok_or_else(no_path)?;
        if tries > 0 && source.site().is_none() {
            self.notices.push(Error::failed(format!(
                "{source} is at /world{}, since its own name is taken",
                mount.path
            )));
        }
        self.add(Order::Mount(mount.clone()), Some(session))?;
        attachment
            .wish
            .iter()
            .try_for_each(|wish| self.issue(&mount, &mount.path, wish, Some(session)).map(drop))
    }

    /// Grants `path`, which is on a mount.
    pub fn grant(&mut self, path: &WorldPath, wish: &Wish) -> Result<GrantId> {
        // A lasting mount, if a run has the same one.
        let on_path =
            self.state.mounts().iter().filter(|mounted| path.is_within(&mounted.mount.path));
        let Mounted { mount, session, bound } = on_path
            .min_by_key(|mounted| mounted.mount.run.is_some())
            .ok_or_else(|| self.not_mounted(path))?
            .clone();
        if let Some(run) = &mount.run {
            self.notices.push(Error::failed(format!(
                "{} is mounted for run {run} alone, so this grant ends with it",
                mount.path
            )));
        }
        let mount = Mount { source: bound.unwrap_or(mount.source), ..mount };
        self.issue(&mount, path, wish, session.as_deref())
    }

    /// Revokes the grant whose ID starts or ends with `id`. One that is already revoked stays so.
    pub fn revoke(&mut self, id: &str) -> Result<GrantId> {
        let held = find_grant(&self.state, &self.name, id)?;
        let (id, path) = (held.id(), held.terms().path.clone());
        if self.state.standing(held, self.now) != Standing::Revoked {
            self.add(Order::Revoke(id), None)?;
        }
        let left = self.active().find(|other| other.terms().path.overlaps(&path));
        let notice =
            left.map(|other| format!("{} is still granted by {}", other.terms().path, other.id()));
        self.notices.extend(notice.map(Error::failed));
        Ok(id)
    }

    /// Detaches all that is mounted at `path`, with its grants.
    pub fn unmount(&mut self, path: &WorldPath) -> Result<()> {
        let here = self.state.mounts().iter().filter(|mounted| mounted.mount.path == *path);
        let ids: Vec<String> = here.map(|mounted| mounted.mount.id.clone()).collect();
        if ids.is_empty() {
            return Err(self.not_mounted(path));
        }
        ids.into_iter().try_for_each(|id| self.add(Order::Unmount(id), None))
    }

    /// The orders, and what the owner should know about them.
    pub fn finish(self) -> (Vec<SignedOrder>, Vec<Error>) {
        (self.orders, self.notices)
    }

    pub(crate) fn new(home: Home, name: &str, state: State) -> Result<Self> {
        let Mandate { key, keys, news } = home.mandate(&state)?;
        let mut signer = Self {
            home,
            name: name.into(),
            key,
            now: state.clock(ambient::now()),
            state,
            orders: Vec::new(),
            notices: Vec::new(),
        };
        if let Some(Lease { host, epoch, .. }) =
            signer.state.lease().filter(|_| !news.is_empty()).cloned()
        {
            signer.add(
                Order::Rotate { owner_log: news, recipients: keys.recipients()?, host, epoch },
                None,
            )?;
        }
        signer.reseal().map(|()| signer)
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn add(&mut self, order: Order, session: Option<&str>) -> Result<()> {
        let order = order
            .sign(&self.state.identity().did, self.state.next_serial(), &self.key)
            .map_err(Error::input)?;
        self.state.rehearse(order.clone(), session, self.now).map_err(Error::input)?;
        self.orders.push(order);
        Ok(())
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A second mount of sensitive files must not be a way round the mark.
    fn draft(
        &mut self,
        path: WorldPath,
        attachment: &Attachment,
        run: Option<&str>,
    ) -> Result<Mount> {
        attachment.check()?;
        let Attachment { source, options, .. } = attachment;
        if source.kind() == arc_spec::SourceKind::Vault {
            self.have_vault(source.text().as_str())?;
        }
        let mut mount = Mount {
            id: ambient::new_id()?,
            path,
            source: source.text(),
            run: run.map(String::from),
            options: options.clone(),
        };
        let is_in_clear = |site: &Site| {
            site.literal().is_none() && site.url().is_some_and(|url| url.scheme == Scheme::Http)
        };
        if options.secret.is_some()
            && options.connect_to.is_none()
            && source.site().is_some_and(is_in_clear)
        {
            self.notices.push(
                Error::failed(format!(
                    "the secret will cross the network to {source} in the clear"
                ))
                .fix("use https://"),
            );
        }
        let place = |mount: &Mount| place(mount, b"");
        let shares_files = |old: &&Mounted| {
            place(&old.mount).starts_with(place(&mount))
                || place(&mount).starts_with(place(&old.mount))
        };
        let other = self
            .state
            .mounts()
            .iter()
            .filter(shares_files)
            .find(|old| old.mount.options.sensitive != options.sensitive);
        match other.map(|old| &old.mount) {
            Some(old) if old.options.sensitive => {
                self.notices.push(Error::failed(format!("{source} shares what is at {}, so it is sensitive too", old.path)));
                mount.options.sensitive = true;
            }
            Some(old) => self.notices.push(Error::failed(format!("the mount at {} shares what is in {source}, and reading it there marks nothing", old.path))
                .fix("hide it there, or unmount that"),
            ),
            None => {}
        }
        Ok(mount)
    }

    fn issue(
        &mut self,
        mount: &Mount,
        path: &WorldPath,
        wish: &Wish,
        session: Option<&str>,
    ) -> Result<GrantId> {
        wish.check(&Source::of(mount))?;
        let terms = wish.terms(&mount.id, path, self.now);
        let (owner, computer) = (&self.state.identity().owner, &self.state.identity().did);
        let grant = Grant::issue(&terms, owner, owner, computer, &self.key, ambient::random()?)
            .map_err(Error::input)?;
        let new = Placed::new(&terms, mount);
        new.check_patterns()?;
        let surprise = |held: &Held| {
            let mounted = self
                .state
                .mount(&held.terms().mount)
                .filter(|mounted| session.is_none_or(|session| mounted.is_in(session)))?;
            new.against(&Placed::new(held.terms(), &mounted.mount), held.id())
        };
        let notices: Vec<Error> = self.active().filter_map(surprise).collect();
        self.notices.extend(notices);
        if terms.allow.write && mount.kind() == arc_spec::SourceKind::Host {
            self.home.expose(&new.place)?;
        }
        self.add(Order::Grant(grant.clone()), session)?;
        Ok(grant.id())
    }

    fn active(&self) -> impl Iterator<Item = &Held> {
        self.state
            .grants()
            .into_iter()
            .filter(|held| self.state.standing(held, self.now) == Standing::Active)
    }

    fn clash(&self, new: &Mounted) -> Option<&Mounted> {
        self.state.mounts().iter().find(|old| old.clashes_with(new))
    }

    fn not_mounted(&self, path: &WorldPath) -> Error {
        let paths: Vec<&str> =
            self.state.mounts().iter().map(|mounted| mounted.mount.path.as_str()).collect();
        let fix = match paths.as_slice() {
            [] => format!("attach something with `arc mount {} {path} SOURCE`", self.name),
            paths => format!("its mounts are at {}", paths.join(", ")),
        };
        Error::input(format!("{} has no mount at {path}", self.name)).fix(fix)
    }
}

/// The grant of the computer `name` whose ID starts or ends with `id`.
pub(crate) fn find_grant<'a>(state: &'a State, name: &str, id: &str) -> Result<&'a Held> {
    let is_named = |held: &&Held| {
        let full = held.id().to_string();
        id.len() >= MIN_ID && (full.starts_with(id) || full.ends_with(id))
    };
    let cause = match state.grants().into_iter().filter(is_named).collect::<Vec<_>>()[..] {
        [held] => return Ok(held),
        [] => format!("{name} has no grant {id}"),
        _ => format!("{name} has several grants that {id} could mean"),
    };
    Err(Error::input(cause).fix(format!("list them with `arc grants {name}`")))
}

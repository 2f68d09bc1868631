//! Who may do what: the grant check.

use serde::{Deserialize, Serialize};

use super::{Held, Standing, State};
use crate::{
    Action, Cost, Did, Entry, FileKind, Grant, GrantId, Meter, Mount, Permission, Text, Time,
    WorldPath,
};

/// A mount that is attached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mounted {
    /// What the owner signed.
    pub mount: Mount,
    /// The only session that has it, if it is for one run.
    pub session: Option<String>,
    /// Its source on the host that holds the lease. Without one, its grants allow nothing.
    pub bound: Option<Text>,
}

/// Who is asking, from where and when.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    /// The holder of grants.
    pub actor: &'a Did,
    /// Its session.
    pub session: &'a str,
    /// The time that its entry would carry.
    pub time: Time,
}

/// An action in the world.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    /// One that [is in the world](Action::is_in_world).
    pub action: Action,
    /// What a grant must allow.
    pub permission: Permission,
    /// Whether the owner has approved it.
    pub approved: bool,
    /// What it acts on.
    pub path: &'a WorldPath,
    /// The other name in a rename, an exchange or a link.
    pub to: Option<&'a WorldPath>,
    /// Whether `path` is a folder.
    pub is_folder: bool,
    /// What it will cost at most.
    pub cost: Cost,
}

/// How much of a path exists for a subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Nothing.
    None,
    /// It is a folder on the way to something granted, and lists only that.
    Passage,
    /// It can be read.
    Read,
    /// It can be changed.
    Write,
}

/// Why no grant allows an action. Later ones came closer to being allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub enum Denial {
    /// Nothing is attached there.
    #[error("not mounted")]
    NotMounted,
    /// No grant is on the path.
    #[error("not granted")]
    NotGranted,
    /// A grant was, until its time ran out.
    #[error("grant expired")]
    Expired,
    /// A grant is, and hides it.
    #[error("hidden")]
    Hidden,
    /// It can only be read.
    #[error("read-only")]
    ReadOnly,
    /// Each of two names is granted, but no one grant has both.
    #[error("between grants")]
    Across,
    /// Moving this folder could bring hidden files into view, or put files out of it.
    #[error("would move hidden paths")]
    Pinned,
    /// A budget has too little left.
    #[error("budget spent")]
    Budget,
    /// The computer has seen something sensitive, and the mount is not cleared for that.
    #[error("computer is marked")]
    Marked,
    /// All is well but for the owner's approval.
    #[error("not approved")]
    Unapproved,
}

impl<'a> Request<'a> {
    /// An action on one file, at no cost.
    pub fn new(action: Action, path: &'a WorldPath) -> Self {
        let permission = action.permission().unwrap_or(Permission::Write);
        Self {
            action,
            permission,
            approved: false,
            path,
            to: None,
            is_folder: false,
            cost: Cost::default(),
        }
    }

    /// The action that `entry` describes, at `cost`.
    pub fn of(entry: &'a Entry, cost: Cost) -> Option<Self> {
        Some(Self {
            action: entry.action,
            permission: entry
                .action
                .permission()
                .or(entry.net.as_ref().map(|net| net.permission()))?,
            approved: entry.approval.is_some(),
            path: entry.path.as_ref()?,
            to: entry.to.as_ref(),
            // Patterns tell files from folders, so a false `kind` would get past some of them.
            is_folder: entry.kind == Some(FileKind::Folder) || entry.action == Action::FileList,
            cost,
        })
    }
}

impl Mounted {
    /// A mount on the host where it is made.
    pub fn new(mount: Mount, session: Option<String>) -> Self {
        Self { bound: Some(mount.source.clone()), mount, session }
    }

    /// Whether `session` has this mount.
    pub fn is_in(&self, session: &str) -> bool {
        self.session.as_ref().is_none_or(|own| own == session)
    }

    /// Whether one world cannot hold both. Runs may share a path if they agree on what is there.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let (a, b) = (&self.mount, &other.mount);
        let shared = (&a.path, &a.source, &a.options) == (&b.path, &b.source, &b.options)
            && (a.run.is_some() || b.run.is_some());
        a.path.overlaps(&b.path)
            && !shared
            && other.session.as_ref().is_none_or(|session| self.is_in(session))
    }
}

impl State {
    /// The mounts, oldest first.
    pub fn mounts(&self) -> &[Mounted] {
        &self.mounts
    }

    /// The mount with this ID.
    pub fn mount(&self, id: &str) -> Option<&Mounted> {
        self.mounts.iter().find(|mounted| mounted.mount.id == id)
    }

    /// The grants that `subject` can use, oldest first.
    pub fn usable<'a>(&'a self, subject: Subject<'a>) -> impl Iterator<Item = &'a Held> {
        self.given_to(subject)
            .filter(move |held| self.standing(held, subject.time) == Standing::Active)
    }

    /// How much of `path` exists as a file or a folder for `subject`.
    pub fn reach(&self, subject: Subject<'_>, path: &WorldPath, is_folder: bool) -> Reach {
        let reach = |held: &Held| match &held.terms().path {
            _ if self.covers(held, path, is_folder, Permission::Write) => Reach::Write,
            _ if self.covers(held, path, is_folder, Permission::Read) => Reach::Read,
            top if is_folder
                && top != path
                && top.is_within(path)
                && self.covers(held, top, false, Permission::Read) =>
            {
                Reach::Passage
            }
            _ => Reach::None,
        };
        let has_files =
            |held: &&Held| self.mount_of(held).is_some_and(|mounted| !mounted.mount.is_site());
        // This is asked of every name in a listing, so the cheapest test comes first.
        let near = self.grants.iter().filter(|held| held.terms().path.overlaps(path));
        let usable = near.filter(|held| {
            self.is_given_to(held, subject) && self.standing(held, subject.time) == Standing::Active
        });
        usable.filter(has_files).map(reach).max().unwrap_or(Reach::None)
    }

    /// The oldest grant that allows `request` and can pay for it.
    pub fn authorize(
        &self,
        subject: Subject<'_>,
        request: &Request<'_>,
    ) -> Result<GrantId, Denial> {
        let mounted = self.mounts.iter().any(|mounted| {
            mounted.is_in(subject.session) && request.path.overlaps(&mounted.mount.path)
        });
        let mut closest = if mounted { Denial::NotGranted } else { Denial::NotMounted };
        for held in self.given_to(subject) {
            match self.permits(held, subject, request) {
                Ok(()) => return Ok(held.id()),
                Err(denial) if mounted => closest = closest.max(denial),
                Err(_) => {}
            }
        }
        // Programs answer `Across` by copying, which is right only if each name alone is allowed.
        if let (Some(to), Denial::NotGranted | Denial::Hidden | Denial::ReadOnly) =
            (request.to, closest)
        {
            for path in [request.path, to] {
                self.authorize(subject, &Request { path, to: None, ..*request })?;
            }
            return Err(Denial::Across);
        }
        Err(closest)
    }

    /// Whether the grant `id` allows `request` and can pay for it.
    pub fn authorize_by(
        &self,
        id: GrantId,
        subject: Subject<'_>,
        request: &Request<'_>,
    ) -> Result<(), Denial> {
        let held = self.held(id).filter(|held| self.is_given_to(held, subject));
        self.permits(held.ok_or(Denial::NotGranted)?, subject, request)
    }

    /// How much the grant `id` and all above it have left on `meter`, if any of them has a budget.
    pub fn headroom(&self, id: GrantId, meter: Meter, time: Time) -> Option<u64> {
        self.chain(self.held(id)?).filter_map(|link| link.headroom(meter, time)).min()
    }

    /// The mount that `held` is on, unless that is gone.
    pub fn mount_of(&self, held: &Held) -> Option<&Mounted> {
        self.mount(&held.terms().mount)
    }

    fn given_to<'a>(&'a self, subject: Subject<'a>) -> impl Iterator<Item = &'a Held> {
        self.grants.iter().filter(move |held| self.is_given_to(held, subject))
    }

    fn is_given_to(&self, held: &Held, subject: Subject<'_>) -> bool {
        held.grant().delegation().aud == *subject.actor
            && self.is_in(held, subject.session)
            && held.terms().server.as_ref().is_none_or(|path| self.serves(subject.actor, path))
    }

    pub(super) fn is_in(&self, held: &Held, session: &str) -> bool {
        self.mount_of(held).is_some_and(|mounted| mounted.is_in(session) && mounted.bound.is_some())
    }

    fn permits(
        &self,
        held: &Held,
        subject: Subject<'_>,
        request: &Request<'_>,
    ) -> Result<(), Denial> {
        let (permission, is_net) = (request.permission, request.action == Action::NetRequest);
        let mounted = self
            .mount_of(held)
            .filter(|mounted| mounted.mount.is_site() == is_net)
            .filter(|mounted| permission != Permission::Exec || mounted.mount.kind().has_tools())
            .ok_or(Denial::NotGranted)?;
        let paths = || std::iter::once(request.path).chain(request.to);
        if !paths().all(|path| path.is_within(&held.terms().path)) {
            return Err(Denial::NotGranted);
        }
        if self.standing(held, subject.time) != Standing::Active {
            return Err(Denial::Expired);
        }
        // Either end of an exchange may be a folder or not.
        let exchange = request.action == Action::FileExchange;
        for path in paths() {
            // A file may not take a name that is hidden as a folder's: failing or not would tell
            // whether that folder exists.
            let as_file = !request.is_folder || exchange;
            let as_folder = request.is_folder || permission == Permission::Write || is_net;
            let allowed = |permission| {
                (!as_file || self.covers(held, path, false, permission))
                    && (!as_folder || self.covers(held, path, true, permission))
            };
            if !allowed(permission) {
                return Err(if allowed(Permission::Read) {
                    Denial::ReadOnly
                } else {
                    Denial::Hidden
                });
            }
        }
        if let Some(to) = request.to.filter(|_| request.is_folder || exchange)
            && !(self.may_move(held, subject, request.path, to)
                && (!exchange || self.may_move(held, subject, to, request.path)))
        {
            return Err(Denial::Pinned);
        }
        if self.is_stopped(mounted, permission) {
            return Err(Denial::Marked);
        }
        let affordable = |meter| {
            request.cost[meter] == 0
                || self
                    .headroom(held.id(), meter, subject.time)
                    .is_none_or(|left| request.cost[meter] <= left)
        };
        if !Meter::ALL.into_iter().all(affordable) {
            return Err(Denial::Budget);
        }
        let asks =
            |link: &Grant| permission != Permission::Read && link.terms().ask.includes(permission);
        if request.approved || !self.links(held).any(asks) {
            Ok(())
        } else {
            Err(Denial::Unapproved)
        }
    }

    /// Whether `held` may move a folder without any grant showing more of it afterwards.
    fn may_move(
        &self,
        held: &Held,
        subject: Subject<'_>,
        from: &WorldPath,
        to: &WorldPath,
    ) -> bool {
        if self.links(held).all(Grant::is_uniform) {
            return true;
        }
        // Any holder's grant counts, or two holders could uncover a file together. `held` is one.
        let mut onlookers = self.grants.iter().filter(|other| {
            other.terms().path.overlaps(to)
                && self.is_in(other, subject.session)
                && self.standing(other, subject.time) == Standing::Active
        });
        onlookers.all(|other| {
            let reads = |folder| self.covers(other, folder, true, Permission::Read);
            from.is_within(&other.terms().path)
                && to.is_within(&other.terms().path)
                && (reads(from) || !reads(to))
                && !self.links(other).any(|link| link.pins(from) || link.pins(to))
        })
    }

    /// Every link is asked, so no chain can allow more than any grant in it.
    pub(super) fn covers(
        &self,
        held: &Held,
        path: &WorldPath,
        is_folder: bool,
        permission: Permission,
    ) -> bool {
        self.links(held).all(|link| link.covers(path, is_folder, permission))
    }

    fn links<'a>(&'a self, held: &'a Held) -> impl Iterator<Item = &'a Grant> {
        self.chain(held).map(Held::grant)
    }
}

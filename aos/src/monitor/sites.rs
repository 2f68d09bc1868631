//! How much of an HTTP mount shows as files. Showing allows nothing: reading one is a request, and
//! is decided and recorded as that.

use arc_spec::{Action, Denial, Held, Permission, Reach, Request, State, Subject, WorldPath};

use super::Door;
use crate::sources::http::{Meaning, base, meaning};

impl Door {
    /// Whether `path` is in an HTTP mount.
    pub(super) fn is_on_site(&self, path: &WorldPath) -> bool {
        self.read(|state, subject| {
            let mut mounts = state.mounts().iter().filter(|it| it.is_in(subject.session));
            mounts.any(|it| path.is_within(&it.mount.path) && it.mount.is_site())
        })
    }

    /// Whether `path` is a file that shows in an HTTP mount.
    pub(crate) fn may_request(&self, path: &WorldPath) -> bool {
        self.read(|state, subject| reach(state, subject, path, false) == Reach::Read)
    }
}

/// As [`State::reach`], which leaves these mounts out.
pub(super) fn reach(
    state: &State,
    subject: Subject<'_>,
    path: &WorldPath,
    is_folder: bool,
) -> Reach {
    let may_get = |place: &WorldPath| {
        let get =
            Request { permission: Permission::Read, ..Request::new(Action::NetRequest, place) };
        // A marked computer is told why at its request.
        matches!(state.authorize(subject, &get), Ok(_) | Err(Denial::Marked))
    };
    let reach = |held: &Held| {
        let mount = &state.mount_of(held).filter(|it| it.mount.path.overlaps(path))?.mount;
        let granted = base(mount).map(|_| &held.terms().path)?;
        let leads_on = |place| is_folder && granted.is_within(place) && may_get(granted);
        match &meaning(&mount.path, path) {
            Some(Meaning::Program) => Some(Reach::Read),
            Some(Meaning::Place(place)) if may_get(place) => Some(Reach::Read),
            Some(Meaning::Place(place)) => leads_on(place).then_some(Reach::Passage),
            None => leads_on(path).then_some(Reach::Passage),
        }
    };
    state.usable(subject).filter_map(reach).max().unwrap_or(Reach::None)
}

//! The monitor's side of a sub-agent: a key of its own, and parts of its parent's grants.

use std::sync::Arc;

use arc_spec::{Action, Did, Entry, Grant, Outcome, SecretKey, Subject, Terms, WorldPath};

use super::Door;
use crate::{Error, Result, ambient};

/// Who is behind a sub-agent's door. Its key is never stored, and never enters a sandbox.
pub(super) struct Agent {
    pub did: Did,
    key: SecretKey,
    pub parent: Arc<Door>,
}

impl Door {
    /// Whether a sub-agent is behind it.
    pub(crate) fn is_sub_agent(&self) -> bool {
        self.agent.is_some()
    }

    /// The computer's own door, from behind which this one was opened.
    pub(crate) fn outermost(self: &Arc<Self>) -> &Arc<Self> {
        self.agent.as_ref().map_or(self, |agent| agent.parent.outermost())
    }

    /// Records a new sub-agent's sandbox, made by this backend and image, and its grants, which are
    /// parts of those behind this door. If any is not, it records only that.
    ///
    /// The `server` of a mount gets its parts from the computer itself, with all that is held for it.
    pub(crate) fn beget(
        self: &Arc<Self>,
        server: Option<&WorldPath>,
        wanted: &[Terms],
        (backend, image): (&str, &str),
    ) -> Result<Arc<Self>> {
        let giver = if server.is_some() { self.outermost() } else { self };
        let key = ambient::new_key()?;
        let did = key.did();
        let host_key;
        let signer = match &giver.agent {
            Some(agent) => &agent.key,
            None => {
                host_key = self.monitor.store.host_key()?;
                &host_key
            }
        };
        let start = Entry {
            session: Some(self.session().into()),
            path: server.cloned(),
            parent: Some(self.actor().clone()),
            backend: Some(backend.into()),
            image: Some(image.into()),
            ..Entry::new(did.clone(), Action::SandboxStart, Outcome::Ok)
        };
        let blank = giver.blank(Action::GrantIssue);
        let mut books = self.monitor.books.lock();
        let (state, time) = (books.state(), books.now());
        let subject = Subject { actor: giver.actor(), session: self.session(), time };
        let derive = |wanted: &Terms| {
            state.derive(subject, wanted).map_err(|why| (wanted.path.clone(), why))
        };
        let derived = match wanted.iter().map(derive).collect::<Result<Vec<_>, _>>() {
            Ok(derived) => derived,
            Err((path, why)) => {
                books.refuse(Entry { path: Some(path), ..blank }, "more than it holds");
                return Err(Error::input(why));
            }
        };
        let issue = |terms: Terms| {
            let (owner, nonce) = (&state.identity().owner, ambient::random()?);
            let grant = Grant::issue(&terms, owner, giver.actor(), &did, signer, nonce);
            let grant = grant.map_err(Error::input)?;
            let (path, id) = (Some(terms.path), Some(grant.id()));
            Ok(Entry { path, grant: id, delegated: Some(grant), ..blank.clone() })
        };
        let grants = server
            .into_iter()
            .flat_map(|server| state.held_for(subject, server))
            .chain(derived)
            .map(issue)
            .collect::<Result<Vec<_>>>()?;
        for entry in grants.iter().chain([&start]) {
            state.check(state.place(entry.clone(), time, [0; 16])).map_err(Error::input)?;
        }
        books.record(start, time)?;
        let agent = Agent { did, key, parent: self.clone() };
        let door = self.opened_for(agent);
        let issued = grants.into_iter().try_for_each(|entry| books.record(entry, time).map(drop));
        drop(books);
        issued
            .inspect_err(|_| door.stillborn("its grants could not be recorded"))
            .map(|()| Arc::new(door))
    }

    /// Records that the sandbox of the sub-agent behind it could not start.
    pub(crate) fn stillborn(&self, reason: &str) {
        let (outcome, reason) = (Outcome::Failed, Some(reason.into()));
        // If there is no room, the entry is owed, and the next keeper writes it at the latest.
        let _ = self.monitor.report(Entry { outcome, reason, ..self.about(Action::SandboxStop) });
    }
}

//! A host that has every key, and so can chain and sign whatever it is given.

use std::sync::{Arc, LazyLock};

use arc_spec::proof::{self, Expect, Header};
use arc_spec::why::Account;
use arc_spec::{Action, Digest, Entry, Lease, Order, State, checkpoint};
use serde_json::Value;

use crate::vectors::{HISTORIES, entries, host_key, owner_key};

/// The host after each entry of each history.
pub(super) static PLACES: LazyLock<Vec<Host>> = LazyLock::new(|| {
    let mut places = Vec::new();
    for lines in HISTORIES.map(entries) {
        let first = lines[0].as_bytes();
        let log = vec![Arc::new((Entry::parse(first).unwrap(), first.to_vec()))];
        let mut host = Host { state: State::begin(first).unwrap(), log };
        for line in &lines[1..] {
            places.push(host.clone());
            assert!(host.replay(line.as_bytes()));
        }
        places.push(host);
    }
    places
});

#[derive(Clone)]
pub(super) struct Host {
    state: State,
    log: Vec<Arc<(Entry, Vec<u8>)>>,
}

impl Host {
    /// Whether this is the draft of an entry that comes next as it is.
    pub(super) fn is_followed_by(&self, draft: &Value) -> bool {
        draft["prev"] == self.state.head().to_string()
            && serde_json::from_value(draft.clone()).is_ok_and(|it| self.state.check(it).is_ok())
    }

    /// Gives a draft its place, and says whether the replay takes it.
    pub(super) fn add(&mut self, draft: &[u8], is_mended: bool) -> bool {
        let general = serde_json::from_slice::<Entry>(draft).ok();
        let exact = general.clone().filter(|it| it.to_line().is_ok_and(|line| line == draft));
        assert_eq!(Entry::parse(draft).ok(), exact, "the two readers disagree");
        let Some(entry) = general else { return false };
        // An order may be one that only another key can sign.
        let mended = is_mended.then(|| self.mend(entry.clone())).flatten();
        mended.is_some_and(|mended| self.append(mended)) || self.append(entry)
    }

    /// What holds of any history that the replay has taken.
    pub(super) fn check(mut self) {
        // A keeper starts from a stored summary, and must be able to close all that is open.
        let summary = serde_json::to_string(&self.state).unwrap();
        self.state = serde_json::from_str(&summary).unwrap();
        assert_eq!(serde_json::to_string(&self.state).unwrap(), summary);
        let mut account = Account::new(self.state.size() - 1);
        for end in self.state.loose_ends("the keeper died") {
            let line = self.state.place(end, Default::default(), [0; 16]).to_line().unwrap();
            let mut state = self.state.clone();
            assert!(self.replay(&line), "{:?}: {}", state.replay(&line), line.escape_ascii());
        }
        assert_eq!(self.state.loose_ends(""), []);
        self.log.iter().for_each(|logged| account.note(&logged.0, &logged.1));
        assert!(account.finish().is_some());

        // Verifying takes longer than all the rest.
        let Some(key) = host_key(&self.state).filter(|_| self.state.head().0[0] < 8) else {
            return;
        };
        let mut text = Header::new(&self.state, None, Vec::new()).to_line().into_bytes();
        self.log.iter().for_each(|logged| text.extend(logged.1.iter().chain(b"\n")));
        let signed = checkpoint::sign(&self.state, key).unwrap();
        text.extend(proof::trailer(&self.state, signed).bytes());
        assert_eq!(
            proof::verify(&text[..], &Expect::default()).unwrap().entries,
            self.state.size()
        );
    }

    fn append(&mut self, entry: Entry) -> bool {
        let (time, salt) = (entry.time, entry.salt.clone());
        let entry = Entry { salt, ..self.state.place(entry, time, [0; 16]) };
        entry.to_line().is_ok_and(|line| self.replay(&line))
    }

    fn replay(&mut self, line: &[u8]) -> bool {
        let Ok(entry) = Entry::parse(line) else { return false };
        let Ok(step) = self.state.check(entry.clone()) else { return false };
        self.state.commit(step, line);
        self.log.push(Arc::new((entry, line.to_vec())));
        true
    }

    /// Ties an entry to this history's own hashes and numbers, and signs its order as the owner.
    fn mend(&self, entry: Entry) -> Option<Entry> {
        let state = &self.state;
        let Some(order) = &entry.order else {
            let began = state.unsettled().last().map(|change| change.began.unwrap_or(change.seq));
            let is_astray = entry.began.is_some_and(|seq| state.pending(seq).is_none());
            return is_astray.then_some(Entry { began, ..entry });
        };
        let mut body = order.body.clone();
        match &mut body {
            Order::Lease(lease) => {
                let here = Lease::new(lease.host.clone(), lease.epoch, state.tree());
                (lease.size, lease.root) = (here.size, here.root);
                lease.checkpoint =
                    host_key(state).and_then(|key| checkpoint::sign(state, key).ok());
            }
            Order::Approve(hash) | Order::Deny(hash) => {
                let asks = [Action::ApprovalRequest, Action::GrantRequest];
                *hash = Digest::of(&self.log.iter().rfind(|it| asks.contains(&it.0.action))?.1);
            }
            _ => {}
        }
        let signed =
            body.sign(&state.identity().did, state.next_serial(), owner_key(state)).ok()?;
        let Entry { actor, action, path, grant, order, .. } = state.entry_for(signed);
        Some(Entry { actor, action, path, grant, order, ..entry })
    }
}

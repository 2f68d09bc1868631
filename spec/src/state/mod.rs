//! The one replay: what a log's entries add up to, and whether another may follow.

mod activity;
mod agents;
mod authority;
mod custody;
mod fields;
mod ledger;
mod messages;
mod orders;
mod outside;
mod pairings;
mod questions;
mod sleep;
mod vaults;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::activity::{Change, Running};
pub use self::agents::MAX_DEPTH;
pub use self::authority::{Denial, Mounted, Reach, Request, Subject};
pub use self::ledger::{Held, Standing};
pub use self::orders::MAX_MOUNTS;
pub use self::outside::{MAX_UNKNOWN, Mark};
pub use self::pairings::Pairing;
pub use self::questions::{MAX_QUESTIONS, Question};
use crate::identity::Identity;
use crate::vault::Vault;
use crate::{
    Action, Did, Digest, Entry, Grant, GrantId, Invalid, Lease, Outcome, Text, Time, Tree, ensure,
};

/// The sum of a valid log. Stored, it is a summary to start from, and as trusted as its store.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    identity: Identity,
    tree: Tree,
    head: Digest,
    time: Time,
    leases: Vec<Lease>,
    sealed: bool,
    /// The serial of the owner's last order.
    serial: u64,
    #[serde(default)]
    pairings: Vec<Pairing>,
    mounts: Vec<Mounted>,
    /// Grants that have not been revoked, oldest first.
    grants: Vec<Held>,
    revoked: Vec<Held>,
    /// The unsettled changes, by the `seq` of their first entry.
    pending: BTreeMap<u64, Box<Change>>,
    /// The runs and sandboxes which have not ended.
    running: Vec<Running>,
    /// The sub-agents that are up.
    #[serde(default)]
    agents: Vec<agents::Agent>,
    /// The sessions whose sandboxes are hibernated.
    #[serde(default)]
    asleep: Vec<String>,
    #[serde(default)]
    vaults: Vec<Vault>,
    mark: Option<Mark>,
    questions: Vec<Question>,
    /// The results of effects that are unknown and not settled.
    unknown: Vec<Entry>,
}

/// An entry that may come next. Only [`State::check`] makes one.
#[derive(Debug)]
pub struct Step {
    entry: Entry,
    effect: Effect,
}

#[derive(Debug)]
enum Effect {
    None,
    Lease(Lease, Identity),
    Rotate(Identity, Vec<String>),
    Pair(Pairing),
    Unpair(Did),
    Seal,
    Bind(usize, Text),
    Mount(Mounted),
    Unmount(String),
    Grant(Grant),
    Revoke(GrantId),
    Start,
    End,
    Sleep,
    Wake,
    Spend,
    Mark(Option<Mark>),
    Ask,
    Answer(Digest, bool),
    Settle(u64),
    Vault(Vault),
}

impl Step {
    /// The entry.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }
}

impl State {
    /// The state after a log's first line.
    pub fn begin(line: &[u8]) -> Result<Self, Invalid> {
        let entry = Entry::parse(line)?;
        let (0, Action::ComputerCreate, Outcome::Ok, Some(birth)) =
            (entry.seq, entry.action, entry.outcome, &entry.birth)
        else {
            return Err(Invalid::new("a history must start with entry 0, `computer.create`"));
        };
        ensure!(entry.prev == Digest::default(), "the first entry's `prev` must be zeros");
        fields::check(&entry)?;
        let identity = birth.verify()?;
        ensure!(entry.actor == identity.owner, "the first entry's actor is not the owner");
        let mut tree = Tree::default();
        tree.push(line);
        Ok(Self {
            identity,
            tree,
            head: Digest::of(line),
            time: entry.time,
            leases: Vec::new(),
            sealed: false,
            serial: 0,
            pairings: Vec::new(),
            mounts: Vec::new(),
            grants: Vec::new(),
            revoked: Vec::new(),
            pending: BTreeMap::new(),
            running: Vec::new(),
            agents: Vec::new(),
            asleep: Vec::new(),
            vaults: Vec::new(),
            mark: None,
            questions: Vec::new(),
            unknown: Vec::new(),
        })
    }

    /// Checks a stored line and adds it.
    pub fn replay(&mut self, line: &[u8]) -> Result<(), Invalid> {
        let step = self.check(Entry::parse(line)?)?;
        self.commit(step, line);
        Ok(())
    }

    /// Gives a new entry the next place, a time that is not before the last, and its salt.
    pub fn place(&self, entry: Entry, now: Time, salt: [u8; 16]) -> Entry {
        Entry {
            seq: self.size(),
            prev: self.head,
            time: self.clock(now),
            salt: hex::encode(salt),
            ..entry
        }
    }

    /// Whether `entry` may come next. It changes nothing, so a writer can store the line first.
    pub fn check(&self, entry: Entry) -> Result<Step, Invalid> {
        ensure!(
            entry.seq == self.size(),
            "it is numbered {} where {} belongs",
            entry.seq,
            self.size()
        );
        ensure!(entry.prev == self.head, "its `prev` is not the hash of the entry before");
        ensure!(entry.time >= self.time, "its time is before that of the entry before");
        ensure!(entry.birth.is_none(), "only the first entry has a `birth`");
        ensure!(
            (self.lease().is_some() && !self.sealed) || entry.action == Action::LeaseStart,
            "no host holds a lease yet, or any more"
        );
        fields::check(&entry)?;
        let effect = match (&entry.order, &entry.delegated) {
            (Some(order), None) => self.check_order(&entry, order)?,
            (None, Some(grant)) => self.check_delegation(&entry, grant)?,
            (None, None) => match entry.action {
                action if action.is_in_world() => self.check_action(&entry)?,
                Action::LeaseEnd
                | Action::MountBind
                | Action::DiskSnapshot
                | Action::DiskRestore
                | Action::ReviewAccept
                | Action::ReviewDiscard
                | Action::RunUndo
                | Action::FileSign => self.check_custody(&entry)?,
                Action::GrantIssue if entry.outcome == Outcome::Denied => {
                    ensure!(
                        self.is_agent(&entry.actor),
                        "its actor is neither the computer nor a did:key"
                    );
                    Effect::None
                }
                Action::ComputerMark => self.check_mark(&entry)?,
                Action::ApprovalRequest | Action::GrantRequest => self.check_question(&entry)?,
                Action::SandboxPause
                | Action::SandboxResume
                | Action::SandboxHibernate
                | Action::SandboxWake
                | Action::PortOpen
                | Action::PortClose => self.check_sleep(&entry)?,
                Action::MessageArrive
                | Action::MessageDeliver
                | Action::MessageReply
                | Action::MessageFail => self.check_message(&entry)?,
                _ => self.check_lifecycle(&entry)?,
            },
            (Some(_), Some(_)) => return Err(Invalid::new("it is both an order and a delegation")),
        };
        Ok(Step { entry, effect })
    }

    /// Adds the entry that was checked last, which is stored as `line`.
    pub fn commit(&mut self, step: Step, line: &[u8]) {
        let Step { entry, effect } = step;
        self.tree.push(line);
        self.head = Digest::of(line);
        self.time = entry.time;
        let owners = entry.order.as_ref().filter(|order| order.by.is_none());
        self.serial = owners.map_or(self.serial, |order| order.serial);
        match effect {
            Effect::None => {}
            Effect::Lease(lease, identity) => {
                self.identity = identity;
                // The last host served the script that holds those keys.
                self.pairings.clear();
                self.start_lease(lease);
            }
            Effect::Rotate(identity, recipients) => {
                self.identity = identity;
                // Whoever stole the old key may have paired a browser with it.
                self.pairings.clear();
                self.leases
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.recipients.clone_from(&recipients));
            }
            Effect::Pair(pairing) => self.pairings.push(pairing),
            Effect::Unpair(key) => self.pairings.retain(|pairing| pairing.by.key != key),
            Effect::Seal => self.sealed = true,
            Effect::Bind(index, source) => self.mounts[index].bound = Some(source),
            Effect::Mount(mounted) => self.mounts.push(mounted),
            Effect::Unmount(id) => self.unmount(&id),
            Effect::Grant(grant) => self.grants.push(Held::new(grant, &entry)),
            Effect::Revoke(id) => self.revoke(id),
            Effect::Start => self.start(entry),
            Effect::End => self.end(&self.named(&entry)),
            Effect::Sleep => self.asleep.extend(entry.session),
            Effect::Wake => self.asleep.retain(|session| Some(session) != entry.session.as_ref()),
            Effect::Spend => self.spend(entry),
            Effect::Mark(mark) => self.mark = mark,
            Effect::Ask => self.ask(entry),
            Effect::Answer(hash, approves) => self.answer(hash, approves),
            Effect::Vault(vault) => self.set_vault(vault),
            Effect::Settle(began) => self.unknown.retain(|effect| effect.began != Some(began)),
        }
    }

    /// Who the computer is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The lease in force.
    pub fn lease(&self) -> Option<&Lease> {
        self.leases.last()
    }

    /// The tree over the lines so far.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// How many entries there are.
    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    /// The hash of the last line.
    pub fn head(&self) -> Digest {
        self.head
    }

    /// The time that an entry written `now` would carry.
    pub fn clock(&self, now: Time) -> Time {
        now.max(self.time)
    }

    /// The serial that the owner's next order must have.
    pub fn next_serial(&self) -> u64 {
        self.serial + 1
    }
}

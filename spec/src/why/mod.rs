//! Explains one entry, from the history up to it.
//!
//! The sandbox is the unit of authority, so whatever it had read, sent and spent by then counts.
//! So does what its sub-agents had, since it hears from them and pays for them.
//! A request that was still open counts whole, since a program acts on a reply as it streams in.

mod activity;
mod listed;
mod stored;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

pub use self::activity::{Activity, Input, Output};
pub use self::listed::Listed;
use crate::{
    Action, Did, Digest, Entry, Grant, GrantId, Invalid, Order, Outcome, State, Text, Time,
};

/// Entries that no replay has checked may name each other in a ring.
const MAX_CHAIN: usize = 64;

/// A reading of entries, in order, that looks out for one of them.
///
/// It needs only the entries of [`Why::basis`], and checks none: [`Inquiry`] or a proof's verifier does.
#[derive(Serialize, Deserialize)]
pub struct Account {
    #[serde(skip)]
    seq: u64,
    /// What each has done, until it stops.
    #[serde(with = "stored")]
    sandboxes: HashMap<Place, Activity>,
    /// The `sandbox.start` of each sub-agent that is up.
    births: HashMap<Did, Entry>,
    /// Each grant, and the `seq` of its entry.
    grants: HashMap<GrantId, (u64, Grant)>,
    /// The `seq` of each request for approval, by the hash of its line.
    asked: HashMap<Digest, u64>,
    /// The owner's approvals, by the `seq` of the request that each answers.
    approvals: BTreeMap<u64, Approval>,
    /// The grant of each change that is under way, which is kept even if it ends first.
    chains: BTreeMap<u64, Option<GrantId>>,
    /// The message that each session's agent has.
    #[serde(with = "stored")]
    in_hand: HashMap<Option<String>, Asked>,
    /// The message behind each change that is under way, which may be answered before it settles.
    occasions: BTreeMap<u64, Asked>,
    #[serde(skip)]
    answer: Option<Why>,
}

/// A replay of a whole history, which keeps an [`Account`].
pub struct Inquiry {
    state: Option<State>,
    account: Account,
}

/// All that is known of one entry.
#[derive(Debug, Clone)]
pub struct Why {
    /// The entry.
    pub entry: Entry,
    /// The grants that allowed it, the owner's first.
    pub chain: Vec<Grant>,
    /// The sub-agents from the computer down to its actor, if that is one.
    pub descent: Vec<Agent>,
    /// The approval that it used.
    pub approval: Option<Approval>,
    /// The message that its session was handling.
    pub asked_by: Option<Asked>,
    /// What its sandbox had done by then, this entry included.
    pub activity: Activity,
    /// The entries that all this comes from.
    pub basis: BTreeSet<u64>,
}

/// A sub-agent.
#[derive(Debug, Clone, Serialize)]
pub struct Agent {
    /// Who it is.
    pub did: Did,
    /// Who started it.
    pub parent: Did,
    /// What it was started to run.
    pub command: Option<Vec<Text>>,
}

/// A message that an agent was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Asked {
    /// The `seq` of its arrival.
    pub message: u64,
    /// Who sent it, on the host's word.
    pub sender: String,
    /// The hash of its text.
    pub content: Digest,
    /// The `seq` of its delivery.
    pub delivered: u64,
}

/// The owner's yes to one action.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    /// The `seq` of the request.
    pub request: u64,
    /// The `seq` of the yes.
    pub seq: u64,
    /// Its time.
    pub time: Time,
    /// The paired browser that signed it, if the owner's own key did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub browser: Option<Did>,
}

/// A session, the way into it, and the sub-agent whose sandbox it is.
type Place = (Option<String>, Option<String>, Option<Did>);

impl Inquiry {
    /// Asks about the entry `seq`.
    pub fn new(seq: u64) -> Self {
        Self { state: None, account: Account::new(seq) }
    }

    /// Checks the next line of the log, as a verifier would, and takes note of it.
    pub fn replay(&mut self, line: &[u8]) -> Result<&State, Invalid> {
        self.replay_and(line, |_| ())
    }

    /// The same, after showing its entry to `look`.
    pub fn replay_and(
        &mut self,
        line: &[u8],
        look: impl FnOnce(&Entry),
    ) -> Result<&State, Invalid> {
        let entry = Entry::parse(line)?;
        look(&entry);
        let is_end = matches!(entry.action, Action::RunEnd | Action::SandboxStop);
        let state = match &mut self.state {
            Some(state) => {
                let step = state.check(entry)?;
                self.account.note(step.entry(), line);
                state.commit(step, line);
                state
            }
            none => {
                let state = none.insert(State::begin(line)?);
                self.account.note(&entry, line);
                state
            }
        };
        if is_end {
            // Kept, a run's or a sub-agent's grants would make this grow with every run.
            let chains = self.account.chains.values().flat_map(|id| self.account.chain(*id));
            let in_use: HashSet<_> = chains.map(|(_, grant)| grant.id()).collect();
            self.account.grants.retain(|id, _| state.held(*id).is_some() || in_use.contains(id));
        }
        Ok(state)
    }

    /// The answer, if the entry has come by.
    pub fn finish(self) -> Option<Why> {
        self.account.finish()
    }
}

impl Account {
    /// Asks about the entry `seq`.
    pub fn new(seq: u64) -> Self {
        Self {
            seq,
            sandboxes: HashMap::new(),
            births: HashMap::new(),
            grants: HashMap::new(),
            asked: HashMap::new(),
            approvals: BTreeMap::new(),
            chains: BTreeMap::new(),
            in_hand: HashMap::new(),
            occasions: BTreeMap::new(),
            answer: None,
        }
    }

    /// Takes note of the next entry, which is stored as `line`.
    pub fn note(&mut self, entry: &Entry, line: &[u8]) {
        if let Some(Why { activity, .. }) = &mut self.answer {
            if entry.began.is_some_and(|began| activity.open.contains_key(&began)) {
                activity.add(entry);
            }
            return;
        }
        self.note_authority(entry, line);
        let asked_by = self.note_message(entry);
        let earlier = entry.began.and_then(|began| self.chains.remove(&began));
        // A replay checks the `grant` of these alone. On any other entry it is the host's word.
        let was_allowed = entry.action.is_in_world() && entry.outcome != Outcome::Denied;
        let grant = earlier.unwrap_or(entry.grant.filter(|_| was_allowed));
        if entry.parent.is_some() {
            self.births.insert(entry.actor.clone(), entry.clone());
        }
        let births = self.births_above(&entry.actor);
        // Before the entry is added, since the end of a run takes its command away.
        let descent = (entry.seq == self.seq).then(|| self.descent(entry, &births));
        let parents = births.iter().filter_map(|birth| birth.parent.as_ref());
        for parent in parents.filter(|_| entry.action.is_in_world()) {
            let activity = self.sandboxes.entry(place(entry, parent, None)).or_default();
            activity.add(entry);
            activity.births.extend(births.iter().map(|birth| birth.seq));
        }
        let here = place(entry, &entry.actor, entry.via.clone());
        let mut nowhere = Activity::default();
        let is_deed = entry.action.is_in_world()
            || matches!(entry.action, Action::SandboxStart | Action::RunStart);
        let activity = match self.sandboxes.get_mut(&here) {
            _ if entry.session.is_none() || entry.order.is_some() => &mut nowhere,
            Some(activity) => activity,
            None if is_deed => self.sandboxes.entry(here.clone()).or_default(),
            None => &mut nowhere,
        };
        activity.add(entry);
        if let Some((descent, seqs)) = descent {
            let mut activity = activity.clone();
            let is_behind = |start: &Entry| entry.run.is_none() || start.run == entry.run;
            activity.runs.retain(is_behind);
            if activity.runs.is_empty() {
                activity.runs.extend(activity.last_run.take().filter(is_behind));
            }
            let approval = entry.approval.and_then(|request| self.approvals.get(&request).cloned());
            let (mut basis, chain): (BTreeSet<u64>, _) = self.chain(grant).into_iter().unzip();
            basis.extend(approval.iter().flat_map(|approval| [approval.request, approval.seq]));
            basis.extend(activity.runs.iter().map(|start| start.seq).chain([entry.seq]));
            basis.extend(seqs.iter().chain(&activity.births));
            basis.extend(asked_by.iter().map(|asked| asked.delivered));
            let entry = entry.clone();
            self.answer = Some(Why { entry, chain, descent, approval, asked_by, activity, basis });
        } else if entry.outcome == Outcome::Pending {
            let began = entry.began.unwrap_or(entry.seq);
            self.chains.insert(began, grant);
            self.occasions.extend(asked_by.map(|asked| (began, asked)));
        } else if let Some(request) = entry.approval {
            self.approvals.remove(&request);
        }
        if entry.action == Action::SandboxStop {
            self.births.remove(&entry.actor);
            self.sandboxes.remove(&here);
        }
    }

    /// Whether no later entry can add to the answer.
    pub fn is_complete(&self) -> bool {
        self.answer.as_ref().is_some_and(|why| why.activity.open.is_empty())
    }

    /// The answer, if the entry has come by.
    pub fn finish(self) -> Option<Why> {
        let mut why = self.answer?;
        for (seq, path) in std::mem::take(&mut why.activity.open) {
            why.activity.inputs.push(Input { seq, path, content: None, bytes: 0 });
        }
        why.basis.extend(std::mem::take(&mut why.activity.basis));
        Some(why)
    }

    fn note_authority(&mut self, entry: &Entry, line: &[u8]) {
        match (entry.order.as_ref().map(|order| &order.body), &entry.delegated) {
            (Some(Order::Grant(grant)), _) | (_, Some(grant)) => {
                self.grants.insert(grant.id(), (entry.seq, grant.clone()));
            }
            (Some(Order::Approve(hash)), _) => {
                let browser = entry.order.as_ref().and_then(|order| Some(order.by.clone()?.key));
                let (seq, time) = (entry.seq, entry.time);
                let approval = |request| Approval { request, seq, time, browser };
                self.approvals.extend(self.asked.remove(hash).map(|seq| (seq, approval(seq))));
            }
            (Some(Order::Deny(hash)), _) => _ = self.asked.remove(hash),
            _ if entry.action == Action::ApprovalRequest => {
                self.asked.insert(Digest::of(line), entry.seq);
            }
            _ => {}
        }
    }

    /// The message that was being handled when the entry's action began.
    fn note_message(&mut self, entry: &Entry) -> Option<Asked> {
        let is_of_sandbox = entry.via.is_none() && entry.order.is_none();
        let earlier = entry.began.and_then(|began| self.occasions.remove(&began));
        match entry.action {
            Action::MessageDeliver => {
                let (message, sender) = (entry.message?, entry.sender.clone()?);
                let asked =
                    Asked { message, sender, content: entry.content?, delivered: entry.seq };
                self.in_hand.insert(entry.session.clone(), asked.clone());
                Some(asked)
            }
            Action::MessageReply => self.in_hand.remove(&entry.session),
            Action::SandboxStop if entry.actor.scid().is_some() => {
                self.in_hand.remove(&entry.session);
                None
            }
            Action::MessageArrive | Action::MessageFail => None,
            _ => earlier
                .or_else(|| self.in_hand.get(&entry.session).filter(|_| is_of_sandbox).cloned()),
        }
    }

    /// The start of `agent`, if it is a sub-agent, and then those of the sub-agents above it.
    fn births_above(&self, agent: &Did) -> Vec<Entry> {
        let above = |birth: &&Entry| self.births.get(birth.parent.as_ref()?);
        std::iter::successors(self.births.get(agent), above).take(MAX_CHAIN).cloned().collect()
    }

    /// The sub-agents of these `births` from the computer down, and the entries that tell of them.
    fn descent(&self, entry: &Entry, births: &[Entry]) -> (Vec<Agent>, Vec<u64>) {
        let (mut agents, mut seqs) = (Vec::new(), Vec::new());
        for birth in births.iter().rev() {
            let Some(parent) = birth.parent.clone() else { continue };
            let activity = self.sandboxes.get(&place(entry, &birth.actor, None));
            let start = activity.and_then(|activity| activity.runs.last());
            let command = start.and_then(|start| start.command.clone());
            agents.push(Agent { did: birth.actor.clone(), parent, command });
            seqs.extend([birth].into_iter().chain(start).map(|told| told.seq));
        }
        (agents, seqs)
    }

    /// The grant `id` and those above it, the owner's first.
    fn chain(&self, id: Option<GrantId>) -> Vec<(u64, Grant)> {
        let find = |id: Option<GrantId>| self.grants.get(&id?);
        let links = std::iter::successors(find(id), |(_, grant)| find(grant.terms().parent));
        let mut chain: Vec<_> = links.take(MAX_CHAIN).cloned().collect();
        chain.reverse();
        chain
    }
}

fn place(entry: &Entry, actor: &Did, via: Option<String>) -> Place {
    (entry.session.clone(), via, Some(actor.clone()).filter(|actor| actor.scid().is_none()))
}

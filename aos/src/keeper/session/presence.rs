//! What keeps a session up, and what its agent has said about waiting.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use crate::backend::Tool;
use crate::control::{Agent, Policy};

/// Every change is told to those who watch it, as is each change to the session's mail.
#[derive(Clone, Default)]
pub(in crate::keeper) struct Presence(watch::Sender<Signs>);

#[derive(Clone, Default)]
pub(in crate::keeper) struct Signs {
    /// How many clients, connections and calls it is busy with.
    pub engagements: usize,
    /// How many `arc recv` wait.
    pub receivers: usize,
    /// When it was last busy, or roused.
    pub last_active: Option<Instant>,
    /// Whether its sandbox is down because it was told to stop.
    pub is_halted: bool,
    pub stay: Stay,
}

/// What holds for one sandbox's life.
#[derive(Clone, Default)]
pub(in crate::keeper) struct Stay {
    pub policy: Policy,
    /// What deals with messages, once a client has said.
    pub agent: Arc<Agent>,
    /// The tools that the computer always has, as a client last said.
    pub tools: Vec<Tool>,
    /// Whether it is up only because it was woken, and nobody has asked to keep it so.
    pub is_woken: bool,
    /// Whether its agent has said `arc idle`.
    pub is_idle: bool,
    /// Whether the policy has paused it, and so may resume it.
    pub is_dozing: bool,
    /// The run of `on_message` that is under way.
    pub handler: Option<String>,
}

/// Counts for as long as it lives.
pub(in crate::keeper) struct Counted(Presence, fn(&mut Signs) -> &mut usize);

impl Presence {
    pub(in crate::keeper) fn read<T>(&self, look: impl FnOnce(&Signs) -> T) -> T {
        look(&self.0.borrow())
    }

    pub(in crate::keeper) fn change(&self, change: impl FnOnce(&mut Signs)) {
        self.0.send_modify(change);
    }

    pub(in crate::keeper) fn watch(&self) -> watch::Receiver<Signs> {
        self.0.subscribe()
    }

    /// Starts the policy's times anew.
    pub(in crate::keeper) fn touch(&self) {
        self.change(|signs| signs.last_active = Some(Instant::now()));
    }

    /// The same, and ends an `arc idle`.
    pub(in crate::keeper) fn rouse(&self) {
        self.change(|signs| signs.stay.is_idle = false);
        self.touch();
    }

    /// Keeps the session up, and resumes one that its policy has paused.
    pub(in crate::keeper) fn engage(&self) -> Counted {
        self.count(|signs| &mut signs.engagements)
    }

    /// Says that the agent waits for a message.
    pub(in crate::keeper) fn receive(&self) -> Counted {
        self.touch();
        self.count(|signs| &mut signs.receivers)
    }

    fn count(&self, counter: fn(&mut Signs) -> &mut usize) -> Counted {
        self.change(|signs| *counter(signs) += 1);
        Counted(self.clone(), counter)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.change(|signs| *self.1(signs) -= 1);
        self.0.touch();
    }
}

//! A sandbox that is up: its backend's hold on it, its world, its guest and its runs.

mod boot;
mod sleep;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_afs::fuse;
use arc_guest::protocol::{FromGuest, Slot};
use parking_lot::Mutex;
use tokio::sync::mpsc;

pub(super) use self::boot::{Descent, Ingredients, Started};
use super::calls::Switchboard;
use super::child::Children;
use super::guest::Guest;
use super::net::{Allowance, Net};
use super::run::{Event, Run};
use crate::backend::{self, Tool};
use crate::control::Job;
use crate::outside::Border;
use crate::worlds::View;
use crate::{Error, ErrorKind, Result};

/// How many runs may be live in one sandbox.
const MAX_RUNS: usize = 1024;
/// How many detached runs are remembered after they end.
const MAX_ENDED: usize = 32;

pub(super) struct Sandbox {
    pub view: Arc<View>,
    pub guest: Guest,
    pub net: Net,
    pub switchboard: Arc<Switchboard>,
    pub children: Arc<Children>,
    /// A child's folder, which goes with it.
    remains: Option<PathBuf>,
    /// The variables that every run starts from.
    pub environment: BTreeMap<String, String>,
    /// How long its guest may take to be ready.
    pub patience: Duration,
    pub keeps_memory: bool,
    /// The backend and the image.
    pub made_by: (String, String),
    /// What the backend knows of why the guest has gone.
    failure: OnceLock<Error>,
    border: Arc<Border>,
    /// The backend's calls block, so only worker threads take this.
    hold: Mutex<Option<Hold>>,
    life: Mutex<Life>,
}

struct Hold {
    /// Set while it is paused.
    frozen: Option<Box<dyn Send>>,
    sandbox: Box<dyn backend::Sandbox>,
    /// The world's link to a virtual machine. The host's own kernel needs none.
    remote: Option<fuse::Remote>,
    /// The computer's own tools, and those that are shown now.
    lasting: Vec<Tool>,
    shown: Vec<Tool>,
}

#[derive(Default)]
struct Life {
    live: Vec<Arc<Run>>,
    ended: VecDeque<Arc<Run>>,
    next_slot: Slot,
    /// Whether it stays up with no run.
    kept: bool,
    paused: bool,
    idle: Allowance,
    /// Why it takes no more runs, if it is on its way down.
    closing: Option<&'static str>,
}

impl Sandbox {
    pub(super) fn session(&self) -> &str {
        self.view.door.session()
    }

    /// Has the guest listen on the literals that are granted now, and waits a short time for it.
    pub(super) async fn refresh_network(&self) {
        self.net.refresh().await;
    }

    /// The live runs, and the detached ones that ended last.
    pub(super) fn runs(&self) -> Vec<Arc<Run>> {
        let life = self.life.lock();
        life.ended.iter().chain(&life.live).cloned().collect()
    }

    /// The live runs, oldest first.
    pub(super) fn live_runs(&self) -> Vec<Arc<Run>> {
        self.life.lock().live.clone()
    }

    /// The host programs that its live runs have brought.
    pub(super) fn run_tools(&self) -> Vec<Tool> {
        union(self.life.lock().live.iter().flat_map(|run| &run.facts.tools))
    }

    pub(super) fn has_sub_agents(&self) -> bool {
        self.switchboard.has_spawns()
    }

    /// Keeps the sandbox up when it has no run.
    pub(super) fn keep(&self) {
        self.life.lock().kept = true;
    }

    pub(super) fn is_kept(&self) -> bool {
        self.life.lock().kept
    }

    pub(super) fn closing(&self) -> Option<&'static str> {
        self.life.lock().closing
    }

    /// Takes no more runs, and returns those that are live.
    pub(super) fn close(&self, cause: &'static str) -> Vec<Arc<Run>> {
        let mut life = self.life.lock();
        life.closing.get_or_insert(cause);
        life.live.clone()
    }

    /// Whether there is no reason for it to stay up.
    pub(super) fn is_spent(&self) -> bool {
        let life = self.life.lock();
        life.live.is_empty() && (!life.kept || life.closing.is_some())
    }

    pub(super) fn add(
        &self,
        job: &Job,
        log_offset: u64,
    ) -> Result<(Arc<Run>, mpsc::Receiver<Event>)> {
        let mut life = self.life.lock();
        let full = || {
            Error::new(ErrorKind::Busy, "the sandbox has too many runs").fix("wait for some to end")
        };
        let slot = life
            .next_slot
            .checked_add(1)
            .filter(|_| life.live.len() < MAX_RUNS)
            .ok_or_else(full)?;
        let (run, events) = Run::new(slot, self.guest.clone(), job, self.session(), log_offset);
        life.next_slot = slot;
        life.live.push(run.clone());
        self.view.door.enter(run.id());
        Ok((run, events))
    }

    pub(super) fn remove(&self, run: &Arc<Run>) {
        let mut life = self.life.lock();
        life.live.retain(|live| live.facts.slot != run.facts.slot);
        if run.status().detached {
            life.ended.push_back(run.clone());
            let excess = life.ended.len().saturating_sub(MAX_ENDED);
            life.ended.drain(..excess);
        }
    }

    /// Passes a message from the guest to its run. Returns whether the protocol allows it.
    pub(super) fn deliver(&self, message: FromGuest) -> bool {
        use FromGuest::{Credit, Exited, Failed, Net, Output, Prepared, Ready};
        let slot = match message {
            Prepared(slot, _)
            | Failed(slot, _)
            | Output(slot, ..)
            | Credit(slot, _)
            | FromGuest::Started(slot, _)
            | Exited(slot, _) => slot,
            Ready(_) | Net(_) => return false,
        };
        let Life { live, next_slot, idle, .. } = &mut *self.life.lock();
        match live.iter().find(|run| run.facts.slot == slot) {
            Some(run) => (message != Credit(slot, 0) || idle.spend()) && run.deliver(message),
            // A run can end here while its last messages are on their way.
            None => slot <= *next_slot && idle.spend(),
        }
    }

    /// Shows the computer's own tools, which `lasting` replaces if given, and those of the live
    /// runs. It blocks.
    pub(super) fn show_tools(&self, lasting: Option<Vec<Tool>>) -> Result<()> {
        let mut hold = self.hold.lock();
        let Some(hold) = hold.as_mut() else { return Ok(()) };
        if let Some(lasting) = lasting {
            hold.lasting = lasting;
        }
        let live = self.life.lock().live.clone();
        let wanted = union(hold.lasting.iter().chain(live.iter().flat_map(|run| &run.facts.tools)));
        if wanted != hold.shown {
            hold.sandbox.show_tools(&wanted)?;
            hold.shown = wanted;
        }
        Ok(())
    }

    /// How many processes were killed for passing the memory limit. It blocks.
    pub(super) fn memory_kills(&self) -> u64 {
        self.hold.lock().as_ref().map_or(0, |hold| hold.sandbox.memory_kills())
    }

    /// Holds every program still, until the result is dropped. It blocks.
    pub(super) fn freeze(&self) -> Result<Option<Box<dyn Send>>> {
        let mut hold = self.hold.lock();
        let running = hold.as_mut().filter(|hold| hold.frozen.is_none());
        let Some(own) = running.map(|hold| hold.sandbox.freeze()).transpose()? else {
            return Ok(None);
        };
        // They may be writing in a part of its home.
        let children = self.children.sandboxes();
        let theirs: Result<Vec<_>> = children.iter().map(|child| child.freeze()).collect();
        Ok(Some(Box::new((own, theirs?))))
    }

    /// Asks the backend why the guest has gone, before a kill hides that. It blocks.
    pub(super) fn inquire(&self) {
        let found = self.hold.lock().as_mut().and_then(|hold| hold.sandbox.failure());
        found.into_iter().for_each(|refusal| drop(self.failure.set(refusal.into())));
    }

    /// The error for a sandbox that has closed for `cause`.
    pub(super) fn failure(&self, cause: &str) -> Error {
        match self.failure.get().cloned() {
            Some(known) => Error { cause: format!("{cause}: {known}"), ..known },
            None => Error::failed(cause).fix("run `arc doctor`, and try again"),
        }
    }

    /// Ends every process, and does not wait for them.
    pub(super) fn kill(&self) {
        self.view.world.wind_down();
        if let Some(hold) = self.hold.lock().as_mut() {
            hold.sandbox.kill();
            hold.frozen = None;
        }
    }

    /// Ends every process, then settles what they left unsettled. It blocks.
    pub(super) fn destroy(&self) {
        self.view.world.wind_down();
        // The world serves until the last process is gone, so that mapped pages are written back.
        drop(self.hold.lock().take());
        let runtime = tokio::runtime::Handle::current();
        runtime.block_on(self.children.end());
        self.view.world.close();
        runtime.block_on(self.border.drain());
        // What cannot be removed now goes when the next keeper starts its first child.
        self.remains.iter().for_each(|folder| drop(arc_exports::remove_tree(folder)));
    }
}

fn union<'a>(tools: impl Iterator<Item = &'a Tool>) -> Vec<Tool> {
    let mut all = Vec::new();
    for tool in tools {
        if !all.contains(tool) {
            all.push(tool.clone());
        }
    }
    all
}

//! A sandbox that is up: its backend's hold on it, its world, its guest and its runs.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use arc_afs::fuse;
use arc_guest::protocol::{FromGuest, Slot};
use arc_spec::{Action, Entry};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Keeper;
use super::guest::Guest;
use super::net::Net;
use super::run::{Event, Run};
use crate::backend::{self, Author, Plan, Tool};
use crate::control::{Job, Machine};
use crate::outside::Border;
use crate::worlds::View;
use crate::{Context, Error, ErrorKind, Result};

/// How many runs may be live in one sandbox.
const MAX_RUNS: usize = 1024;
/// How many detached runs are remembered after they end.
const MAX_ENDED: usize = 32;

pub(super) struct Sandbox {
    pub view: Arc<View>,
    pub guest: Guest,
    pub net: Net,
    /// The variables that every run starts from.
    pub environment: BTreeMap<String, String>,
    border: Arc<Border>,
    /// The backend's calls block, so only worker threads take this.
    hold: Mutex<Option<Hold>>,
    life: Mutex<Life>,
}

struct Hold {
    sandbox: Box<dyn backend::Sandbox>,
    _served: fuse::Served,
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
    /// Why it takes no more runs, if it is on its way down.
    closing: Option<&'static str>,
}

impl Sandbox {
    /// Makes a sandbox that shows `tools` for a start, and records it. It blocks.
    pub(super) fn boot(
        keeper: &Keeper,
        machine: Machine,
        tools: Vec<Tool>,
        author: Author,
        guest: Guest,
    ) -> Result<(Self, UnixStream)> {
        let Machine { session, backend: name, image, outfit, limits, tools: lasting, uplink } =
            machine;
        let backend = backend::named(&name, &outfit)?;
        let layer = outfit.image.as_ref().map(|image| keeper.store.layer(&session, image.hex()?));
        let shown = union(lasting.iter().chain(&tools));
        let plan = Plan {
            hostname: keeper.store.name().into(),
            home: keeper.store.agent_home(&session)?,
            layer: layer.transpose()?,
            outfit,
            session: keeper.store.session(&session),
            arc_home: keeper.store.home().into(),
            private: vec![keeper.store.home().into()],
            tools: shown.clone(),
            limits,
            author,
            authority: keeper.network.certificate()?,
        };
        let booted = backend.boot(&plan)?;
        let view = keeper.worlds.open(&session, None);
        let agent = plan.outfit.agent_id();
        let served = fuse::serve(view.world.clone(), booted.world, agent, agent)
            .cannot("serve", "the world")?;
        let entry = keeper.monitor.entry(Action::SandboxStart, &session);
        keeper.monitor.record(Entry { backend: Some(name), image: Some(image), ..entry })?;
        let hold = Hold { sandbox: booted.sandbox, _served: served, lasting, shown };
        keeper.courier.uplink.lock().clone_from(&uplink);
        let border = Arc::new(Border::new(keeper.network.clone(), view.door.clone(), uplink));
        let net = Net::new(border.clone(), guest.clone());
        Ok((
            Self {
                view,
                guest,
                net,
                environment: plan.outfit.environment(),
                border,
                hold: Mutex::new(Some(hold)),
                life: Mutex::default(),
            },
            booted.channel,
        ))
    }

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

    /// Keeps the sandbox up when it has no run.
    pub(super) fn keep(&self) {
        self.life.lock().kept = true;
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
        life.live.retain(|live| live.slot != run.slot);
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
            | Exited(slot, _) => slot,
            Ready(_) | Net(_) => return false,
        };
        let life = self.life.lock();
        // A run can end here while its last messages are on their way.
        life.live
            .iter()
            .find(|run| run.slot == slot)
            .map_or(slot <= life.next_slot, |run| run.deliver(message))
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
        let wanted = union(hold.lasting.iter().chain(live.iter().flat_map(|run| &run.tools)));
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
        Ok(self.hold.lock().as_mut().map(|hold| hold.sandbox.freeze()).transpose()?)
    }

    /// Ends every process, and does not wait for them.
    pub(super) fn kill(&self) {
        self.hold.lock().iter_mut().for_each(|hold| hold.sandbox.kill());
    }

    /// Ends every process, then settles what they left unsettled. It blocks.
    pub(super) fn destroy(&self) {
        // The world serves until the last process is gone, so that mapped pages are written back.
        drop(self.hold.lock().take());
        self.view.world.close();
        tokio::runtime::Handle::current().block_on(self.border.drain());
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

//! Makes a sandbox: from its disk, or from the memory that it hibernated with.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use arc_afs::fuse::{self, Conversation, Remote};
use arc_spec::{Action, Entry};
use parking_lot::Mutex;
use rustix::fs::FileType;
use tokio::sync::mpsc;

use super::{Hold, Sandbox, union};
use crate::backend::{self, Author, Backend, Booted, Plan, Tool};
use crate::control::Machine;
use crate::keeper::Keeper;
use crate::keeper::calls::Switchboard;
use crate::keeper::child::{Children, Home};
use crate::keeper::guest::{Guest, Outbox};
use crate::keeper::memory::Memory;
use crate::keeper::net::Net;
use crate::keeper::run::{Event, Run};
use crate::monitor::Door;
use crate::worlds::View;
use crate::{Context, Error, Result, store};

/// What a sandbox is made from.
pub(in crate::keeper) struct Ingredients {
    pub machine: Machine,
    /// Those of its first run.
    pub tools: Vec<Tool>,
    pub author: Author,
    pub descent: Option<Descent>,
}

/// What a child's sandbox has in place of a session's door and disk.
pub(in crate::keeper) struct Descent {
    pub door: Arc<Door>,
    /// Its own, which is removed when it ends.
    pub folder: PathBuf,
    /// Its home, if that is a part of another's.
    pub lent: Option<Home>,
}

/// A sandbox whose guest is not yet listened to.
pub(in crate::keeper) struct Started {
    pub sandbox: Sandbox,
    pub channel: UnixStream,
    pub outbox: Outbox,
    /// The runs that woke with it.
    pub runs: Vec<(Arc<Run>, mpsc::Receiver<Event>)>,
}

impl Ingredients {
    /// Boots from the disk. If that works, records the `ends` of what could not wake, and the start.
    /// It blocks.
    pub(in crate::keeper) fn boot(&self, keeper: &Keeper, ends: &[Entry]) -> Result<Started> {
        let Machine { session, backend: name, image, tools, .. } = &self.machine;
        let (backend, plan) = self.plan(keeper, union(tools.iter().chain(&self.tools)))?;
        let booted = backend.boot(&plan)?;
        let started = self.assemble(keeper, (&*backend, plan), booted, None)?;
        ends.iter().try_for_each(|end| keeper.monitor.record(end.clone()))?;
        let entry = keeper.monitor.entry(Action::SandboxStart, session);
        keeper.monitor.record(Entry {
            backend: Some(name.clone()),
            image: Some(image.clone()),
            ..entry
        })?;
        Ok(started)
    }

    /// Boots a child's, or records that it could not. It blocks.
    pub(in crate::keeper) fn boot_child(&self, keeper: &Keeper) -> Result<Started> {
        let boot = || {
            let (backend, plan) =
                self.plan(keeper, union(self.machine.tools.iter().chain(&self.tools)))?;
            let booted = backend.boot(&plan)?;
            self.assemble(keeper, (&*backend, plan), booted, None)
        };
        let started = boot().inspect_err(|error| {
            self.descent.iter().for_each(|Descent { door, folder, .. }| {
                door.stillborn(&error.cause);
                let _ = arc_exports::remove_tree(folder);
            })
        })?;
        // What cannot be opened is absent, as it is for the parent, whose user was told.
        started.sandbox.view.refresh();
        Ok(started)
    }

    /// Wakes from the session's memory, and records it. Of its runs, the log has those in `open`.
    /// It blocks.
    pub(in crate::keeper) fn wake(&self, keeper: &Keeper, open: &[String]) -> Result<Started> {
        let Machine { session, backend: name, image, .. } = &self.machine;
        let memory = Memory::of(&keeper.store, session);
        let saved = memory.load()?;
        if saved.made_by != (name.clone(), image.clone()) {
            return Err(Error::failed("it was saved on another backend or image"));
        }
        let (backend, plan) = self.plan(keeper, saved.tools)?;
        let booted = backend.wake(&plan, &memory.machine())?;
        keeper.monitor.record(keeper.monitor.entry(Action::SandboxWake, session))?;
        let mut started = self.assemble(keeper, (&*backend, plan), booted, Some(saved.world))?;
        let Started { sandbox, runs, .. } = &mut started;
        sandbox.guest.carry_on(saved.leftover);
        sandbox.net.carry_on(saved.counts);
        let live = saved.runs.into_iter().filter(|run| open.contains(&run.facts.about.run));
        runs.extend(live.map(|run| Run::restore(run, sandbox.guest.clone())));
        let life = sandbox.life.get_mut();
        (life.kept, life.next_slot) = (true, saved.next_slot);
        life.live.extend(runs.iter().map(|(run, _)| run.clone()));
        runs.iter().for_each(|(run, _)| sandbox.view.door.enter(run.id()));
        sandbox.show_tools(None)?;
        // Its programs were held until the guest had dropped all that it may no longer see.
        drop(sandbox.freeze()?);
        Ok(started)
    }

    fn plan(&self, keeper: &Keeper, tools: Vec<Tool>) -> Result<(Box<dyn Backend>, Plan)> {
        let (Machine { session, backend, outfit, limits, .. }, store) =
            (&self.machine, &keeper.store);
        let (folder, lent) = match &self.descent {
            Some(descent) => (descent.folder.clone(), descent.lent.clone()),
            None => (store.session(session), None),
        };
        let layer = outfit.image.as_ref().map(|image| store::layer_in(&folder, image.hex()?));
        let own = Home { whole: store::home_in(&folder)?, part: None };
        let Home { whole, part } = lent.unwrap_or(own);
        let plan = Plan {
            hostname: store.name().into(),
            home: whole,
            part_of_home: part,
            layer: layer.transpose()?,
            outfit: outfit.clone(),
            session: folder,
            arc_home: store.home().into(),
            private: vec![store.home().into()],
            tools,
            limits: *limits,
            author: self.author.clone(),
            authority: keeper.network.certificate()?,
        };
        Ok((backend::named(backend, outfit)?, plan))
    }

    fn assemble(
        &self,
        keeper: &Keeper,
        (backend, plan): (&dyn Backend, Plan),
        Booted { channel, world, sandbox }: Booted,
        earlier: Option<Conversation>,
    ) -> Result<Started> {
        let Machine { session, backend: name, image, tools, uplink, .. } = self.machine.clone();
        keeper.courier.uplink.lock().clone_from(&uplink);
        let view = match &self.descent {
            Some(descent) => keeper.worlds.behind(descent.door.clone(), uplink),
            None => keeper.worlds.open(&session, None, uplink),
        };
        let (like, (guest, outbox)) = ((self.machine.clone(), self.author.clone()), Guest::new());
        let home = Home { whole: plan.home, part: plan.part_of_home };
        let children = Children::new(keeper, like, view.door.clone(), Some(home));
        view.children.get_or_init(|| children.clone());
        view.allow_shortcuts(sandbox.coverer(), plan.outfit.agent_id());
        let remote = serve(&view, world, plan.outfit.agent_id(), earlier, guest.clone());
        let remote = remote.cannot("serve", "the world")?;
        let border = view.border.clone();
        let environment = plan.outfit.environment();
        let hold = Hold { frozen: None, sandbox, remote, lasting: tools, shown: plan.tools };
        let switchboard = Arc::new(Switchboard::new(border.clone()));
        let sandbox = Sandbox {
            view,
            net: Net::new(border.clone(), switchboard.clone(), guest.clone()),
            switchboard,
            children,
            remains: self.descent.as_ref().map(|descent| descent.folder.clone()),
            guest,
            environment,
            patience: backend.patience(),
            keeps_memory: backend.keeps_memory(),
            made_by: (name, image),
            failure: Default::default(),
            border,
            hold: Mutex::new(Some(hold)),
            life: Mutex::default(),
        };
        Ok(Started { sandbox, channel, outbox, runs: Vec::new() })
    }
}

/// Behind a socket is a guest's kernel, which is not trusted. Behind a device is the host's own.
fn serve(
    view: &View,
    connection: OwnedFd,
    agent: u32,
    earlier: Option<Conversation>,
    guest: Guest,
) -> std::io::Result<Option<Remote>> {
    if FileType::from_raw_mode(rustix::fs::fstat(&connection)?.st_mode) != FileType::Socket {
        return fuse::serve(view.world.clone(), connection, agent, agent).map(|_| None);
    }
    if earlier.is_some() {
        view.refresh();
    }
    Remote::serve(view.world.clone(), connection, agent, earlier, move |_| guest.disown()).map(Some)
}

//! A session's sleep. A pause keeps its memory where it is, and hibernation writes it to disk.

use std::sync::Arc;

use arc_spec::{Action, Did, Entry, Text};

use super::{STOPPED, Session};
use crate::keeper::Keeper;
use crate::keeper::memory::Memory;
use crate::keeper::run::Event;
use crate::keeper::sandbox::{Ingredients, Sandbox, Started};
use crate::{Error, ErrorKind, Result, bell};

const UNSAVED: &str = "the sandbox's memory could not be saved";
const UNUSABLE: &str = "its saved memory could not be used";

impl Session {
    pub(in crate::keeper) async fn pause(&self, keeper: &Arc<Keeper>, name: &str) -> Result<()> {
        let _changing = self.settled(keeper).await?;
        let sandbox = self.awake(keeper, name).await?;
        // From now on it is paused on the user's word.
        self.presence.change(|signs| signs.stay.is_dozing = false);
        self.hold_still(keeper, &sandbox).await
    }

    /// The caller holds the lock.
    pub(super) async fn hold_still(
        &self,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
    ) -> Result<()> {
        if sandbox.is_paused() {
            return Ok(());
        }
        let (entry, sandbox) =
            (keeper.monitor.entry(Action::SandboxPause, sandbox.session()), sandbox.clone());
        let pause = move |keeper: &Keeper| {
            sandbox.set_paused(true)?;
            keeper.monitor.record(entry).inspect_err(|_| drop(sandbox.set_paused(false)))
        };
        keeper.blocking(pause).await.map(|()| bell::ring(&keeper.store))
    }

    /// The caller holds the lock.
    pub(super) async fn resume(&self, keeper: &Arc<Keeper>, sandbox: &Arc<Sandbox>) -> Result<()> {
        if !sandbox.is_paused() {
            return Ok(());
        }
        keeper.monitor.record(keeper.monitor.entry(Action::SandboxResume, sandbox.session()))?;
        let sandbox = sandbox.clone();
        keeper.blocking(move |_| sandbox.set_paused(false)).await?;
        self.presence.change(|signs| signs.stay.is_dozing = false);
        self.presence.touch();
        bell::ring(&keeper.store);
        Ok(())
    }

    pub(in crate::keeper) async fn hibernate(
        &self,
        keeper: &Arc<Keeper>,
        name: &str,
    ) -> Result<()> {
        let _changing = self.settled(keeper).await?;
        self.save(keeper, name).await
    }

    /// Hibernates it. The caller holds the lock.
    pub(super) async fn save(&self, keeper: &Arc<Keeper>, name: &str) -> Result<()> {
        if keeper.is_asleep(name) {
            return Ok(());
        }
        let (sandbox, computer) = (self.awake(keeper, name).await?, keeper.store.name());
        if !sandbox.keeps_memory {
            return Err(Error::failed("this backend cannot keep memory on disk").fix(format!(
                "use `arc pause` or `arc stop`, or `arc set {computer} --backend qemu`"
            )));
        }
        let live = || sandbox.runs().into_iter().filter(|run| run.status().status.is_none());
        if let Some(run) = live().find(|run| !run.is_unattended()) {
            return Err(Error::new(ErrorKind::Busy, format!("a client waits on run {}", run.id()))
                .fix("let it end, or start such runs with --detach"));
        }
        if sandbox.view.has_had_vault.load(std::sync::atomic::Ordering::SeqCst) {
            let cause = "its memory may hold a vault's files, which must not reach the disk";
            return Err(Error::new(ErrorKind::Busy, cause).fix("use `arc pause` or `arc stop`"));
        }
        if sandbox.has_sub_agents() {
            return Err(Error::new(ErrorKind::Busy, "a sub-agent is running, and cannot be saved")
                .fix("let it end, or use `arc pause`"));
        }

        let (saving, memory) = (sandbox.clone(), Memory::of(&keeper.store, name));
        let save_machine = move |_: &Keeper| {
            let was_paused = saving.is_paused();
            let saved = memory.prepare().and_then(|()| saving.set_paused(true)).and_then(|()| {
                saving.guest.rest(true);
                saving.save_machine(&memory.machine())
            });
            saved.inspect_err(|_| {
                memory.discard();
                saving.guest.rest(false);
                drop(saving.set_paused(was_paused));
            })
        };
        keeper.blocking(save_machine).await?;

        // From here on the sandbox is either hibernated or lost.
        let (saving, memory) = (sandbox.clone(), Memory::of(&keeper.store, name));
        let entry = keeper.monitor.entry(Action::SandboxHibernate, name);
        let save_rest = move |keeper: &Keeper| {
            let saved = saving.save_rest().ok_or_else(|| Error::failed(UNSAVED));
            saving.destroy();
            let stored = saved.and_then(|saved| memory.store(&saved));
            stored.and_then(|()| keeper.monitor.record(entry)).inspect_err(|_| memory.discard())
        };
        if let Err(error) = keeper.blocking(save_rest).await {
            self.end(keeper, &sandbox, UNSAVED).await;
            return Err(Error {
                cause: format!("{error}; it has stopped, and its disk is kept"),
                ..error
            });
        }
        live().for_each(|run| _ = run.happen(Event::Hibernated));
        self.vacate(keeper, true);
        keeper.blocking(|keeper| keeper.monitor.seal()).await
    }

    /// Makes a session that is down a hibernated one, with the memory that `source` saved.
    pub(in crate::keeper) async fn adopt(
        &self,
        keeper: &Keeper,
        name: &str,
        source: &Did,
    ) -> Result<()> {
        let _changing = self.settled(keeper).await?;
        let saved = Memory::of(&keeper.store, name).load()?;
        let (entry, (backend, image)) =
            (|action| keeper.monitor.entry(action, name), saved.made_by);
        let start = Entry {
            backend: Some(backend),
            image: Some(image),
            source: Some(Text::from_bytes(source.as_str().as_bytes())),
            ..entry(Action::SandboxStart)
        };
        let runs = saved.runs.into_iter().map(|run| {
            let (id, (command, command_hash)) = (run.facts.about.run, run.facts.recorded);
            Entry { run: Some(id), command: Some(command), command_hash, ..entry(Action::RunStart) }
        });
        let mut entries = [start].into_iter().chain(runs).chain([entry(Action::SandboxHibernate)]);
        entries.try_for_each(|entry| keeper.monitor.record(entry))
    }

    /// Stops it if it is hibernated.
    pub(in crate::keeper) async fn stop_asleep(&self, keeper: &Keeper, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        forget(keeper, name, STOPPED)
    }

    async fn awake(&self, keeper: &Keeper, name: &str) -> Result<Arc<Sandbox>> {
        let computer = keeper.store.name();
        let down = || {
            let state = if keeper.is_asleep(name) { "hibernated" } else { "not running" };
            Error::input(format!("the session {name} of {computer} is {state}"))
                .fix(format!("arc start {computer} --session {name}"))
        };
        let sandbox = self.sandbox().ok_or_else(down)?;
        let is_ready = tokio::time::timeout(sandbox.patience, sandbox.guest.ready()).await;
        if is_ready == Ok(true) { Ok(sandbox) } else { Err(down()) }
    }
}

/// Wakes a session that is hibernated. If it is not, or that fails, boots it, and then says why.
/// It blocks.
pub(super) fn wake_or_boot(
    keeper: &Keeper,
    from: &Ingredients,
) -> (Result<Started>, Option<Error>) {
    let session = &from.machine.session;
    let ends = keeper.monitor.read(|state| state.never_woken(session, UNUSABLE));
    if ends.is_empty() {
        return (from.boot(keeper, &[]), None);
    }
    let open: Vec<String> = ends.iter().filter_map(|end| end.run.clone()).collect();
    let woken = from.wake(keeper, &open);
    let (started, failure) = match woken {
        // What stops a boot too, such as a missing program, may pass. So the memory is kept.
        Err(error) if keeper.is_asleep(session) => (from.boot(keeper, &ends), Some(error)),
        Err(error) => {
            let ended = ends.into_iter().try_for_each(|end| keeper.monitor.report(end));
            (ended.and_then(|()| from.boot(keeper, &[])), Some(error))
        }
        woken => (woken, None),
    };
    if keeper.is_asleep(session) {
        return (started, None);
    }
    Memory::of(&keeper.store, session).discard_soon();
    let name = keeper.store.name();
    let notice = |error| {
        format!("{name} boots from its disk, without its programs, since {UNUSABLE}: {error}")
    };
    (started, failure.map(notice).map(Error::failed))
}

/// Ends the sandbox and the runs of a session that is hibernated, without waking it.
pub(super) fn forget(keeper: &Keeper, session: &str, reason: &str) -> Result<()> {
    let ends = keeper.monitor.read(|state| state.never_woken(session, reason));
    // First, since the memory may be what fills the disk. Without it, a wake is a boot.
    Memory::of(&keeper.store, session).discard();
    ends.into_iter().try_for_each(|end| keeper.monitor.record(end))?;
    bell::ring(&keeper.store);
    Ok(())
}

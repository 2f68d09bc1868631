//! The life of a session's sandbox: it starts for the first run, and stops after the last.

mod agent;
mod presence;
mod sleep;
mod steward;

use std::sync::Arc;
use std::time::Duration;

use arc_spec::{Action, Entry, Outcome, SignedOrder};
use rustix::process::Signal;
use tokio::sync::{Mutex, MutexGuard, mpsc, watch};

pub(super) use self::agent::running;
use self::presence::{Presence, Stay};
use super::client::{Client, Turn};
use super::guest;
use super::run::{Event, Run, Viewer};
use super::sandbox::{Ingredients, Sandbox, Started};
use super::supervisor::Supervisor;
use super::{Keeper, wire};
use crate::backend::{self, Tool};
use crate::control::{Job, Machine};
use crate::{Context, Error, ErrorKind, Result, bell};

/// Why a sandbox closes when its owner stops it.
pub(super) const STOPPED: &str = "the computer was stopped";
const LATE: &str = "the sandbox did not start in time";

/// A run, the view of it, and which sources could not be opened for it.
type Launched = (Arc<Run>, Viewer, Vec<Error>);

#[derive(Default)]
pub(super) struct Session {
    pub presence: Presence,
    /// Held by its one open desk. It has the monitor's calm at the last delivery.
    pub mail: Mutex<Option<u64>>,
    /// Held while the sandbox starts or stops, and while a run joins or leaves it.
    changing: Mutex<()>,
    sandbox: watch::Sender<Option<Arc<Sandbox>>>,
}

impl Session {
    pub(super) fn sandbox(&self) -> Option<Arc<Sandbox>> {
        self.sandbox.borrow().clone()
    }

    /// Whether `sandbox` is up, and neither paused nor on its way down.
    pub(super) fn is_awake(&self, sandbox: &Arc<Sandbox>) -> bool {
        self.has(sandbox) && sandbox.closing().is_none() && !sandbox.is_paused()
    }

    fn has(&self, sandbox: &Arc<Sandbox>) -> bool {
        self.sandbox().is_some_and(|current| Arc::ptr_eq(&current, sandbox))
    }

    /// Waits until a sandbox that has no run yet can be used, or says why it cannot.
    async fn until_ready(
        &self,
        keeper: &Arc<Keeper>,
        sandbox: Arc<Sandbox>,
        client: &mut Client,
    ) -> Result<()> {
        let is_ready = tokio::time::timeout(sandbox.patience, sandbox.guest.ready()).await;
        if is_ready != Ok(true) {
            self.gone(&sandbox).await;
            return Err(sandbox.failure(sandbox.closing().unwrap_or(guest::GONE)));
        }
        sandbox.refresh_network().await;
        client.notify(keeper.blocking(move |_| sandbox.view.refresh()).await).await;
        Ok(())
    }

    /// Starts a run, after the orders that mount and grant for it.
    pub(super) async fn run(
        self: Arc<Self>,
        keeper: &Arc<Keeper>,
        machine: Machine,
        job: Job,
        (orders, turn): (Vec<SignedOrder>, Turn<'_>),
        client: &mut Client,
    ) -> Result<(Arc<Run>, Viewer)> {
        // Waiting with the turn would hold up a revocation.
        if turn.is_some() && self.sandbox().is_some_and(|sandbox| sandbox.closing().is_some()) {
            return Err(Error::new(ErrorKind::Busy, "the sandbox is stopping").fix("try again"));
        }
        let _changing = self.settled(keeper).await?;
        let (session, lasting) = (machine.session.clone(), machine.tools.clone());
        let has_mounts = !orders.is_empty();
        let log_offset = keeper.monitor.length();
        let joined = async {
            if has_mounts {
                keeper.monitor.obey(orders, Some(&session))?;
            }
            drop(turn);
            let sandbox = self.up(keeper, machine, job.tools.clone(), client).await?;
            sandbox.add(&job, log_offset).map(|added| (sandbox, added))
        };
        let (sandbox, added) = match joined.await {
            Ok(joined) => joined,
            Err(error) => return Err(abandon(keeper, &session, &job.id, error).await),
        };
        self.presence.change(|signs| signs.stay.is_woken &= !job.detach);
        let (run, viewer, notices) =
            self.supervise(keeper, sandbox, (job, lasting), added, has_mounts).await?;
        client.notify(notices).await;
        Ok((run, viewer))
    }

    /// Readies the sandbox for a run that was added to it, and sees that through.
    async fn supervise(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        sandbox: Arc<Sandbox>,
        (mut job, lasting): (Job, Vec<Tool>),
        (run, events): (Arc<Run>, mpsc::Receiver<Event>),
        has_mounts: bool,
    ) -> Result<Launched> {
        let ready = {
            let (sandbox, lasting) = (sandbox.clone(), lasting.clone());
            keeper.blocking(move |keeper| {
                sandbox.show_tools(Some(lasting))?;
                if has_mounts {
                    keeper.worlds.refresh();
                }
                Ok((sandbox.view.refresh(), sandbox.memory_kills()))
            })
        };
        let (notices, memory_kills) = match ready.await {
            Ok((notices, memory_kills)) => (notices, Ok(memory_kills)),
            Err(error) => (Vec::new(), Err(error)),
        };
        keeper.network.lend(run.id(), std::mem::take(&mut job.secrets));
        let supervisor = Supervisor {
            keeper: keeper.clone(),
            session: self.clone(),
            sandbox,
            run: run.clone(),
            has_mounts,
        };
        supervisor.launch(job, lasting, memory_kills, events).map(|viewer| (run, viewer, notices))
    }

    /// Boots a child's sandbox, whose start is recorded, for its one run. The caller holds the lock.
    pub(super) async fn run_child(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        ingredients: Ingredients,
        job: Job,
    ) -> Result<(Arc<Run>, Viewer)> {
        let lasting = ingredients.machine.tools.clone();
        let started = keeper.blocking(move |keeper| ingredients.boot_child(keeper)).await?;
        let sandbox = self.listen(keeper, started);
        let (run, events) = sandbox.add(&job, 0)?;
        let (keeper, session) = (keeper.clone(), self.clone());
        let supervisor =
            Supervisor { keeper, session, sandbox, run: run.clone(), has_mounts: false };
        supervisor.launch(job, lasting, Ok(0), events).map(|viewer| (run, viewer))
    }

    /// Asks the runs to end, and after `grace` ends the sandbox under them.
    pub(super) async fn stop(&self, keeper: &Arc<Keeper>, grace: Duration) {
        self.stop_holding(keeper, grace, self.lock().await).await;
    }

    async fn stop_holding(
        &self,
        keeper: &Arc<Keeper>,
        grace: Duration,
        changing: MutexGuard<'_, ()>,
    ) {
        let Some(sandbox) = self.sandbox() else { return };
        // A program that is held cannot take a signal. If it cannot be let go, it is killed below.
        let _ = self.resume(keeper, &sandbox).await;
        for run in sandbox.close(STOPPED) {
            run.signal(Signal::TERM.as_raw());
        }
        self.stop_if_spent(keeper, &sandbox).await;
        drop(changing);
        if tokio::time::timeout(grace, self.gone(&sandbox)).await.is_err() {
            let doomed = sandbox.clone();
            keeper.blocking(move |_| doomed.kill()).await;
            self.gone(&sandbox).await;
        }
    }

    /// Keeps the disk from changing until the result is dropped: if `stop`, by stopping the
    /// sandbox, and else by holding it still.
    pub(super) async fn hold(
        &self,
        keeper: &Arc<Keeper>,
        name: &str,
        stop: bool,
    ) -> Result<(Option<Box<dyn Send>>, MutexGuard<'_, ()>)> {
        loop {
            let changing = self.settled(keeper).await?;
            match self.sandbox() {
                None if stop => {
                    sleep::forget(keeper, name, STOPPED)?;
                    return Ok((None, changing));
                }
                None => return Ok((None, changing)),
                Some(sandbox) if !stop => {
                    return Ok((keeper.blocking(move |_| sandbox.freeze()).await?, changing));
                }
                Some(_) => drop(changing),
            }
            self.stop(keeper, super::QUIT_GRACE).await;
        }
    }

    /// Holds off every other change to the session.
    pub(super) async fn lock(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().await
    }

    /// Records that a sandbox which was destroyed has stopped. The caller holds the lock.
    pub(super) fn stopped(&self, keeper: &Keeper, sandbox: &Sandbox) {
        let reason = sandbox.closing().filter(|cause| *cause != STOPPED).map(String::from);
        let outcome = if reason.is_some() { Outcome::Failed } else { Outcome::Ok };
        // If there is no room, the entry is owed, and the next keeper writes it at the latest.
        let _ = keeper.monitor.report(Entry {
            outcome,
            reason,
            ..sandbox.view.door.about(Action::SandboxStop)
        });
        self.vacate(keeper, sandbox.closing() == Some(STOPPED));
    }

    /// Tells all who wait that the sandbox is gone.
    fn vacate(&self, keeper: &Keeper, is_halted: bool) {
        self.sandbox.send_replace(None);
        self.presence.change(|signs| signs.is_halted = is_halted);
        keeper.stopped.notify_one();
        bell::ring(&keeper.store);
    }

    /// Takes the lock at a time when no sandbox is on its way down.
    async fn settled(&self, keeper: &Keeper) -> Result<MutexGuard<'_, ()>> {
        loop {
            let changing = self.changing.lock().await;
            if *keeper.quitting.borrow() {
                return Err(
                    Error::new(ErrorKind::Busy, "the keeper is shutting down").fix("try again")
                );
            }
            let Some(closing) = self.sandbox().filter(|sandbox| sandbox.closing().is_some()) else {
                return Ok(changing);
            };
            drop(changing);
            self.gone(&closing).await;
        }
    }

    async fn up(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        machine: Machine,
        tools: Vec<Tool>,
        client: &mut Client,
    ) -> Result<Arc<Sandbox>> {
        keeper.network.set_prices(machine.uplink.prices.as_deref())?;
        if let Some(sandbox) = self.sandbox() {
            // Whoever chose another backend counts on its isolation.
            if sandbox.made_by.0 != machine.backend {
                let (name, old) = (keeper.store.name(), &sandbox.made_by.0);
                let cause =
                    format!("{name} is set to {}, and is still running on {old}", machine.backend);
                return Err(
                    Error::new(ErrorKind::Busy, cause).fix(format!("arc stop {name} --all"))
                );
            }
            self.presence.change(|signs| signs.stay.policy = machine.policy);
            return self.resume(keeper, &sandbox).await.map(|()| sandbox);
        }
        let backend = backend::named(&machine.backend, &machine.outfit);
        let warm_up = keeper.blocking(move |_| backend.map(|backend| backend.warm_up()));
        let author = tokio::join!(client.author(), warm_up).0?;
        let stay = Stay { policy: machine.policy, ..Stay::default() };
        let ingredients = Ingredients { machine, tools, author, descent: None };
        let (started, notice) =
            keeper.blocking(move |keeper| sleep::wake_or_boot(keeper, &ingredients)).await;
        client.notify(notice.into_iter().collect()).await;
        let started = started?;
        started
            .sandbox
            .switchboard
            .session
            .get_or_init(|| (keeper.me.clone(), Arc::downgrade(self)));
        self.presence.change(|signs| (signs.stay, signs.is_halted) = (stay, false));
        self.presence.touch();
        let sandbox = self.listen(keeper, started);
        if self.has_mail(keeper, &sandbox) {
            sandbox.view.postscript.explain_messages(false);
        }
        tokio::spawn(self.clone().steward(keeper.clone(), sandbox.clone()));
        bell::ring(&keeper.store);
        Ok(sandbox)
    }

    /// Makes a new sandbox the session's, and talks with its guest until that is gone.
    fn listen(self: &Arc<Self>, keeper: &Arc<Keeper>, started: Started) -> Arc<Sandbox> {
        let Started { sandbox, channel, outbox, runs } = started;
        let sandbox = Arc::new(sandbox);
        sandbox.switchboard.sandbox.get_or_init(|| Arc::downgrade(&sandbox));
        self.sandbox.send_replace(Some(sandbox.clone()));
        for (run, events) in runs {
            let (keeper, session, sandbox) = (keeper.clone(), self.clone(), sandbox.clone());
            tokio::spawn(
                Supervisor { keeper, session, sandbox, run, has_mounts: true }.carry_on(events),
            );
        }
        let (session, keeper, watched) = (self.clone(), keeper.clone(), sandbox.clone());
        let channel = wire::adopt(channel).cannot("reach", "the guest");
        tokio::spawn(async move {
            let late = async {
                if tokio::time::timeout(watched.patience, watched.guest.ready()).await.is_ok() {
                    std::future::pending().await
                }
            };
            let deliver = |message| watched.deliver(message);
            let cause = match channel {
                Ok(channel) => tokio::select! {
                    cause = guest::converse(deliver, &watched.net, channel, outbox) => cause,
                    () = late => LATE,
                },
                Err(_) => "the keeper cannot reach the sandbox",
            };
            session.lost(&keeper, &watched, cause).await;
        });
        sandbox
    }

    /// Ends the runs of a sandbox whose guest is gone, or cannot be trusted to speak any more.
    async fn lost(&self, keeper: &Arc<Keeper>, sandbox: &Arc<Sandbox>, cause: &'static str) {
        let _changing = self.changing.lock().await;
        if self.has(sandbox) {
            self.end(keeper, sandbox, cause).await;
        }
    }

    /// Kills a sandbox under its runs. The caller holds the lock.
    async fn end(&self, keeper: &Arc<Keeper>, sandbox: &Arc<Sandbox>, cause: &'static str) {
        let doomed = sandbox.clone();
        let kill = move |_: &Keeper| {
            if doomed.closing().is_none() && [guest::GONE, LATE].contains(&cause) {
                doomed.inquire();
            }
            doomed.kill();
        };
        keeper.blocking(kill).await;
        for run in sandbox.close(cause) {
            run.happen(Event::Lost(sandbox.closing().unwrap_or(cause)));
        }
        self.stop_if_spent(keeper, sandbox).await;
    }

    async fn stop_if_spent(&self, keeper: &Arc<Keeper>, sandbox: &Arc<Sandbox>) {
        if sandbox.is_spent() {
            let spent = sandbox.clone();
            keeper.blocking(move |_| spent.destroy()).await;
            self.stopped(keeper, sandbox);
        }
    }

    async fn gone(&self, sandbox: &Arc<Sandbox>) {
        let mut current = self.sandbox.subscribe();
        let _ = current
            .wait_for(|current| {
                !current.as_ref().is_some_and(|current| Arc::ptr_eq(current, sandbox))
            })
            .await;
    }
}

/// Ends the mounts of a run that never got into a sandbox, and passes the reason on.
async fn abandon(keeper: &Arc<Keeper>, session: &str, run: &str, error: Error) -> Error {
    let run = Some(run.to_owned());
    if keeper.monitor.read(|state| state.mounts().iter().any(|mounted| mounted.mount.run == run)) {
        let entry = keeper.monitor.entry(Action::RunEnd, session);
        let _ = keeper.monitor.report(Entry {
            run,
            outcome: Outcome::Failed,
            reason: Some("it could not start".into()),
            ..entry
        });
        keeper.enforce().await;
    }
    error
}

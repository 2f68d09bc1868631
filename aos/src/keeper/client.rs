//! One client's connection, from its request to its last reply.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_afs::fuse;
use arc_spec::SignedOrder;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::MutexGuard;

use super::desk::Desk;
use super::port::{self, Forwarder};
use super::run::{Run, Viewer};
use super::{Keeper, hello, wire};
use crate::backend::Author;
use crate::control::{Reply, Request, Status, Steer, Uplink};
use crate::mail::Mailbox;
use crate::{Context, Error, ErrorKind, Result, spare};

/// How long a client may keep others waiting. One that is suspended loses its place.
const ANSWER_TIME: Duration = Duration::from_secs(30);

pub(super) struct Client {
    receiver: wire::Receiver,
    sender: wire::Sender,
}

/// The right to give the next orders.
pub(super) type Turn<'a> = Option<MutexGuard<'a, ()>>;

/// Serves a connection, and returns it still open: its closing tells the client that all is done.
pub(super) async fn attend(keeper: Arc<Keeper>, stream: UnixStream) -> Client {
    let (receiver, sender) = wire::split(stream);
    let mut client = Client { receiver, sender };
    let _ = client.sender.send(&hello()).await;
    match client.serve(&keeper).await {
        Ok(None) => {}
        Ok(Some(reply)) => client.tell(&reply).await,
        Err(error) => client.tell(&Reply::Failed(error)).await,
    }
    client
}

impl Client {
    pub(super) async fn author(&mut self) -> Result<Author> {
        self.tell(&Reply::Cold).await;
        match self.request().await? {
            Request::Author(author) => Ok(author),
            _ => Err(out_of_place()),
        }
    }

    pub(super) async fn notify(&mut self, notices: Vec<Error>) {
        for notice in notices {
            self.tell(&Reply::Notice(notice)).await;
        }
    }

    async fn serve(&mut self, keeper: &Arc<Keeper>) -> Result<Option<Reply>> {
        let (mut request, mut turn) = (self.request().await?, None);
        loop {
            match request {
                Request::Turn if turn.is_none() => {
                    turn = Some(keeper.turn.lock().await);
                    self.tell(&Reply::Done).await;
                }
                Request::Unlock(keys) => {
                    keys.into_iter().for_each(|key| keeper.worlds.keyring.add(key, false))
                }
                _ => break,
            }
            request = self.request().await?;
        }
        if let Some(session) = request.uses() {
            spare::claim(&keeper.store, session)?;
        }
        match request {
            Request::Status => return Ok(Some(Reply::Status(status(keeper)))),
            Request::Obey(orders) => {
                let orders = decode(&orders)?;
                let released = keeper.expect(&orders)?;
                keeper.monitor.obey(orders, None)?;
                drop(turn);
                keeper.enforce().await;
                keeper.network.forget_answered();
                keeper.blocking(|keeper| keeper.monitor.seal()).await?;
                keeper.open_vaults(released).await;
            }
            Request::Offer => return Ok(Some(Reply::Offered(keeper.offer_key()))),
            Request::Lock(only) => keeper.close_vaults(only.as_deref()).await?,
            Request::Summon(summons) => {
                let session = keeper.session(&summons.machine.session);
                return Ok(Some(Reply::Summoned(session.summon(keeper, *summons, self).await?)));
            }
            Request::Post(letter, summons) => {
                let (session, name) = (keeper.session(&letter.session), letter.session.clone());
                let message = Desk::open(keeper, &session, &name).await.post(letter).await?;
                let is_open = !message.state.is_final();
                self.tell(&Reply::Posted(Box::new(message))).await;
                if let Some(summons) = summons.filter(|_| is_open) {
                    session.summon(keeper, *summons, self).await?;
                }
            }
            Request::Await(name, id, timeout, would_wake) => {
                let (session, mailbox) = (keeper.session(&name), Mailbox::of(&keeper.store, &name));
                tokio::select! {
                    biased;
                    () = self.until_done(keeper) => {
                        return Err(Error::new(ErrorKind::Busy, "the keeper was told to end"));
                    }
                    awaited = session.await_reply(mailbox, id, would_wake) => awaited?,
                    () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => {}
                }
            }
            Request::Sleep(name, at_most) => {
                keeper.session(&name).yield_up(keeper, &name, at_most).await?
            }
            Request::Stop(only, grace) => {
                keeper.stop(only.as_deref(), grace).await;
                let asleep = keeper.monitor.read(|state| state.asleep().to_vec());
                for name in asleep.iter().filter(|name| only.iter().all(|only| only == *name)) {
                    keeper.session(name).stop_asleep(keeper, name).await?;
                }
                if only.is_none() {
                    keeper.close_vaults(None).await?;
                }
            }
            Request::Pause(name) => keeper.session(&name).pause(keeper, &name).await?,
            Request::Hibernate(name) => keeper.session(&name).hibernate(keeper, &name).await?,
            Request::Adopt(name, source) => {
                keeper.session(&name).adopt(keeper, &name, &source).await?
            }
            Request::Port(session, port) => {
                let forwarder = Forwarder::open(keeper, &session, None, port).await?;
                self.tell(&Reply::Listening(forwarder.port.host)).await;
                self.until_done(keeper).await;
            }
            Request::Dial(summons, port) => {
                let name = summons.machine.session.clone();
                let session = keeper.session(&name);
                let _busy = session.presence.engage();
                session.summon(keeper, *summons, self).await?;
                let (mut inner, _open) = port::reach(keeper, &name, port).await?;
                self.tell(&Reply::Done).await;
                let mut outer = wire::unframed(&mut self.receiver, &mut self.sender);
                if outer.read_u8().await.is_ok() {
                    let _ = tokio::io::copy_bidirectional(&mut outer, &mut inner).await;
                }
                return Ok(None);
            }
            Request::Quit => keeper.quit(Duration::ZERO).await,
            Request::Run(machine, job, orders) => {
                let (session, orders) = (keeper.session(&machine.session), decode(&orders)?);
                let (run, viewer) =
                    session.run(keeper, *machine, *job, (orders, turn), self).await?;
                self.view(keeper, &run, viewer).await;
                return Ok(None);
            }
            Request::Attach(id) => {
                let run = find(keeper, &id)?;
                self.view(keeper, &run, run.attach()?).await;
                return Ok(None);
            }
            Request::Kill(id, signal) => find(keeper, &id)?.kill(signal)?,
            Request::World(session, mountpoint, uplink) => {
                self.mount_world(keeper, &session, mountpoint.into(), uplink).await?
            }
            Request::Visit(machine) => {
                let (visit, notices) = keeper.begin_visit(*machine).await;
                self.notify(notices).await;
                self.tell(&Reply::Visiting(visit)).await;
                self.until_done(keeper).await;
                keeper.end_visit(visit).await;
            }
            Request::Task(visit, task) => {
                return tokio::select! {
                    outcome = keeper.perform(visit, task) => Ok(Some(Reply::Performed(outcome))),
                    () = self.until_done(keeper) => Ok(None),
                };
            }
            Request::Hold(name, stop) => {
                let session = keeper.session(&name);
                let _held = session.hold(keeper, &name, stop).await?;
                self.tell(&Reply::Done).await;
                // Reading a disk can take long, so there is no limit on the wait.
                while let Ok(Request::Note(entry)) = self.receiver.next().await {
                    self.tell(&note(keeper, &entry).await?).await;
                }
                return Ok(None);
            }
            Request::Note(entry) => {
                let noted = note(keeper, &entry).await?;
                keeper.enforce().await;
                return Ok(Some(noted));
            }
            Request::Turn | Request::Unlock(_) | Request::Author(_) => return Err(out_of_place()),
        }
        Ok(Some(Reply::Done))
    }

    /// Passes a run's output out and its input in, until it ends or the client lets go.
    async fn view(&mut self, keeper: &Keeper, run: &Arc<Run>, mut viewer: Viewer) {
        let session = keeper.session(&run.facts.about.session);
        let _busy = session.presence.engage();
        let Self { receiver, sender } = self;
        let outward = async {
            while let Some(reply) = viewer.next().await
                && sender.send(&reply).await.is_ok()
            {}
        };
        let inward = async {
            while let Ok(steer) = receiver.next().await {
                if let (Steer::Input(_), Some(sandbox)) = (&steer, session.sandbox()) {
                    sandbox.view.door.catch_up().await;
                }
                run.steer(steer);
            }
        };
        tokio::select! { biased; () = outward => (), () = inward => () }
    }

    async fn mount_world(
        &mut self,
        keeper: &Arc<Keeper>,
        session: &str,
        mountpoint: PathBuf,
        uplink: Uplink,
    ) -> Result<()> {
        let view = keeper.worlds.open(session, Some("world"), uplink);
        let world = view.world.clone();
        let mount = {
            let view = view.clone();
            move |_: &Keeper| {
                let notices = view.refresh();
                let mounted = fuse::mount(view.world.clone(), &mountpoint);
                mounted
                    .map(|mounted| (mounted, notices))
                    .cannot("mount the world on", mountpoint.display())
            }
        };
        let (mounted, notices) =
            keeper.blocking(mount).await.map_err(|error| error.fix("run `arc doctor`"))?;
        self.notify(notices).await;
        self.tell(&Reply::Done).await;
        self.until_done(keeper).await;
        let unmount = move |_: &Keeper| {
            drop(mounted);
            world.close();
        };
        keeper.blocking(unmount).await;
        view.border.drain().await;
        Ok(())
    }

    /// Waits until the client hangs up, or the keeper is told to quit.
    async fn until_done(&mut self, keeper: &Keeper) {
        let mut quitting = keeper.quitting.subscribe();
        tokio::select! {
            _ = self.receiver.next::<Request>() => (),
            _ = quitting.wait_for(|quitting| *quitting) => (),
        }
    }

    async fn request(&mut self) -> Result<Request> {
        let late = |_| {
            Error::new(ErrorKind::Busy, "the keeper could not wait any longer for this command")
                .fix("try again")
        };
        tokio::time::timeout(ANSWER_TIME, self.receiver.next())
            .await
            .map_err(late)?
            .cannot("read", "the request")
    }

    /// A client that has gone is noticed at the next read.
    async fn tell(&mut self, reply: &Reply) {
        let _ = self.sender.send(reply).await;
    }
}

async fn note(keeper: &Keeper, entry: &str) -> Result<Reply> {
    let seq = keeper.monitor.note(serde_json::from_str(entry).map_err(Error::input)?)?;
    keeper.monitor.durable(seq).await.map(|()| Reply::Noted(seq))
}

fn status(keeper: &Keeper) -> Status {
    let mut sandboxes = keeper.sandboxes();
    let mut runs: Vec<_> =
        sandboxes.iter().flat_map(|sandbox| sandbox.runs()).map(|run| run.status()).collect();
    runs.sort_by_key(|run| run.started);
    sandboxes.retain(|sandbox| !sandbox.view.door.is_sub_agent());
    let paused = sandboxes.iter().filter(|sandbox| sandbox.is_paused());
    let sessions = keeper.sessions.lock().clone();
    let agentless = sessions.iter().filter(|(_, session)| session.is_agentless());
    let agentless = agentless.map(|(name, _)| name.clone()).collect();
    let activity = sessions
        .into_iter()
        .filter_map(|(name, session)| Some((name, session.activity(keeper, &*session.sandbox()?))));
    Status {
        activity: activity.collect(),
        agentless,
        vaults: keeper.open_vault_names(),
        pid: std::process::id(),
        sessions: sandboxes.iter().map(|sandbox| sandbox.session().into()).collect(),
        paused: paused.map(|sandbox| sandbox.session().into()).collect(),
        runs,
    }
}

/// The one run whose ID starts with `id`.
fn find(keeper: &Keeper, id: &str) -> Result<Arc<Run>> {
    let runs = keeper.sandboxes().into_iter().flat_map(|sandbox| sandbox.runs());
    let found: Vec<Arc<Run>> =
        runs.filter(|run| !id.is_empty() && run.id().starts_with(id)).collect();
    let name = keeper.store.name();
    let cause = match found.as_slice() {
        [run] => return Ok(run.clone()),
        [] => format!("{name} has no run {id}"),
        _ => format!("{name} has several runs that start with {id}"),
    };
    Err(Error::input(cause).fix(format!("list them with `arc ps {name} --all`")))
}

fn decode(orders: &str) -> Result<Vec<SignedOrder>> {
    serde_json::from_str(orders)
        .map_err(|error| Error::input(format!("an order is malformed: {error}")))
}

fn out_of_place() -> Error {
    Error::failed("the keeper got a message out of place")
}

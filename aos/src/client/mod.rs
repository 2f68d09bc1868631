//! Asks a computer's keeper for things, and starts one if there is none. Its calls block.

mod attached;
mod launch;
mod mail;
mod relay;
mod vaults;

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use arc_guest::protocol;
use arc_spec::{Did, Entry, SignedOrder};
use serde::Serialize;

pub use self::attached::{Attached, Controls, Input};
pub use self::launch::{Launcher, reap};
pub use self::relay::{Relay, Steering};
use crate::backend::Author;
use crate::control::{
    Agent, Hello, Job, Machine, Orders, Port, Reply, Request, Status, Summons, Uplink, VERSION,
};
use crate::visit::{Task, Yield};
use crate::{Context, Error, ErrorKind, Result, Store};

/// How long a keeper may take to greet, which includes replaying a log that has no summary.
const PATIENCE: Duration = Duration::from_secs(120);

/// A connection to a keeper, good for one request.
pub struct Connection {
    store: Store,
    stream: BufReader<UnixStream>,
}

/// What a keeper may want from the user while it starts a sandbox or a run.
pub trait Caller {
    /// The user's git identity. It is asked for only when a sandbox is made.
    fn author(&mut self) -> Author;

    /// Something went less well than it might, and the request goes on.
    fn notice(&mut self, notice: Error);
}

impl Connection {
    /// Connects to the keeper, if one is running.
    pub fn existing(store: &Store) -> Result<Option<Self>> {
        match store.at_socket(|path| UnixStream::connect(path)) {
            Ok(stream) => Self::greet(store, stream),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).cannot("reach the keeper of", store.name()),
        }
    }

    /// What the keeper is doing.
    pub fn status(mut self) -> Result<Status> {
        match self.ask(&Request::Status, None)? {
            Reply::Status(status) => {
                self.linger();
                Ok(status)
            }
            _ => Err(self.lost()),
        }
    }

    /// Keeps other clients from giving orders until this one has, so that it can number its own.
    pub fn take_turn(&mut self) -> Result<()> {
        self.ask(&Request::Turn, None).map(drop)
    }

    /// Puts orders in force, durably.
    pub fn obey(self, orders: &[SignedOrder]) -> Result<()> {
        self.request(&Request::Obey(encode(orders)?), None)
    }

    /// Starts a session's sandbox, and keeps it up.
    pub fn start(self, machine: Machine, caller: &mut dyn Caller) -> Result<()> {
        self.summon(Summons { machine, agent: Agent::default(), keep: true, resumes: true }, caller)
            .map(drop)
    }

    /// Stops one session or all. Runs get `SIGTERM`, and `grace` to end.
    pub fn stop(self, session: Option<&str>, grace: Duration) -> Result<()> {
        self.request(&Request::Stop(session.map(String::from), grace), None)
    }

    /// Holds the programs of a session still, until it is next started or given a run.
    pub fn pause(self, session: &str) -> Result<()> {
        self.request(&Request::Pause(session.into()), None)
    }

    /// Writes a session's memory to disk, and ends its sandbox.
    pub fn hibernate(self, session: &str) -> Result<()> {
        self.request(&Request::Hibernate(session.into()), None)
    }

    /// Makes `session` a hibernated one, with the memory in its folder, which `source` saved.
    pub fn adopt(self, session: &str, source: &Did) -> Result<()> {
        self.request(&Request::Adopt(session.into(), source.clone()), None)
    }

    /// Forwards a port into a session's sandbox, until the keeper sees this connection end.
    /// Returns the host's port, which the system picks if that is 0.
    pub fn forward(&mut self, session: &str, port: Port) -> Result<u16> {
        match self.ask(&Request::Port(session.into(), port), None)? {
            Reply::Listening(port) => Ok(port),
            _ => Err(self.lost()),
        }
    }

    /// Wakes a session, and connects to a port in it. The session stays up while that is open.
    pub fn dial(
        mut self,
        summons: Summons,
        port: Port,
        caller: &mut dyn Caller,
    ) -> Result<UnixStream> {
        self.ask(&Request::Dial(Box::new(summons), port), Some(caller))?;
        // Until this, the keeper sends nothing that could be lost in the buffer.
        self.stream.get_ref().write_all(&[0]).map_err(|_| self.lost())?;
        Ok(self.stream.into_inner())
    }

    /// Stops everything at once, and ends the keeper.
    pub fn quit(self) -> Result<()> {
        self.request(&Request::Quit, None)
    }

    /// Sends a signal to a run.
    pub fn kill(self, run: &str, signal: i32) -> Result<()> {
        self.request(&Request::Kill(run.into(), signal), None)
    }

    /// Starts a run, with `orders` that mount and grant for it alone.
    pub fn run(
        self,
        machine: Machine,
        job: Job,
        orders: &[SignedOrder],
        caller: &mut dyn Caller,
    ) -> Result<Attached> {
        self.join(&Request::Run(Box::new(machine), Box::new(job), encode(orders)?), Some(caller))
    }

    /// Sees a detached run, from its latest output on.
    pub fn attach(self, run: &str) -> Result<Attached> {
        self.join(&Request::Attach(run.into()), None)
    }

    /// Keeps a session's disk from changing until this connection is closed: if `stop`, by
    /// stopping its sandbox, and else by holding that still.
    pub fn hold(mut self, session: &str, stop: bool) -> Result<Self> {
        self.ask(&Request::Hold(session.into(), stop), None).map(|_| self)
    }

    /// Records a change to a disk or a binding, durably, and returns its `seq`.
    pub fn note(&mut self, entry: &Entry) -> Result<u64> {
        match self
            .ask(&Request::Note(serde_json::to_string(entry).map_err(Error::failed)?), None)?
        {
            Reply::Noted(seq) => Ok(seq),
            _ => Err(self.lost()),
        }
    }

    /// Mounts a session's world on the host, until the keeper sees this connection end.
    pub fn mount_world(
        &mut self,
        session: &str,
        mountpoint: &Path,
        uplink: Uplink,
        caller: &mut dyn Caller,
    ) -> Result<()> {
        self.ask(&Request::World(session.into(), mountpoint.into(), uplink), Some(caller)).map(drop)
    }

    /// Opens a session's world for an agent outside, until the keeper sees this connection end.
    /// Returns the visit's number.
    pub fn visit(&mut self, machine: Machine, caller: &mut dyn Caller) -> Result<u64> {
        match self.ask(&Request::Visit(Box::new(machine)), Some(caller))? {
            Reply::Visiting(number) => Ok(number),
            _ => Err(self.lost()),
        }
    }

    /// Does one thing in the world of a visit. The inner error is the reason to give the agent.
    pub fn perform(mut self, visit: u64, task: Task) -> Result<Result<Yield, String>> {
        match self.ask(&Request::Task(visit, task), None)? {
            Reply::Performed(outcome) => Ok(outcome),
            _ => Err(self.lost()),
        }
    }

    /// A call that tells the keeper, from any thread, that this client is done.
    pub fn hang_up(&self) -> Result<impl Fn() + Send + use<>> {
        let stream =
            self.stream.get_ref().try_clone().cannot("reach the keeper of", self.store.name())?;
        Ok(move || drop(stream.shutdown(Shutdown::Write)))
    }

    /// Waits for the last reply, and then until a keeper with nothing left to do has closed its
    /// socket, so that the next command finds it at rest.
    pub fn finish(mut self) -> Result<()> {
        let last = self.receive(None).map(drop);
        self.linger();
        last
    }

    /// Goes without asking for anything.
    pub fn close(mut self) {
        let _ = self.stream.get_ref().shutdown(Shutdown::Write);
        self.linger();
    }

    /// Reads the keeper's greeting. There is none if the keeper was on its way out.
    fn greet(store: &Store, stream: UnixStream) -> Result<Option<Self>> {
        let mut stream = BufReader::with_capacity(2 * protocol::MAX_CHUNK, stream);
        let patient = |stream: &BufReader<UnixStream>, limit| {
            stream.get_ref().set_read_timeout(limit).cannot("reach the keeper of", store.name())
        };
        patient(&stream, Some(PATIENCE))?;
        let Hello { version, pid } = match protocol::read(&mut stream) {
            Ok(Some(hello)) => hello,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(busy(store)),
            Ok(None) | Err(_) => return Ok(None),
        };
        if version != VERSION {
            let cause = format!("the keeper of {} belongs to another version of arc", store.name());
            return Err(
                Error::new(ErrorKind::Busy, cause).fix(format!("stop it with `kill {pid}`"))
            );
        }
        patient(&stream, None)?;
        Ok(Some(Self { store: store.clone(), stream }))
    }

    fn request(mut self, request: &Request, caller: Option<&mut dyn Caller>) -> Result<()> {
        self.ask(request, caller)?;
        self.linger();
        Ok(())
    }

    fn join(mut self, request: &Request, caller: Option<&mut dyn Caller>) -> Result<Attached> {
        match self.ask(request, caller)? {
            Reply::Joined(joined) => Attached::new(self, joined),
            _ => Err(self.lost()),
        }
    }

    fn ask(&mut self, request: &Request, caller: Option<&mut dyn Caller>) -> Result<Reply> {
        self.send(request)?;
        self.receive(caller).inspect_err(|_| self.linger())
    }

    fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let frame = protocol::encode(message)
            .map_err(|error| Error::input(format!("the request cannot be sent: {error}")))?;
        // A keeper that has closed its end may have left the reason, which the next read finds.
        let _ = self.stream.get_ref().write_all(&frame);
        Ok(())
    }

    fn receive(&mut self, mut caller: Option<&mut dyn Caller>) -> Result<Reply> {
        loop {
            match (protocol::read(&mut self.stream), &mut caller) {
                (Ok(Some(Reply::Failed(error))), _) => return Err(error),
                (Ok(Some(Reply::Notice(notice))), Some(caller)) => caller.notice(notice),
                (Ok(Some(Reply::Cold)), Some(caller)) => {
                    self.send(&Request::Author(caller.author()))?
                }
                (Ok(Some(reply)), _) => return Ok(reply),
                (Ok(None) | Err(_), _) => return Err(self.lost()),
            }
        }
    }

    /// The keeper closes a connection last of all.
    fn linger(&mut self) {
        let _ = io::copy(&mut self.stream, &mut io::sink());
    }

    fn lost(&self) -> Error {
        died(&self.store)
    }
}

fn encode(orders: &[SignedOrder]) -> Result<Orders> {
    serde_json::to_string(orders).map_err(Error::failed)
}

fn died(store: &Store) -> Error {
    let errors = std::fs::read_to_string(store.keeper_errors()).unwrap_or_default();
    let last_words = errors
        .lines()
        .find(|line| !line.is_empty())
        .map_or(String::new(), |line| format!(": {line}"));
    Error::failed(format!("the keeper of {} ended unexpectedly{last_words}", store.name()))
        .fix("try again; the next keeper settles what this one left open")
}

fn busy(store: &Store) -> Error {
    Error::new(ErrorKind::Busy, format!("the keeper of {} does not answer", store.name()))
        .fix(format!("find it with `pgrep -af 'keeper.* {}$'`, and end it", store.name()))
}

//! The server's hold on one process, for all the requests that want it.
//!
//! A process is a detached run, so it outlives its clients and the server. A keeper shows a run to
//! one client at a time, and the server is that one for as long as any request is under way.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_aos::client::{Attached, Connection, Controls};
use arc_aos::control::{Ending, Job, RunStatus};
use arc_aos::{Context, Error, ErrorKind, Result};
use arc_guest::protocol::Stream;
use arc_owner::{Computer, Unattended};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::access::{Halt, Visitor};
use super::dialect::{gone, words};
use super::sandbox::Shared;
use crate::app::blocking;
use crate::failure::{Answer, Failure};
use crate::live::{Event, Live};

const MAX_LISTENERS: usize = 64;
const TRIES: usize = 50;
const BETWEEN_TRIES: Duration = Duration::from_millis(20);

/// Dropping it lets go of the process, which runs on.
pub(super) struct Attachment {
    pub controls: Controls,
    listeners: Listeners,
    /// Held while input is written, which keeps it in order.
    writing: Arc<tokio::sync::Mutex<()>>,
    is_input_closed: AtomicBool,
    /// Its end ends the relay.
    _wanted: oneshot::Sender<()>,
    /// It is found through this, which must therefore last.
    _shared: Arc<Shared>,
}

/// One request's view of a process, from now on.
pub(super) struct Listener {
    pub process: Arc<Attachment>,
    pid: u32,
    events: mpsc::Receiver<Value>,
}

/// There are none once the process, or the hold on it, has ended.
type Listeners = Arc<Mutex<Option<Vec<mpsc::Sender<Value>>>>>;

impl Visitor {
    pub(super) async fn start(&self, job: Job, has_input: bool) -> Answer<Listener> {
        let started = self.admit(move |operator, computer, session| {
            let mut attached = operator.run(computer, session, job, &mut Unattended)?;
            if !has_input {
                attached.controls().close_input();
            }
            Ok((attached.catch_up()?, attached))
        });
        let ((pid, attached), halt) = started.await?;
        let pid = pid.map_err(|Ending { cause, .. }| {
            cause.map_or_else(|| Error::failed("the process did not start"), Error::of_input)
        })?;
        let listener = self.hold(pid, attached, halt)?;
        listener.process.is_input_closed.store(!has_input, Ordering::Relaxed);
        let mut all = self.sandbox.shared.attachments.lock().await;
        all.retain(|_, attachment| attachment.strong_count() > 0);
        all.insert(pid, Arc::downgrade(&listener.process));
        Ok(listener)
    }

    pub(super) async fn listen(&self, pid: u32) -> Answer<Listener> {
        let mut all = self.sandbox.shared.attachments.lock().await;
        if let Some(process) = all.get(&pid).and_then(std::sync::Weak::upgrade)
            && let Some(events) = process.subscribe()?
        {
            return Ok(Listener { process, pid, events });
        }
        let run = self.process(pid).await?.run;
        let (attached, halt) = self.admit(move |_, computer, _| attach(computer, &run)).await?;
        let listener = self.hold(pid, attached.ok_or_else(|| missing(pid))?, halt)?;
        all.insert(pid, Arc::downgrade(&listener.process));
        Ok(listener)
    }

    /// The processes that are running, each of which has an ID.
    pub(super) async fn processes(&self) -> Answer<Vec<RunStatus>> {
        let mut runs = self.status().await?.map(|status| status.runs).unwrap_or_default();
        runs.retain(|run| run.session == self.sandbox.session);
        runs.retain(|run| run.detached && run.status.is_none() && run.pid.is_some());
        Ok(runs)
    }

    pub(super) async fn process(&self, pid: u32) -> Answer<RunStatus> {
        let found = self.processes().await?.into_iter().find(|run| run.pid == Some(pid));
        found.ok_or_else(|| missing(pid))
    }

    fn hold(&self, pid: u32, attached: Attached, halt: Halt) -> Result<Listener> {
        let (live, (sender, events)) = (Live::new(attached)?, mpsc::channel(2));
        let (wanted, unwanted) = oneshot::channel();
        let process = Arc::new(Attachment {
            controls: live.controls.clone(),
            listeners: Arc::new(Mutex::new(Some(vec![sender]))),
            writing: Arc::default(),
            is_input_closed: AtomicBool::new(false),
            _wanted: wanted,
            _shared: self.sandbox.shared.clone(),
        });
        tokio::spawn(relay(live, process.listeners.clone(), halt, unwanted));
        Ok(Listener { process, pid, events })
    }
}

impl Attachment {
    /// Returns once the sandbox has room for all of `bytes`, which may be never. So the wait has a
    /// thread of its own.
    pub(super) async fn write(self: &Arc<Self>, bytes: Vec<u8>) -> Answer<()> {
        let (process, turn) = (self.clone(), self.writing.clone().lock_owned().await);
        if self.is_input_closed.load(Ordering::Relaxed) {
            let error = Error::input("the process's standard input is closed");
            return Err(error.fix("start it with `stdin` set").into());
        }
        let (done, written) = oneshot::channel();
        let write = move || {
            let _turn = turn;
            done.send(process.controls.input().write_all(&bytes).is_ok())
        };
        std::thread::Builder::new().spawn(write).cannot("feed", "the process")?;
        match written.await {
            Ok(true) => Ok(()),
            _ => Err(Failure::not_found("process left to take the input")),
        }
    }

    pub(super) async fn close_input(self: Arc<Self>) {
        let _turn = self.writing.lock().await;
        self.is_input_closed.store(true, Ordering::Relaxed);
        let process = self.clone();
        blocking(move || process.controls.close_input()).await;
    }

    fn subscribe(&self) -> Result<Option<mpsc::Receiver<Value>>> {
        let Some(listeners) = &mut *self.listeners.lock() else { return Ok(None) };
        listeners.retain(|listener| !listener.is_closed());
        if listeners.len() >= MAX_LISTENERS {
            return Err(Error::new(ErrorKind::Busy, "too many clients follow this process"));
        }
        let (sender, events) = mpsc::channel(2);
        listeners.push(sender);
        Ok(Some(events))
    }
}

impl Listener {
    /// The process's ID, then its output, and then its end.
    pub(super) fn events(self) -> impl stream::Stream<Item = Answer<Value>> {
        let start = json!({"start": {"pid": self.pid}});
        let rest = stream::unfold(Some(self), async |listener| {
            let mut listener = listener?;
            let event = listener.events.recv().await.ok_or_else(gone);
            let is_more = event.as_ref().is_ok_and(|event| event.get("end").is_none());
            Some((event, is_more.then_some(listener)))
        });
        stream::iter([Ok(start)]).chain(rest)
    }
}

/// Gives each event to every listener. One that is slow stalls the process, as a full pipe would.
async fn relay(
    mut live: Live,
    listeners: Listeners,
    mut halt: Halt,
    unwanted: oneshot::Receiver<()>,
) {
    let pass_on = async {
        while let Some(event) = live.next().await {
            let event = match event {
                Event::Output(stream, bytes) => output(live.joined.terminal, stream, &bytes),
                Event::Ended(Ok(ending)) => end(ending.status, ending.cause),
                Event::Ended(Err(error)) => end(125, Some(error)),
            };
            let present = listeners.lock().clone();
            for listener in present.iter().flatten() {
                let _ = listener.send(event.clone()).await;
            }
        }
    };
    tokio::select! { biased; _ = halt.changed() => (), _ = unwanted => (), () = pass_on => () }
    *listeners.lock() = None;
}

fn output(has_terminal: bool, stream: Stream, bytes: &[u8]) -> Value {
    let name = match stream {
        _ if has_terminal => "pty",
        Stream::Out => "stdout",
        Stream::Err => "stderr",
    };
    json!({"data": {name: BASE64_STANDARD.encode(bytes)}})
}

fn end(code: u8, cause: Option<Error>) -> Value {
    let status = format!("exit status {code}");
    let error = cause.as_ref().map(words).or_else(|| (code != 0).then(|| status.clone()));
    json!({"end": {"exitCode": code, "exited": true, "status": status, "error": error}})
}

/// There is none if the run has ended meanwhile.
fn attach(computer: &Computer, run: &str) -> Result<Option<Attached>> {
    let attach = || Connection::existing(computer.store())?.map(|it| it.attach(run)).transpose();
    let Some(mut attached) = once_let_go(attach)? else { return Ok(None) };
    Ok(attached.catch_up()?.ok().map(|_| attached))
}

/// Asks a keeper again while it is busy, since it learns a little late that a run was let go of.
pub(super) fn once_let_go<T>(ask: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..TRIES {
        match ask() {
            Err(error) if error.kind == ErrorKind::Busy => std::thread::sleep(BETWEEN_TRIES),
            answer => return answer,
        }
    }
    ask()
}

pub(super) fn missing(pid: u32) -> Failure {
    Failure::not_found(format_args!("running process {pid}"))
}

//! The sandbox API's routes for processes and terminals.

use std::collections::BTreeMap;
use std::ffi::OsString;

use arc_aos::client::Connection;
use arc_aos::control::{Job, RunStatus};
use arc_aos::{Error, Result};
use arc_guest::protocol::TerminalSize;
use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Visitor, in_sandbox};
use super::attachment::{Listener, missing};
use super::connect::{self, Messages, Patience};
use super::wishes::check_variables;
use crate::app::blocking;
use crate::failure::Answer;

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Terminal>,
    stdin: Option<bool>,
}

#[derive(Deserialize)]
struct Config {
    cmd: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
struct Terminal {
    #[serde(default)]
    size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

/// A request about one process.
#[derive(Deserialize)]
pub(super) struct About {
    process: Selector,
    pty: Option<Terminal>,
    input: Option<Input>,
    /// Its name or its number.
    #[serde(default)]
    signal: Value,
}

#[derive(Deserialize)]
struct Selector {
    pid: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Input {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Feed {
    Start(About),
    Data { input: Input },
    Keepalive {},
}

/// As with E2B, the call's timeout is the process's too, and nothing else about the call ends it.
pub(super) async fn start(visitor: Visitor, headers: HeaderMap, body: Body) -> Answer<Response> {
    let patience = Patience::of(&headers)?;
    let Start { process, pty, stdin } = Messages::new(body).first().await?;
    let job = Job {
        terminal: pty.map(Terminal::size),
        merged: pty.is_some(),
        timeout: patience.map(|patience| patience.length),
        detach: true,
        ..process.job(&visitor)?
    };
    let listener = visitor.start(job, pty.is_some() || stdin != Some(false)).await?;
    Ok(follow(visitor, patience, listener))
}

pub(super) async fn join(visitor: Visitor, headers: HeaderMap, body: Body) -> Answer<Response> {
    let patience = Patience::of(&headers)?;
    let about: About = Messages::new(body).first().await?;
    let listener = visitor.listen(about.process.pid).await?;
    Ok(follow(visitor, patience, listener))
}

pub(super) async fn list(visitor: Visitor) -> Answer<Json<Value>> {
    let describe = |RunStatus { pid, command, .. }| {
        let mut words = command.iter().map(|word| String::from_utf8_lossy(&word.to_bytes()).into());
        let (cmd, args): (Option<String>, Vec<String>) = (words.next(), words.collect());
        json!({"pid": pid, "config": {"cmd": cmd, "args": args}})
    };
    let processes: Value = visitor.processes().await?.into_iter().map(describe).collect();
    Ok(Json(json!({"processes": processes})))
}

pub(super) async fn resize(visitor: Visitor, Json(about): Json<About>) -> Answer<Json<Value>> {
    let process = visitor.listen(about.process.pid).await?.process;
    if let Some(terminal) = about.pty {
        blocking(move || process.controls.resize(terminal.size())).await;
    }
    Ok(Json(json!({})))
}

pub(super) async fn send_input(visitor: Visitor, Json(about): Json<About>) -> Answer<Json<Value>> {
    let bytes = about.input.map(Input::bytes).transpose()?.unwrap_or_default();
    let process = visitor.listen(about.process.pid).await?.process;
    process.write(bytes).await.map(|()| Json(json!({})))
}

pub(super) async fn stream_input(visitor: Visitor, body: Body) -> Answer<Response> {
    let (mut messages, mut process) = (Messages::new(body), None);
    while let Some(message) = messages.next().await? {
        match (message, &process) {
            (Feed::Start(about), _) => {
                process = Some(visitor.listen(about.process.pid).await?.process)
            }
            (Feed::Data { input }, Some(process)) => process.write(input.bytes()?).await?,
            (Feed::Data { .. }, None) => return Err(Error::input("no process is named").into()),
            (Feed::Keepalive {}, _) => {}
        }
    }
    Ok(connect::whole(Ok(&json!({}))))
}

pub(super) async fn close_input(visitor: Visitor, Json(about): Json<About>) -> Answer<Json<Value>> {
    let process = visitor.listen(about.process.pid).await?.process;
    process.close_input().await;
    Ok(Json(json!({})))
}

pub(super) async fn signal(visitor: Visitor, Json(about): Json<About>) -> Answer<Json<Value>> {
    let known = [("SIGNAL_SIGKILL", Signal::KILL), ("SIGNAL_SIGTERM", Signal::TERM)];
    let is_meant =
        |(name, one): &(&str, Signal)| about.signal == *name || about.signal == one.as_raw();
    let (_, signal) =
        known.into_iter().find(is_meant).ok_or(Error::input("the signal is not KILL or TERM"))?;
    let (run, pid) = (visitor.process(about.process.pid).await?.run, about.process.pid);
    let send = move || {
        let keeper = Connection::existing(visitor.sandbox.computer.store())?;
        // A keeper refuses only for a run that has ended.
        keeper.and_then(|it| it.kill(&run, signal.as_raw()).ok()).ok_or_else(|| missing(pid))
    };
    blocking(send).await.map(|()| Json(json!({})))
}

fn follow(visitor: Visitor, patience: Option<Patience>, listener: Listener) -> Response {
    let events = listener.events().map_ok(|event| json!({"event": event}));
    connect::respond(visitor.sandbox.app, patience, json!({"event": {"keepalive": {}}}), events)
}

impl Config {
    fn job(self, visitor: &Visitor) -> Result<Job> {
        check_variables(&self.envs)?;
        let words = [self.cmd].into_iter().chain(self.args);
        let command: Vec<OsString> = words.map(OsString::from).collect();
        if command.iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            return Err(Error::input("the command has a NUL"));
        }
        let mut job = visitor.sandbox.computer.job(command)?;
        let folder = in_sandbox(&self.cwd.unwrap_or_default())?;
        // By `PWD`, a shell keeps the name that the folder was given, although the home is a link.
        let ours = [
            ("PWD", folder.clone()),
            ("E2B_SANDBOX", "true".into()),
            ("E2B_SANDBOX_ID", visitor.sandbox.id()),
            ("E2B_TEMPLATE_ID", visitor.sandbox.computer.name().into()),
        ];
        job.env.extend(ours.map(|(name, value)| (name.into(), value.into())));
        let theirs = visitor.record.env.iter().chain(&self.envs);
        job.env.extend(theirs.map(|(name, value)| (name.into(), value.into())));
        Ok(Job { workdir: Some(folder.into()), ..job })
    }
}

impl Terminal {
    fn size(self) -> TerminalSize {
        TerminalSize { rows: self.size.rows, columns: self.size.cols }
    }
}

impl Input {
    fn bytes(self) -> Result<Vec<u8>> {
        let (Self::Stdin(text) | Self::Pty(text)) = self;
        BASE64_STANDARD.decode(text).map_err(|_| Error::input("the input is not base64"))
    }
}

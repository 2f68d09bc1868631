//! Runs, over a WebSocket: with input, a terminal's size and signals.

use std::collections::VecDeque;

use arc_aos::client::Controls;
use arc_aos::control::Ending;
use arc_aos::{Error, Result};
use arc_guest::protocol::{MAX_CHUNK, Stream};
use arc_owner::Computer;
use axum::extract::{Path, State};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::InSession;
use super::runs::{self, OfRun};
use super::streams::HEARTBEAT;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::Answer;
use crate::live::{Event, Live};
use crate::remote;
use crate::socket::{Frame, Socket, Upgrade};
use crate::tokens::Scope;
use crate::wire::{self, Run, Steer};

/// How much input may wait for the run. Past it, the socket is not read.
const WINDOW: u32 = 1 << 20;

/// Run a command, on a WebSocket
///
/// The first frame is a `Run`, and docs/serving.md gives the rest. Takes the scope `run`.
#[utoipa::path(get, path = "/v1/computers/{name}/sessions/{session}/socket", params(InSession),
    responses((status = 101, description = "A WebSocket")))]
pub(super) async fn start(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    upgrade: Answer<Upgrade>,
) -> Answer<Response> {
    let computer = client.computer(Scope::Run, &name)?;
    Ok(upgrade?.accept(move |mut socket| async move {
        let begun = begin(&app, &client, &computer, &session, &mut socket).await;
        relay(client, socket, begun).await;
    }))
}

/// Attach to a detached run, on a WebSocket
///
/// As `arc attach`. Takes the scope `run`.
#[utoipa::path(get, path = "/v1/computers/{name}/runs/{run}/socket", params(OfRun),
    responses((status = 101, description = "A WebSocket")))]
pub(super) async fn attach(
    State(app): State<App>,
    client: Client,
    Path(OfRun { name, run }): Path<OfRun>,
    upgrade: Answer<Upgrade>,
) -> Answer<Response> {
    let computer = client.computer(Scope::Run, &name)?;
    Ok(upgrade?.accept(move |socket| async move {
        let live = runs::attach(&app, &computer, run).await;
        relay(client, socket, live.map(|live| (live, Vec::new()))).await;
    }))
}

/// Starts the run that the first frame asks for. Returns it, and its first input.
async fn begin(
    app: &App,
    client: &Client,
    computer: &Computer,
    session: &str,
    socket: &mut Socket,
) -> Answer<(Live, Vec<u8>)> {
    let Ok(Some(Ok(Frame::Text(text)))) = timeout(HEARTBEAT, socket.next()).await else {
        return Err(Error::input("the first frame must be text, and say what to run").into());
    };
    let run: Run = serde_json::from_str(&text).map_err(Error::input)?;
    let live = remote::run(app, client, computer, session, &run).await?;
    Ok((live, run.stdin.unwrap_or_default().into()))
}

async fn relay(client: Client, socket: Socket, begun: Answer<(Live, Vec<u8>)>) {
    let (mut sink, mut frames) = socket.split();
    let ending = match begun {
        Ok((mut live, typed)) => {
            let (credit, credits) = mpsc::channel(1);
            let (controls, input) = (live.controls.clone(), live.input());
            // Each way goes on while the other waits, so a signal gets past output that is stuck.
            tokio::select! {
                ending = tell(&mut sink, &mut live, credits) => ending,
                fault = async { listen(&mut frames, controls, input?, typed, credit).await } => {
                    fault.err().map(Err)
                }
            }
        }
        Err(failure) => Some(Err(failure.error)),
    };
    let farewell = async {
        if let Some(ending) = ending {
            let _ = sink.send(text(&runs::ending(&client, ending))).await;
        }
        let _ = sink.close().await;
    };
    // Closing with input unread would reset the connection, and could lose the last frames.
    let drain = async { while let Some(Ok(_)) = frames.next().await {} };
    let mut drain = std::pin::pin!(drain);
    tokio::select! {
        biased;
        () = farewell => drop(timeout(HEARTBEAT, drain).await),
        () = &mut drain => {}
    }
}

/// Passes on what the run does. Returns how it ended, unless the client went first.
async fn tell(
    sink: &mut SplitSink<Socket, Frame>,
    live: &mut Live,
    mut credits: mpsc::Receiver<u32>,
) -> Option<Result<Ending>> {
    sink.feed(text(&live.joined.clone().into())).await.ok()?;
    sink.send(text(&wire::Event::Credit { bytes: WINDOW })).await.ok()?;
    loop {
        let frame = tokio::select! {
            event = live.next() => match event? {
                Event::Output(stream, bytes) => Frame::binary([&[number(stream)], &bytes[..]].concat()),
                Event::Ended(ending) => return Some(ending),
            },
            Some(bytes) = credits.recv() => text(&wire::Event::Credit { bytes }),
            () = sleep(HEARTBEAT) => Frame::Ping(Default::default()),
        };
        sink.send(frame).await.ok()?;
    }
}

/// Passes on what the client does, until it goes.
async fn listen(
    frames: &mut SplitStream<Socket>,
    controls: Controls,
    input: mpsc::Sender<Vec<u8>>,
    typed: Vec<u8>,
    credit: mpsc::Sender<u32>,
) -> Result<()> {
    let (mut input, mut typed, mut has_ended, mut owed) =
        (Some(input), VecDeque::from(typed), false, 0);
    loop {
        if has_ended && typed.is_empty() {
            input = None;
        }
        let room = async { input.as_ref()?.reserve().await.ok() };
        let frame = tokio::select! {
            room = room, if !typed.is_empty() => {
                let chunk: Vec<u8> = typed.drain(..typed.len().min(MAX_CHUNK)).collect();
                owed = u32::try_from(chunk.len()).unwrap_or_default().saturating_add(owed);
                if let Some(room) = room {
                    room.send(chunk);
                }
                continue;
            }
            Ok(permit) = credit.reserve(), if owed > 0 => {
                permit.send(std::mem::take(&mut owed));
                continue;
            }
            frame = frames.next(), if typed.len() <= WINDOW as usize => frame,
        };
        let controls = controls.clone();
        match frame {
            Some(Ok(Frame::Binary(bytes))) if !has_ended => typed.extend(&bytes[..]),
            Some(Ok(Frame::Text(text))) => {
                match serde_json::from_str(&text).map_err(Error::input)? {
                    Steer::InputEnd => has_ended = true,
                    Steer::Resize(size) => blocking(move || controls.resize(size.into())).await,
                    Steer::Signal { signal } => {
                        let signal = runs::valid_signal(signal)?;
                        blocking(move || controls.signal(signal)).await;
                    }
                    Steer::CloseOutput { stream } => {
                        let found =
                            [Stream::Out, Stream::Err].into_iter().find(|it| number(*it) == stream);
                        let stream = found.ok_or_else(|| Error::input("a stream is 1 or 2"))?;
                        blocking(move || controls.close_output(stream)).await;
                    }
                }
            }
            Some(Ok(Frame::Close(_)) | Err(_)) | None => return Ok(()),
            Some(Ok(_)) => {}
        }
    }
}

fn number(stream: Stream) -> u8 {
    if stream == Stream::Out { 1 } else { 2 }
}

fn text(event: &wire::Event) -> Frame {
    Frame::text(serde_json::to_string(event).unwrap_or_default())
}

//! A shell in a session, for a page that has no terminal emulator.

use std::time::Duration;

use arc_aos::Error;
use arc_aos::control::Job;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use utoipa::IntoParams;

use super::screen::{Screen, fit};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::Answer;
use crate::live::{Event, Live};
use crate::socket::{Frame, Socket, Upgrade};
use crate::tokens::Scope;
use crate::{wake, wire};

const SHELL: [&str; 3] = ["sh", "-c", "exec $(command -v bash || echo sh)"];
/// The least time between two screens.
const FRAME: Duration = Duration::from_millis(25);
/// The most input that may wait for the run to read it.
const MAX_TYPED: usize = 1 << 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Size {
    /// Its height, 24 by default.
    rows: Option<u16>,
    /// Its width, 80 by default.
    columns: Option<u16>,
}

/// A text frame from the page. A binary one is input.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Steer {
    Resize { rows: u16, columns: u16 },
    Scroll { rows: isize },
}

/// Open a shell, as a WebSocket of screens
///
/// The shell ends with the socket. docs/console.md gives the frames.
#[utoipa::path(get, path = "/v1/computers/{name}/sessions/{session}/terminal",
    params(("name" = String, Path), ("session" = String, Path), Size),
    responses((status = 101, description = "A WebSocket")))]
pub(super) async fn open(
    State(app): State<App>,
    client: Client,
    Path((name, session)): Path<(String, String)>,
    Query(Size { rows, columns }): Query<Size>,
    upgrade: Answer<Upgrade>,
) -> Answer<Response> {
    let computer = client.session(Scope::Run, &name, &session)?;
    let size = fit(rows.unwrap_or(24), columns.unwrap_or(80));
    let shell = computer.job(SHELL.map(Into::into).into())?;
    let mut job = Job { terminal: Some(size), merged: true, ..shell };
    job.env.push(("TERM".into(), "xterm-256color".into()));
    // A page is not told why a handshake failed, so the run starts after it.
    Ok(upgrade?.accept(move |mut socket: Socket| async move {
        let ending = match wake::run(&app, &computer, &session, job).await {
            Ok(live) => relay(&mut socket, live, Screen::new(size)).await,
            Err(failure) => Err(failure.error),
        };
        let last = match ending {
            Ok(None) => return,
            Ok(Some((status, cause))) => {
                wire::Event::Ended { status, error: cause.map(|cause| client.told(cause).into()) }
            }
            Err(error) => wire::Event::Failed { error: client.told(error).into() },
        };
        send(&mut socket, &last).await;
        let _ = socket.close(None).await;
    }))
}

/// Returns how the run ended, unless the page went first.
async fn relay(
    socket: &mut Socket,
    mut live: Live,
    mut screen: Screen,
) -> Result<Option<(u8, Option<Error>)>, Error> {
    let (input, mut typed) = (live.input()?, Vec::new());
    let mut due = Some(Instant::now());
    loop {
        tokio::select! {
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                if !send(socket, &screen.news()).await {
                    return Ok(None);
                }
                due = None;
                continue;
            }
            room = input.reserve(), if !typed.is_empty() => {
                let chunk = std::mem::take(&mut typed);
                room.into_iter().zip([chunk]).for_each(|(room, chunk)| room.send(chunk));
                continue;
            }
            event = live.next() => match event {
                Some(Event::Output(_, bytes)) => {
                    // A few bytes can ask the emulator for much work.
                    let answers;
                    (answers, screen) = blocking(move || (screen.write(&bytes), screen)).await;
                    if typed.len() < MAX_TYPED {
                        typed.extend(answers);
                    }
                }
                Some(Event::Ended(ending)) => {
                    send(socket, &screen.news()).await;
                    return ending.map(|ending| Some((ending.status, ending.cause)));
                }
                None => return Ok(None),
            },
            frame = socket.next() => match frame {
                Some(Ok(Frame::Binary(bytes))) if typed.len() + bytes.len() > MAX_TYPED => {
                    return Err(Error::input("over 1 MiB of input waits, and nothing reads it"));
                }
                Some(Ok(Frame::Binary(bytes))) => {
                    typed.extend(bytes);
                    screen.scroll(isize::MIN);
                }
                Some(Ok(Frame::Text(text))) => match serde_json::from_str(&text).map_err(Error::input)? {
                    Steer::Scroll { rows } => screen.scroll(rows),
                    Steer::Resize { rows, columns } => {
                        screen.resize(fit(rows, columns));
                        live.controls.resize(fit(rows, columns));
                    }
                },
                Some(Ok(Frame::Close(_)) | Err(_)) | None => return Ok(None),
                Some(Ok(_)) => continue,
            },
        }
        due.get_or_insert_with(|| Instant::now() + FRAME);
    }
}

async fn send(socket: &mut Socket, frame: &impl Serialize) -> bool {
    let text = serde_json::to_string(frame).unwrap_or_default();
    socket.send(Frame::text(text)).await.is_ok()
}

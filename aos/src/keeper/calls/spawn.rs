//! `arc spawn`: a sub-agent, on its caller's standard input and output.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_guest::calls::{FromCaller, ToCaller};
use arc_guest::protocol::MAX_CHUNK;
use arc_spec::{Terms, Time, printable};

use super::line::{Ear, Mouth};
use crate::backend::AGENT_HOME;
use crate::control::{Reply, Steer};
use crate::keeper::child::{self, Child, Order};
use crate::keeper::sandbox::Sandbox;
use crate::{Error, ErrorKind, Result, ambient, words};

/// The status of a sub-agent that did not start.
const REFUSED: u8 = 125;
const MAX_GRANTS: usize = 32;

pub(super) async fn spawn(
    sandbox: &Sandbox,
    words: &[Vec<u8>],
    ear: &mut Ear,
    mouth: &mut Mouth,
) -> io::Result<u8> {
    let start = async {
        let order = Order { tools: sandbox.run_tools(), ..parse(words, ambient::now())? };
        sandbox.children.start(order).await
    };
    let started = tokio::select! {
        started = start => started,
        gone = ear.silence() => return Err(gone),
    };
    let cause = match started {
        Ok(child) => return see_through(child, ear, mouth).await,
        Err(Error { kind: ErrorKind::Input, cause, fix }) => {
            let fix = fix.map_or(String::new(), |fix| format!("\n  try: {fix}"));
            format!("{}{fix}", printable(&cause))
        }
        // The cause could name the host's paths.
        Err(_) => "its sandbox could not start; your owner can see why with `arc log`".into(),
    };
    mouth.fail(REFUSED, &format!("no sub-agent was started: {cause}")).await
}

async fn see_through(mut child: Child, ear: &mut Ear, mouth: &mut Mouth) -> io::Result<u8> {
    let credit = AtomicUsize::new(0);
    let outward = async {
        while let Some(reply) = child.viewer.next().await {
            match reply {
                Reply::Credit(bytes) => {
                    credit.fetch_add(bytes as usize, Ordering::Relaxed);
                    mouth.say(&ToCaller::Credit(bytes)).await?;
                }
                Reply::Output(stream, bytes) => mouth.print(stream, &bytes).await?,
                Reply::Ended(ending) => {
                    let Some(cause) = child::cause(&ending) else { return Ok(ending.status) };
                    return mouth.fail(ending.status, &printable(cause)).await;
                }
                _ => {}
            }
        }
        Ok(REFUSED)
    };
    let inward = async {
        let pays = |length: usize| {
            let spend = |credit: usize| credit.checked_sub(length);
            (1..=MAX_CHUNK).contains(&length)
                && credit.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
        };
        loop {
            match ear.hear().await? {
                FromCaller::Input(bytes) if pays(bytes.len()) => {
                    child.run.steer(Steer::Input(bytes))
                }
                FromCaller::InputEnd => break,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        child.run.steer(Steer::InputEnd);
        Err(ear.silence().await)
    };
    tokio::select! { biased; status = outward => status, gone = inward => gone }
}

fn parse(words: &[Vec<u8>], now: Time) -> Result<Order> {
    let mut words = words.iter().map(|word| OsStr::from_bytes(word)).peekable();
    let (mut order, mut budgets, mut expires, mut purpose) =
        (Order::default(), Vec::new(), None, None);
    while let Some(word) = words.next_if(|word| word.as_bytes().starts_with(b"-")) {
        if word == "--" {
            break;
        }
        let mut parts = word.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let flag = parts.next().unwrap_or_default().to_string_lossy();
        let value = parts.next().or_else(|| words.next());
        let value = value.ok_or_else(|| Error::input(format!("{flag:.80} needs a value")))?;
        let text = value.to_string_lossy();
        match &*flag {
            "--grant" => order.grants.push(grant(value)?),
            "--budget" => budgets.push(words::budget(&text)?),
            "--expires" => expires = Some(words::duration(&text)?),
            "--purpose" => purpose = Some(text.into_owned()),
            "--home" => {
                let path = Path::new(value);
                order.home = Some(path.strip_prefix(AGENT_HOME).unwrap_or(path).into());
            }
            "--env" => {
                let (name, value) = words::variable(&text)?;
                order.env.push((name.into(), value.into()));
            }
            _ => {
                return Err(Error::input(format!("there is no flag {flag:.80}")).fix("arc --help"));
            }
        }
    }
    order.command = words.map(OsString::from).collect();
    if order.command.is_empty() {
        return Err(
            Error::input("it has no command").fix("arc spawn --grant /PATH:read -- COMMAND")
        );
    }
    if order.grants.len() > MAX_GRANTS {
        return Err(Error::input(format!("a sub-agent can have {MAX_GRANTS} grants")));
    }
    let expires = expires.map(|lifetime| words::expiry(now, lifetime));
    for terms in &mut order.grants {
        (terms.budgets, terms.expires, terms.purpose) = (budgets.clone(), expires, purpose.clone());
    }
    Ok(order)
}

fn grant(text: &OsStr) -> Result<Terms> {
    let (path, allow) = words::slice(text)?;
    if Path::new(path.as_str()).starts_with(AGENT_HOME) {
        return Err(Error::input("your home is not in the world").fix("give it with --home DIR"));
    }
    Ok(child::wish(path, allow))
}

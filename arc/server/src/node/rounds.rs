//! What a node does every two seconds, whatever it is asked.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use arc_aos::{Error, ErrorKind, Result, ambient};
use arc_owner::fleet::{Due, Key, SILENCE};
use parking_lot::Mutex;

use super::{Errand, Found, Node, Role};

const ROUND: Duration = Duration::from_secs(2);
/// How often it looks for changes of its own that the store lacks, such as a renewed token.
const ROUNDS_PER_MERGE: usize = 5;
/// How many computers that are due it fetches at once.
const TAKERS: usize = 4;
/// How long a computer that could not be fetched is left to other nodes.
const RESPITE: Duration = Duration::from_secs(30);

/// Says that the node lives. Nothing else may hold this up.
pub(super) fn beat(node: &Arc<Node>) {
    let mut was_heard = true;
    loop {
        std::thread::sleep(if was_heard { ROUND } else { ROUND / 4 });
        let heard = node.member.beat();
        heard.as_ref().err().filter(|_| was_heard).map(node.warn);
        was_heard = heard.is_ok();
    }
}

pub(super) fn patrol(node: &Arc<Node>) {
    let _ = match &node.role {
        Role::Any => node.spawn(answer_calls),
        Role::Front => Ok(()),
        Role::Only(home, name) => {
            let (key, name) = (node.member.fleet.key(home, name), name.clone());
            node.spawn(move |node| {
                drop(node.outcome.send_replace(Some(keep_one(node, &key, &name))))
            })
        }
    }
    .inspect_err(node.warn);
    every_round(node, |round| {
        if round % ROUNDS_PER_MERGE == 0 { node.share() } else { node.catch_up() }?;
        for key in node.member.held().into_iter().filter(|key| node.held(key).is_none()) {
            if let Some(_in) = node.gate(&key).try_lock().filter(|_| node.held(&key).is_none()) {
                node.member.disown(&key)?;
            }
        }
        if matches!(node.role, Role::Only(..)) { Ok(()) } else { node.member.fleet.reap() }
    });
}

/// Takes the computers that are due. The server then finds what waits in them.
fn answer_calls(node: &Arc<Node>) {
    let failed = Mutex::new(HashMap::<Key, Instant>::new());
    let answer = |due: Due| {
        if !failed.lock().contains_key(&due.key) && node.member.fleet.is_due(&due)? {
            let taken = node.seek(&due.key, &Errand { takes: true, ..Errand::default() });
            taken.inspect_err(|_| _ = failed.lock().insert(due.key, Instant::now()))?;
        }
        Ok(())
    };
    every_round(node, |_| {
        failed.lock().retain(|_, when| when.elapsed() < RESPITE);
        // Each node starts at another, so that they do not race for the same.
        let mut all = node.member.fleet.due()?;
        let start = usize::from_le_bytes(ambient::random()?).checked_rem(all.len());
        all.rotate_left(start.unwrap_or(0));
        let (takers, all) = (TAKERS.min(all.len()), Mutex::new(all));
        let work = || {
            let each = std::iter::from_fn(|| all.lock().pop()).map(answer);
            each.filter_map(Result::err).for_each(|error| (node.warn)(&error));
        };
        std::thread::scope(|scope| (0..takers).for_each(|_| drop(scope.spawn(work))));
        Ok(())
    });
}

/// Takes one computer as soon as it is free, and returns when it has gone again.
fn keep_one(node: &Arc<Node>, key: &Key, name: &str) -> Result<()> {
    let began = Instant::now();
    let held = loop {
        match node.seek(key, &Errand { takes: true, ..Errand::default() })? {
            Found::Here(visit) => break visit.0.clone(),
            Found::Absent => {
                return Err(Error::input(format!("the store has no computer named {name}")));
            }
            _ if began.elapsed() > 6 * SILENCE => {
                return Err(Error::new(ErrorKind::Busy, format!("another node has {name}")));
            }
            _ => std::thread::sleep(ROUND / 10),
        }
    };
    while !*held.ended.borrow() {
        std::thread::sleep(ROUND / 20);
    }
    Ok(())
}

/// Tells the operator of each new failure. [`beat`] tells of a store that is down.
fn every_round(node: &Node, mut work: impl FnMut(usize) -> Result<()>) {
    let mut warned = None;
    for round in (1..).take_while(|_| !node.is_leaving.load(SeqCst)) {
        if node.member.check().is_ok() {
            let fault = work(round).err();
            fault.as_ref().filter(|_| fault != warned).map(node.warn);
            warned = fault;
        }
        std::thread::sleep(ROUND);
    }
}

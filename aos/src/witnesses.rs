//! Takes a computer's checkpoints to its witnesses, as C2SP `tlog-witness` says.

use std::io::Read;
use std::time::{Duration, Instant};

use arc_gateway::Errand;
use arc_spec::Subtrees;
use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::proof::Head;
use arc_spec::witness::{Submission, WitnessKey};
use serde::{Deserialize, Serialize};

use crate::control::Uplink;
use crate::log::{History, Index};
use crate::{Error, ErrorKind, Result, Store, files};

/// The most witnesses of one computer.
pub const MAX_WITNESSES: usize = 8;
const MAX_URL: usize = 1024;
const MAX_ANSWER: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// A new witness takes three calls: to learn the lease, to give its size, and to cosign.
const MAX_CALLS: usize = 5;
/// How often a round starts again because the log grew under it.
const MAX_ROUNDS: usize = 3;

/// One witness of a computer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    /// Its submission prefix.
    pub url: String,
    /// What it cosigns with.
    pub key: WitnessKey,
    /// Whether this host's own user named it, so that it may be at a private address.
    pub local: bool,
}

/// A history, its signed head, and who would not cosign that.
pub struct Round {
    /// The history.
    pub history: History,
    /// Its head, with each cosignature that was given.
    pub head: Head,
    /// The witnesses that gave none, and why.
    pub failures: Vec<(Witness, Error)>,
}

#[derive(Default, Serialize, Deserialize)]
struct WitnessFile {
    witnesses: Vec<Witness>,
}

enum Answer {
    Cosigned(String),
    /// The witness has seen this many entries, which is more than it was shown.
    Ahead(u64),
}

/// The witnesses of the computer in `store`.
pub fn list(store: &Store) -> Result<Vec<Witness>> {
    Ok(files::load::<WitnessFile>(&store.witnesses())?.unwrap_or_default().witnesses)
}

/// Replaces them.
pub fn save(store: &Store, witnesses: Vec<Witness>) -> Result<()> {
    if witnesses.len() > MAX_WITNESSES {
        return Err(Error::input(format!("a computer has at most {MAX_WITNESSES} witnesses")));
    }
    witnesses.iter().try_for_each(|witness| check_url(&witness.url))?;
    files::save(&store.witnesses(), &WitnessFile { witnesses })
}

/// Adds a witness, in place of any with its key or URL, if it cosigns `history`. It blocks.
pub fn add(history: History, new: Witness, uplink: &Uplink) -> Result<()> {
    check_url(&new.url)?;
    let store = history.store().clone();
    let mut round = show(history, std::slice::from_ref(&new), uplink)?;
    if let Some((_, error)) = round.failures.pop() {
        return Err(error);
    }
    let others = list(&store)?.into_iter().filter(|old| old.key != new.key && old.url != new.url);
    save(&store, others.chain([new.clone()]).collect())
}

/// Shows the head of `history` to each of its witnesses. It blocks.
pub fn round(history: History, uplink: &Uplink) -> Result<Round> {
    // A copy's checkpoint is another host's to submit.
    let is_copy = history.store().copy_mark().exists();
    let witnesses = if is_copy { Vec::new() } else { list(history.store())? };
    show(history, &witnesses, uplink)
}

fn show(mut history: History, witnesses: &[Witness], uplink: &Uplink) -> Result<Round> {
    let store = history.store().clone();
    let mut rounds = 1..MAX_ROUNDS;
    loop {
        let signed = history.checkpoint()?;
        let (mut head, mut failures, mut is_behind) = (Head::from(signed.clone()), vec![], false);
        for witness in witnesses {
            match witness.submit(&signed, &history.index()?, uplink) {
                Ok(Answer::Cosigned(line)) => head.cosigned(witness.key.clone(), &line),
                Ok(Answer::Ahead(size)) => {
                    is_behind = true;
                    let has = history.state().size();
                    let cause = format!("has seen {size} entries, and this history has {has}");
                    failures.push((witness.clone(), witness.contradicts(&cause, "rollback")));
                }
                Err(error) => failures.push((witness.clone(), error)),
            }
        }
        // The keeper may have shown a later head meanwhile.
        let later = is_behind.then(|| History::open(&store)).transpose()?;
        match later.filter(|later| later.length() > history.length()).zip(rounds.next()) {
            Some((later, _)) => history = later,
            None => return Ok(Round { history, head, failures }),
        }
    }
}

/// The last checkpoint of `origin` that the witness at `url` cosigned, if there is one. It blocks.
pub fn latest(url: &str, origin: &str, uplink: &Uplink) -> Result<Option<Checkpoint>> {
    check_url(url)?;
    let path = format!("{}/checkpoint", checkpoint::origin_hash(origin));
    match call(url, &path, None, true, uplink)? {
        (404, _) => Ok(None),
        (200, text) => Checkpoint::parse(&text).map(Some).map_err(|reason| {
            Error::failed(format!("the answer of the witness at {url} is wrong: {reason}"))
        }),
        (status, _) => Err(Error::failed(format!("the witness at {url} answered {status}"))),
    }
}

impl Witness {
    fn submit(&self, signed: &str, index: &Index<'_>, uplink: &Uplink) -> Result<Answer> {
        let post = |path, body| call(&self.url, path, Some(body), self.local, uplink);
        let lineage = index.lineage()?;
        let introduce = || {
            let anchor = lineage.anchor().map_err(Error::failed)?;
            post("add-lease", serde_json::json!(anchor).to_string())
        };
        // A witness that knows the lease does not ask, and must hear that the old key is no more.
        if lineage.is_rotated() {
            introduce()?;
        }
        let (mut old, mut is_introduced) = (0, false);
        for _ in 0..MAX_CALLS {
            if old > index.size() {
                return Ok(Answer::Ahead(old));
            }
            let proof = index.consistency(old).map_err(Error::failed)?;
            let checkpoint = Checkpoint::parse(signed).map_err(Error::failed)?;
            let submission = Submission { old, proof, checkpoint };
            let (status, text) = post("add-checkpoint", submission.to_string())?;
            match status {
                200 => {
                    let found = self.key.find(&submission.checkpoint, &text);
                    return found.map(|(line, _)| Answer::Cosigned(line.into())).ok_or_else(|| {
                        self.failure("does not sign with the key that it was added with")
                    });
                }
                409 => old = text.trim().parse().map_err(|_| self.failure("gave no size"))?,
                404 if !is_introduced => {
                    is_introduced = true;
                    match introduce()? {
                        (200 | 400 | 404 | 405, _) => {}
                        (status, text) => return Err(self.refusal(status, &text)),
                    }
                }
                404 => {
                    return Err(self
                        .failure("does not know this computer")
                        .fix("give its operator the `verifier_key` from `arc checkpoint --json`"));
                }
                422 => return Err(self.contradicts("has seen other entries than these", "fork")),
                _ => return Err(self.refusal(status, &text)),
            }
        }
        Err(self.failure("keeps changing its size"))
    }

    fn failure(&self, what: &str) -> Error {
        Error::failed(format!("the witness at {} {what}", self.url))
    }

    fn refusal(&self, status: u16, text: &str) -> Error {
        self.failure(&format!("answered {status}: {:.200}", text.lines().next().unwrap_or("")))
    }

    fn contradicts(&self, what: &str, conflict: &str) -> Error {
        let error = self.failure(&format!("{what}. This is a {conflict}"));
        Error { kind: ErrorKind::Unverified, ..error }
            .fix("use the latest history, or as its owner, import this one with --take-over")
    }
}

fn check_url(url: &str) -> Result<()> {
    if Errand::takes(url) && url.len() <= MAX_URL && !url.contains(['?', '#']) {
        return Ok(());
    }
    Err(Error::input(format!("{url:.200} is not the URL of a witness"))
        .fix("write it like https://witness.example"))
}

fn call(
    prefix: &str,
    path: &str,
    body: Option<String>,
    allow_private: bool,
    uplink: &Uplink,
) -> Result<(u16, String)> {
    let (url, start) = (format!("{}/{path}", prefix.trim_end_matches('/')), Instant::now());
    let failed =
        |reason: &str| Error::failed(format!("cannot reach the witness at {prefix}: {reason}"));
    let errand = Errand { url: &url, headers: &[], body, allow_private, patience: PATIENCE };
    let mut reply = errand.run(uplink.egress()).map_err(|refusal| match refusal.status {
        403 => failed("its address is not public")
            .fix("to allow that, run `arc witness add` on this host"),
        _ => failed(refusal.message.trim_end_matches('.')),
    })?;
    let (mut text, mut piece) = (Vec::new(), [0; 4096]);
    while text.len() <= MAX_ANSWER && start.elapsed() <= PATIENCE {
        match reply.read(&mut piece) {
            Ok(0) => return Ok((reply.status(), String::from_utf8_lossy(&text).into())),
            Ok(length) => text.extend(&piece[..length]),
            Err(_) => break,
        }
    }
    Err(failed("its answer is cut, too long or too slow"))
}

//! The vectors beside the documents: each gets its stated result, and the crate still writes them.
//!
//! With `ARC_BLESS=1`, a vector that differs is rewritten, and the test still fails that once.

use std::fs;
use std::path::{Path, PathBuf};

use arc_spec::checkpoint::Checkpoint;
use arc_spec::proof::Expect;
use arc_spec::{Action, Entry, Grant};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::*;
use crate::journey::Journey;
use crate::sample::sample;
use crate::{forgeries, malformed, network, pairings};

/// A proof: `header`, the first `keep` entries of its history, then `rest`.
#[derive(Serialize, Deserialize)]
struct ForgedProof {
    name: String,
    reason: String,
    seq: u64,
    header: String,
    keep: usize,
    rest: Vec<String>,
}

/// A token or a checkpoint. Without a `reason`, it is valid.
#[derive(Serialize, Deserialize)]
struct Item {
    name: String,
    reason: Option<String>,
    text: String,
}

#[test]
fn the_history_verifies() {
    let host = sample().host;
    let verified = verify(read("history.jsonl"), &Expect::default()).unwrap();
    assert_eq!((verified.did, verified.owner), (host.did(), host.owner()));
    assert_eq!((verified.scope, verified.entries), ("history", 21));
    let [epoch] = &verified.epochs[..] else { panic!("{:?}", verified.epochs) };
    assert_eq!((epoch.epoch, &epoch.host, epoch.from), (1, &key(HOST).did(), 1));
}

#[test]
fn each_forgery_fails_at_its_entry() {
    hold_forgeries("history.jsonl", "forgeries.jsonl");
}

#[test]
fn the_network_history_verifies_and_each_of_its_forgeries_fails() {
    verify(read("network.jsonl"), &Expect::default()).unwrap();
    hold_forgeries("network.jsonl", "network-forgeries.jsonl");
}

#[test]
fn the_history_of_leases_verifies_and_each_of_its_forgeries_fails() {
    for name in ["leases.jsonl", "inclusion.jsonl"] {
        verify(read(name), &Expect::default()).unwrap();
    }
    arc_spec::work::verify(&read("credential.jsonl").parse().unwrap(), &Expect::default()).unwrap();
    hold_forgeries("leases.jsonl", "lease-forgeries.jsonl");
}

#[test]
fn the_history_of_a_paired_browser_verifies_and_each_of_its_forgeries_fails() {
    verify(read("pairings.jsonl"), &Expect::default()).unwrap();
    hold_forgeries("pairings.jsonl", "pairing-forgeries.jsonl");
}

#[test]
fn each_token_gets_its_result() {
    hold_items("tokens.jsonl", |text| text.parse::<Grant>().map(drop).map_err(|e| e.to_string()));
}

#[test]
fn each_checkpoint_gets_its_result() {
    let history = read("history.jsonl");
    hold_items("checkpoints.jsonl", |text| {
        let checkpoints = vec![Checkpoint::parse(text).map_err(|reason| reason.to_string())?];
        let verified = verify(&history, &Expect { checkpoints, ..Expect::default() });
        verified.map(drop).map_err(|fault| fault.to_string())
    });
}

#[test]
fn the_crate_writes_the_same_bytes() {
    let host = sample().host;
    assert_eq!(host.proof(), joined(&sealed(&host.did(), &host.lines, HOST)));
    let journey = Journey::new();
    let paired = pairings::Sample::new();
    let files = [
        ("history.jsonl", host.proof()),
        ("forgeries.jsonl", to_lines(forged_proofs(&host, forgeries::all()))),
        ("network.jsonl", network::sample().end.proof()),
        ("network-forgeries.jsonl", to_lines(forged_proofs(&host, network::forgeries::all()))),
        ("leases.jsonl", journey.proof()),
        ("lease-forgeries.jsonl", to_lines(journey.forgeries.iter().map(forged_lease).collect())),
        ("pairings.jsonl", paired.host.proof()),
        ("pairing-forgeries.jsonl", to_lines(forged_proofs(&paired.host, paired.forgeries))),
        ("inclusion.jsonl", journey.inclusion(true)),
        ("credential.jsonl", to_lines(vec![journey.credential(HOST)])),
        ("tokens.jsonl", to_lines(tokens(&host))),
        ("checkpoints.jsonl", to_lines(checkpoints(&host))),
    ];
    let mut changed = Vec::new();
    for (name, text) in files {
        if fs::read_to_string(file(name)).ok().as_ref() != Some(&text) {
            changed.push(name);
            if std::env::var_os("ARC_BLESS").is_some() {
                fs::write(file(name), text).unwrap();
            }
        }
    }
    assert!(changed.is_empty(), "{changed:?} changed. If that is meant, run with ARC_BLESS=1");
}

#[test]
fn the_documents_quote_the_history() {
    let history = read("history.jsonl") + &read("network.jsonl");
    for name in ["log.md", "network.md", "proofs.md"] {
        let document = read(&format!("../{name}"));
        let quoted: Vec<&str> = document.lines().filter(|line| line.starts_with("{\"")).collect();
        assert!(!quoted.is_empty(), "{name}");
        for line in quoted {
            assert!(history.lines().any(|stored| stored == line), "{name}: {line}");
        }
    }
}

fn hold_forgeries(history: &str, forgeries: &str) {
    let history: Vec<String> = read(history).lines().skip(1).map(String::from).collect();
    for vector in read_lines::<ForgedProof>(forgeries) {
        let fault =
            fault(joined(&[&[vector.header], &history[..vector.keep], &vector.rest].concat()));
        assert_eq!((fault.seq, fault.line), (Some(vector.seq), vector.seq + 2), "{}", vector.name);
        assert!(fault.reason.to_string().contains(&vector.reason), "{}: {fault}", vector.name);
    }
}

fn hold_items(name: &str, judge: impl Fn(&str) -> Result<(), String>) {
    for Item { name, reason, text } in read_lines(name) {
        match (judge(&text), reason) {
            (Ok(()), None) => {}
            (Err(found), Some(wanted)) if found.contains(&wanted) => {}
            (found, wanted) => panic!("{name}: {found:?}, where the vector says {wanted:?}"),
        }
    }
}

fn forged_proofs(host: &Host, all: Vec<forgeries::Forgery>) -> Vec<ForgedProof> {
    let vector = |forgery: forgeries::Forgery| {
        let keep = forgery.entries.len() - 1;
        let mut lines = sealed(&host.did(), &forgery.entries, HOST);
        let rest = lines.split_off(keep + 1);
        let (name, reason) = (forgery.name.into(), forgery.reason.into());
        ForgedProof { name, reason, seq: keep as u64, header: lines.remove(0), keep, rest }
    };
    all.into_iter().map(vector).collect()
}

/// Its checkpoint is signed by the host that held the lease before the bad entry.
fn forged_lease((name, reason, host, entry): &(&str, &str, Host, Entry)) -> ForgedProof {
    let (entries, lease) =
        ([host.lines.clone(), vec![line(entry)]].concat(), host.state.leases().last().unwrap());
    let signer = if lease.host == key(HOST).did() { HOST } else { STRANGER };
    let note =
        signed_note(&arc_spec::checkpoint::origin(&host.did(), lease.epoch), &entries, signer);
    let head = arc_spec::Digest::of(line(entry).as_bytes());
    ForgedProof {
        name: name.to_string(),
        reason: reason.to_string(),
        seq: entry.seq,
        header: sealed(&host.did(), &entries, signer).remove(0),
        keep: host.lines.len(),
        rest: vec![
            line(entry),
            format!(r#"{{"head":"{head}","checkpoint":{}}}"#, serde_json::json!(note)),
        ],
    }
}

fn tokens(host: &Host) -> Vec<Item> {
    let valid = item("an owner's grant", None, host.state.grants()[0].grant().to_string());
    let refused = malformed::tokens().into_iter();
    [valid]
        .into_iter()
        .chain(refused.map(|(name, why, text)| item(name, Some(why), text)))
        .collect()
}

#[rustfmt::skip]
fn checkpoints(host: &Host) -> Vec<Item> {
    let scid = host.did().scid().unwrap().to_owned();
    let note = |lines: &[String]| signed_note(&format!("{scid}/1"), lines, HOST);
    let mut fork = host.lines[..13].to_vec();
    let last = Entry::parse(fork[12].as_bytes()).unwrap();
    fork[12] = line(&Entry { run: Some("r2".into()), ..last });
    let mut longer = host.clone();
    longer.add(longer.lifecycle(Action::SandboxStop, SESSION, None));
    let witness = signed_note("witness.example", &host.lines, STRANGER);
    let cosigned = format!("{}{}\n", host.checkpoint(), witness.lines().last().unwrap());
    vec![
        item("the head", None, host.checkpoint()),
        item("an earlier head", None, note(&host.lines[..5])),
        item("with an unknown signature too", None, cosigned),
        item("a fork", Some("entry 12 (line 14): the history up to here is not the one"), note(&fork)),
        item("a later head", Some("the given checkpoint covers 22"), longer.checkpoint()),
        item("before the lease", Some("the given checkpoint covers 1"), note(&host.lines[..1])),
        item("another signer", Some("not signed by the host"), signed_note(&format!("{scid}/1"), &host.lines, STRANGER)),
        item("another epoch", Some("the checkpoint is of"), signed_note(&format!("{scid}/2"), &host.lines, HOST)),
        item("its size altered", Some("not signed by the host"), host.checkpoint().replace("\n21\n", "\n20\n")),
        item("no signature", Some("not a signed note"), host.checkpoint().split('—').next().unwrap().into()),
    ]
}

fn item(name: &str, reason: Option<&str>, text: String) -> Item {
    Item { name: name.into(), reason: reason.map(String::from), text }
}

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("vectors").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(file(name)).unwrap()
}

fn read_lines<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let all: Vec<T> = read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!all.is_empty(), "{name} is empty");
    all
}

fn to_lines(all: Vec<impl Serialize>) -> String {
    all.iter().map(|one| serde_json::to_string(one).unwrap() + "\n").collect()
}

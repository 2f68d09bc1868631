//! Random damage is refused or harmless, and never a panic.

use arc_spec::identity::Birth;
use arc_spec::{Entry, Grant, Hide, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::host::*;
use crate::sample::sample;
use crate::{Seen, for_all};

/// Each edit replaces up to three bytes at some place with up to three others.
type Edits = Vec<(Index, usize, Vec<u8>)>;

fn edits() -> impl Strategy<Value = Edits> {
    let byte = prop_oneof![any::<u8>(), select(&b"{}[]\",:\\\n09aZ"[..])];
    vec((any::<Index>(), 0..4_usize, vec(byte, 0..4)), 1..4)
}

fn edited(original: &[u8], edits: Edits) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for (place, length, new) in edits {
        let start = place.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + length), new);
    }
    bytes
}

fn odd_value() -> impl Strategy<Value = Value> {
    let scalars = json!([null, true, -1, 0, 1.5, u64::MAX, "", "é", "z", "1-", "did:key:#", "/"]);
    let others = json!([[], [""], [[]], {}, {"read": u64::MAX}, "9999-12-30T22:00:00.000000Z"]);
    select(
        [scalars, others]
            .iter()
            .flat_map(|all| all.as_array().unwrap().clone())
            .collect::<Vec<_>>(),
    )
}

/// `json` with one of its values, at any depth, replaced.
fn with_value(json: &str, place: Index, new: Value) -> String {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let children: Vec<(String, &Value)> = match value {
            Value::Array(items) => (0..).map(|n: u32| n.to_string()).zip(items).collect(),
            Value::Object(fields) => fields.iter().map(|(name, one)| (name.clone(), one)).collect(),
            _ => Vec::new(),
        };
        let beneath =
            children.iter().flat_map(|(name, child)| pointers(child, format!("{at}/{name}")));
        beneath.chain([at.clone()]).collect()
    }
    let mut value: Value = serde_json::from_str(json).unwrap();
    let pointer = place.get(&pointers(&value, String::new())).clone();
    *value.pointer_mut(&pointer).unwrap() = new;
    value.to_string()
}

#[test]
fn a_damaged_proof_never_verifies() {
    let proof = sample().host.proof().into_bytes();
    for_all(200, edits(), |edits| {
        let damaged = edited(&proof, edits);
        assert_eq!(verify(&damaged, &Default::default()).is_ok(), damaged == proof);
    });
}

#[test]
fn a_damaged_token_is_refused_or_is_another_grant() {
    let (grant, seen) = (sample().host.state.grants()[0].grant().clone(), Seen::default());
    let bytes = BASE64_STANDARD.decode(grant.to_string()).unwrap();
    for_all(3000, edits(), |edits| {
        let damaged = edited(&bytes, edits);
        let parsed = BASE64_STANDARD.encode(&damaged).parse::<Grant>();
        seen.note(parsed.is_ok());
        assert_eq!(parsed.is_ok_and(|parsed| parsed.id() == grant.id()), damaged == bytes);
    });
    seen.at_least(50, &["true", "false"]);
}

#[test]
fn a_damaged_birth_never_gives_another_identity() {
    let (good, seen) = (birth(OWNER, 0), Seen::default());
    let identity = |birth: &Birth| birth.verify().map(|identity| json!(identity));
    let expected = identity(&good).unwrap();
    for_all(600, (0..3, any::<Index>(), odd_value()), |(part, place, new)| {
        let mut birth = good.clone();
        match part {
            0 => birth.owner_log[0] = with_value(&good.owner_log[0], place, new),
            1 => birth.computer_log[0] = with_value(&good.computer_log[0], place, new),
            _ => {
                birth.credential =
                    with_value(&good.credential.to_string(), place, new).parse().unwrap()
            }
        }
        match identity(&birth) {
            Ok(found) => assert_eq!(found, expected),
            Err(_) => seen.note("refused"),
        }
    });
    seen.at_least(550, &["refused"]);
}

/// A host can sign any line, so the chain of hashes is no shield here.
#[test]
fn an_odd_entry_that_is_accepted_leaves_a_state_that_can_be_closed() {
    let (lines, seen) = (sample().host.lines, Seen::default());
    let mut states = vec![State::begin(lines[0].as_bytes()).unwrap()];
    for line in &lines[1..] {
        states.push(states[states.len() - 1].clone());
        states.last_mut().unwrap().replay(line.as_bytes()).unwrap();
    }
    for_all(3000, (1..lines.len(), any::<Index>(), odd_value()), |(seq, place, new)| {
        let Ok(entry) = serde_json::from_str::<Entry>(&with_value(&lines[seq], place, new)) else {
            return;
        };
        let mut host = Host { state: states[seq - 1].clone(), lines: Vec::new(), now: START };
        let accepted = host.state.replay(line(&entry).as_bytes()).is_ok();
        seen.note(accepted);
        for end in host.state.loose_ends("the keeper died") {
            host.add(end);
        }
        assert_eq!(host.state.loose_ends(""), []);
    });
    seen.at_least(100, &["true", "false"]);
}

#[test]
fn any_pattern_is_refused_or_can_be_matched() {
    let seen = Seen::default();
    let piece =
        select(&["a", "é", "/", "*", "**", "?", "[", "]", "{", "}", ",", "!", "\\", "-", " "][..]);
    for_all(1000, vec(piece, 1..8), |pieces| {
        let pattern = pieces.concat();
        let Ok(hide) = Hide::new(vec![pattern.clone()]) else { return seen.note("refused") };
        let hidden = ["a", "é", "a/a"].map(|name| hide.hides(name, true));
        // `a/a` is beneath `a`, and a `!` pattern alone hides nothing.
        assert!(hidden[2] || !hidden[0], "{pattern:?}");
        assert!(!pattern.starts_with('!') || hidden == [false; 3], "{pattern:?}");
        seen.note(hidden[2]);
    });
    seen.at_least(20, &["refused", "true", "false"]);
}

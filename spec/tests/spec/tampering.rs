//! What someone without the host's key can do to a proof, and where the verifier then points.

use arc_spec::proof::Expect;
use arc_spec::{Action, Digest, Entry, Time};

use crate::host::*;
use crate::sample::sample;

fn lines() -> Vec<String> {
    sample().host.proof().lines().map(String::from).collect()
}

/// The shortest proof that has each kind of line.
fn short_proof() -> String {
    let mut host = Host::new();
    host.add(host.lifecycle(Action::SandboxStart, SESSION, None));
    host.proof()
}

/// Asserts that the fault is on the line with this index, and returns the entry that it names.
#[track_caller]
fn assert_blamed(lines: &[String], index: usize) -> Option<u64> {
    let fault = fault(joined(lines));
    assert_eq!(fault.line, index as u64 + 1, "{fault}");
    fault.seq
}

/// The line, from 1, that holds the byte at `offset`.
fn line_at(proof: &str, offset: usize) -> u64 {
    proof.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count() as u64 + 1
}

fn changed(text: &str, change: impl FnOnce(&mut Entry)) -> String {
    let mut entry = Entry::parse(text.as_bytes()).unwrap();
    change(&mut entry);
    line(&entry)
}

#[test]
fn a_changed_entry_is_named() {
    let good = lines();
    let changes: [fn(&mut Entry); 4] = [
        |entry| entry.salt = "ff".repeat(16),
        |entry| entry.prev = Digest::of(b"another"),
        |entry| entry.seq += 1,
        |entry| entry.time = Time::from_seconds(entry.time.seconds() + 1000),
    ];
    for index in 1..good.len() - 1 {
        for change in changes {
            let mut lines = good.clone();
            lines[index] = changed(&good[index], change);
            assert_eq!(assert_blamed(&lines, index), Some(index as u64 - 1));
        }
    }
}

#[test]
fn a_changed_byte_is_named() {
    let proof = short_proof();
    // Entry 0 is long and costly to check, so only some of its bytes are tried.
    let offsets = (0..proof.len()).filter(|at| line_at(&proof, *at) != 2 || at % 23 == 0);
    for offset in offsets {
        let mut bytes = proof.clone().into_bytes();
        bytes[offset] ^= 1;
        let fault = fault(bytes);
        assert_eq!(fault.line, line_at(&proof, offset), "byte {offset}: {fault}");
    }
}

#[test]
fn a_line_with_the_same_meaning_is_still_changed() {
    let good = lines();
    for index in 0..good.len() {
        let mut lines = good.clone();
        lines[index] = good[index].replacen(':', ": ", 1);
        assert_blamed(&lines, index);
    }
}

#[test]
fn a_dropped_line_is_named() {
    let good = lines();
    for index in 0..good.len() {
        let mut lines = good.clone();
        lines.remove(index);
        let is_entry = (1..good.len() - 1).contains(&index);
        assert_eq!(assert_blamed(&lines, index), is_entry.then(|| index as u64 - 1));
    }
}

#[test]
fn the_first_of_two_swapped_lines_is_named() {
    let good = lines();
    for first in 0..good.len() {
        for second in first + 1..good.len() {
            let mut lines = good.clone();
            lines.swap(first, second);
            assert_blamed(&lines, first);
        }
    }
}

#[test]
fn an_added_line_is_named() {
    let good = lines();
    for index in 0..=good.len() {
        let repeat = good[index.saturating_sub(1)].as_str();
        for added in ["", "{}", r#"{"note":"all is well"}"#, repeat] {
            let mut lines = good.clone();
            lines.insert(index, added.into());
            assert_blamed(&lines, if added == good[0] { 1 } else { index });
        }
    }
}

#[test]
fn an_added_entry_that_fits_its_place_is_named() {
    let good = lines();
    for index in 1..good.len() - 1 {
        let twin = changed(&good[index], |entry| entry.salt = "ff".repeat(16));
        for place in [index, index + 1] {
            let mut lines = good.clone();
            lines.insert(place, twin.clone());
            assert_blamed(&lines, place);
        }
    }
    let host = sample().host;
    let (mut lines, end) = (good.clone(), good.len() - 1);
    lines.insert(end, line(&host.place(host.lifecycle(Action::SandboxStop, SESSION, None))));
    assert_eq!(assert_blamed(&lines, end), Some(21));
}

#[test]
fn a_proof_cut_at_any_byte_fails_there() {
    let proof = short_proof();
    for length in 0..proof.len() {
        let fault = fault(&proof.as_bytes()[..length]);
        assert_eq!(fault.line, line_at(&proof, length), "{length} bytes: {fault}");
        assert!(fault.to_string().contains("cut short"), "{length} bytes: {fault}");
    }
}

#[test]
fn rewriting_the_chain_needs_the_hosts_key() {
    let host = sample().host;
    let fault = fault(joined(&sealed(&host.did(), &host.lines[..15], STRANGER)));
    assert_eq!((fault.line, fault.seq), (17, None));
    assert!(fault.to_string().contains("not signed by the host"), "{fault}");
}

#[test]
fn nothing_can_be_added_to_the_closing_checkpoint() {
    let mut lines = lines();
    let end = lines.len() - 1;
    lines[end] = lines[end].replace(r#"\n"}"#, r#"\n— witness.example AAAAAAAA\n"}"#);
    assert_eq!(assert_blamed(&lines, end), None);
}

#[test]
fn the_owner_must_be_the_expected_one() {
    let expect = |owner| Expect { owner: Some(owner), ..Expect::default() };
    let host = Host::new();
    assert!(verify(host.proof(), &expect(host.owner())).is_ok());
    for other in [birth(STRANGER, 0).verify().unwrap().owner, host.did(), key(OWNER).did()] {
        let fault = verify(host.proof(), &expect(other)).unwrap_err();
        assert!(fault.to_string().starts_with("entry 0 (line 2): the owner is"), "{fault}");
    }
}

#[test]
fn a_proof_survives_windows_but_not_a_mix_of_endings() {
    let proof = short_proof();
    let windows = format!("\u{feff}{}", proof.replace('\n', "\r\n"));
    assert_eq!(verify(windows, &Expect::default()).unwrap().entries, 3);
    assert_eq!(fault(proof.replacen('\n', "\r\n", 2)).line, 3);
    let utf16: Vec<u8> =
        format!("\u{feff}{proof}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(fault(utf16).to_string().contains("UTF-16"));
}

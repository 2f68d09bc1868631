//! A proof that is well formed is still held to what its reader knows, and each fault has its line.

use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::proof::{self, Conflict, Expect, Head, Header, Lineage, MAX_PAYLOADS};
use arc_spec::{Action, Digest, Entry, Hashes, MAX_LINE, Text};

use crate::host::*;
use crate::journey::{Journey, witness};

fn knowing(note: &str) -> Expect {
    Expect { checkpoints: vec![Checkpoint::parse(note).unwrap()], ..Expect::default() }
}

/// A host with an entry more, which says that it made a file with these bytes.
fn having_made(bytes: &[u8]) -> Host {
    let mut host = Host::new();
    let (source, content) = (Some(Text::from_bytes(b"a")), Some(Digest::of(bytes)));
    host.add(Entry { source, content, ..host.lifecycle(Action::FileSign, SESSION, None) });
    host
}

/// A proof of the last of the first `size` entries, under a checkpoint of just those.
fn chosen(host: &Host, size: usize) -> String {
    let (mut lineage, mut tree) = (Lineage::default(), Hashes::default());
    host.lines.iter().for_each(|line| lineage.push(line.as_bytes()).unwrap());
    host.lines[..size].iter().for_each(|line| tree.push(line.as_bytes()));
    let note = signed_note(&checkpoint::origin(&host.did(), 1), &host.lines[..size], HOST);
    Header::new(&host.state, Some(1), Vec::new()).to_line()
        + &proof::opening(&lineage, Head::from(note)).unwrap()
        + &host.lines[size - 1]
        + "\n"
        + &proof::audit(&tree, size as u64 - 1).unwrap()
}

#[track_caller]
fn assert_fault(proof: &str, line: u64, words: &str) {
    let fault = fault(proof);
    assert!(fault.line == line && fault.reason.to_string().contains(words), "{fault}");
}

#[test]
fn only_this_computer_s_own_checkpoint_shows_a_fork_or_a_rollback() {
    let (host, twin) = (having_made(b"a"), having_made(b"b"));
    let mut later = host.clone();
    later.mount("m");
    let note = |epoch, lines: &[String], by| {
        signed_note(&checkpoint::origin(&host.did(), epoch), lines, by)
    };
    verify(host.proof(), &knowing(&Host::new().checkpoint())).unwrap();
    for (known, conflict) in [
        (twin.checkpoint(), Some(Conflict::Fork)),
        (later.checkpoint(), Some(Conflict::Rollback)),
        (note(2, &later.lines, STRANGER), Some(Conflict::Rollback)),
        (note(1, &twin.lines, STRANGER), None),
        (note(1, &later.lines, STRANGER), None),
        (signed_note("another/1", &later.lines, HOST), None),
        (note(1, &host.lines[..1], HOST), None),
    ] {
        let fault = verify(host.proof(), &knowing(&known)).unwrap_err();
        assert_eq!(fault.conflict, conflict, "{known}{fault}");
    }
}

#[test]
fn chosen_entries_are_held_to_a_checkpoint_within_their_lease() {
    let host = having_made(b"a");
    let proof = chosen(&host, 3);
    verify(&proof, &knowing(&host.checkpoint())).unwrap();
    assert_refused(verify(&proof, &knowing(&having_made(b"b").checkpoint())), "of its own 3");
    assert_fault(&chosen(&host, 1), 2, "from before its lease");
    assert_fault(&proof.replace("file.sign", "run.undo"), 3, "not entry 2");
}

#[test]
fn a_witness_that_is_asked_for_must_have_cosigned() {
    let expect = Expect { witnesses: vec![witness()], ..Expect::default() };
    assert_refused(verify(Host::new().proof(), &expect), "has not cosigned");
    verify(Journey::new().inclusion(true), &expect).unwrap();

    let mut head = Head::from(Host::new().checkpoint());
    head.cosigned(witness(), "— witness.example AAAAAAAA");
    assert_eq!(head.witnesses(), [witness()]);
    assert_eq!(Checkpoint::parse(head.checkpoint()).unwrap().text(), head.checkpoint());
    assert!(checkpoint::origin_hash("abc").starts_with("ba7816bf"), "it is SHA-256, in hex");
}

#[test]
fn a_header_that_this_arc_cannot_read_says_why() {
    let host = Host::new();
    let proof = host.proof();
    assert_fault(&proof.replace(r#""arc_proof":1"#, r#""arc_proof":2"#), 1, "version 2");
    assert_fault(&proof.replacen("history", "other", 1), 1, "unknown scope");
    let many = Header::new(&host.state, None, vec![Digest::default(); MAX_PAYLOADS + 1]);
    assert_fault(&many.to_line(), 1, "over 10000 payloads");
}

#[test]
fn what_an_editor_did_to_a_proof_is_named() {
    let proof = Host::new().proof();
    let (header, rest) = proof.split_once('\n').unwrap();
    for (damaged, line, words) in [
        (format!("{proof}\n"), 5, "a blank line"),
        (format!("{proof}a"), 5, "there is more"),
        (format!("{header} \n{rest}"), 1, "a space at its end"),
        (proof.replace('\n', "\r"), 1, "carriage return alone"),
        (format!("{header}\n\r{{"), 2, "has no newline"),
        (format!("{header}\r\n{rest}"), 2, "otherwise than the first"),
        (format!("{header}\n"), 2, "cut short before this line"),
        (format!("{header}\n{}", "a".repeat(MAX_LINE)), 2, "has no newline"),
        (format!("{}\n", "a".repeat(MAX_LINE + 2)), 1, "longer than 1 MiB"),
        (format!("{header}\r\n{}\r\n", "a".repeat(MAX_LINE)), 2, "expected value"),
        (proof.replace(r#"{"head""#, r#"{"hea""#), 4, "closing checkpoint"),
        (proof.replace(r#""entries":2"#, r#""entries":3"#), 1, "announces 3"),
    ] {
        assert_fault(&damaged, line, words);
    }
}

#[test]
fn a_payload_comes_in_whole_pieces_and_is_bounded() {
    const PIECE: usize = 512 << 10;
    let disclosing = |bytes: &[u8]| {
        let host = having_made(bytes);
        let header = Header::new(&host.state, None, vec![Digest::of(bytes)]).to_line();
        let start = header + host.proof().split_once('\n').unwrap().1;
        (start, proof::payload(bytes).collect::<String>())
    };
    for length in [PIECE, PIECE + 1, 16 << 20] {
        let (start, pieces) = disclosing(&vec![0; length]);
        assert_eq!(verify(start + &pieces, &Expect::default()).unwrap().payloads, 1);
    }
    let (start, pieces) = disclosing(&vec![0; (16 << 20) + 1]);
    assert_fault(&(start + &pieces), 6, "not the payload");
    let split = "{\"payload\":\"YQ==\",\"more\":true}\n{\"payload\":\"Yg==\"}\n";
    assert_fault(&(disclosing(b"ab").0 + split), 6, "not the payload");
}

#[test]
fn an_entry_is_blamed_only_if_it_is_the_one_that_is_missing_or_changed() {
    let (host, twin) = (having_made(b"a"), having_made(b"b"));
    let mut later = host.clone();
    later.mount("m");
    let closed = |announced: &Host, trailer: String| {
        Header::new(&announced.state, None, Vec::new()).to_line() + &joined(&host.lines) + &trailer
    };
    let trailer = |head: &Host, signed: &Host| proof::trailer(&head.state, signed.checkpoint());
    for (proof, line, seq) in [
        (closed(&later, trailer(&later, &later)), 5, Some(3)),
        (closed(&later, String::new()), 5, Some(3)),
        (closed(&host, trailer(&twin, &twin)), 4, Some(2)),
        (closed(&later, trailer(&host, &twin)), 5, None),
        (closed(&host, trailer(&host, &later)), 5, None),
        (closed(&host, "{}\n".into()), 5, None),
        (closed(&host, joined(&later.lines[3..]) + &trailer(&later, &later)), 1, None),
        (closed(&host, joined(&host.lines[2..]) + &trailer(&host, &host)), 5, Some(3)),
    ] {
        let fault = fault(&proof);
        assert_eq!((fault.line, fault.seq), (line, seq), "{fault}");
    }
}

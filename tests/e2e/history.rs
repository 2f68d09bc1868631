//! The log, and proofs that a stranger checks.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use arc_spec::{Entry, SecretKey, State};
use serde_json::Value;

use crate::lab::{Done, Lab};

type Edit<'a> = &'a dyn Fn(&mut Vec<String>);

/// A lab whose computer has done a little of everything, and the lines of its proof.
fn proved() -> (Lab, Vec<String>) {
    let (lab, grant) = Lab::mounted("--allow write --hide .env");
    lab.run("c", "echo a >f; mv f g; cat .env || rm g").ok();
    lab.arc(&format!("revoke c {grant}")).ok();
    let lines = lab.arc("prove c -o -").ok().lines().map(String::from).collect();
    (lab, lines)
}

/// Verifies with no home, no user and no keys.
fn verify(lab: &Lab, lines: &[String], flags: &str) -> Done {
    lab.write("proof", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    Done::of(lab.prepare(&format!("verify proof {flags}")).env_clear())
}

#[test]
fn a_proof_holds_the_stored_chain_and_verifies_anywhere() {
    let (lab, lines) = proved();
    let (stored, shown) = (lab.arc("log c --json").ok(), lab.show());
    assert_eq!(stored.lines().collect::<Vec<_>>(), lines[1..lines.len() - 1]);
    let mut previous = "0".repeat(64);
    for (seq, line) in stored.lines().enumerate() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert_eq!((&entry["seq"], &entry["prev"]), (&seq.into(), &previous.into()));
        previous = blake3::hash(line.as_bytes()).to_string();
    }
    assert_eq!(shown["log"]["head"], previous);

    let verified = verify(&lab, &lines, &format!("--json --owner {}", lab.arc("id").ok())).json();
    assert_eq!((&verified["valid"], &verified["scope"]), (&true.into(), &"history".into()));
    assert_eq!(
        (&verified["did"], &verified["owner"], &verified["entries"]),
        (&shown["did"], &shown["owner"], &shown["log"]["size"])
    );
    assert_eq!(verified["epochs"][0]["epoch"], 1);
}

#[test]
fn any_change_to_any_line_fails_and_names_its_place() {
    let (lab, lines) = proved();
    for at in 0..lines.len() {
        let edits: [(&str, Edit<'_>); 5] = [
            ("changed", &|lines| {
                let last =
                    lines[at].rfind(|c: char| c.is_ascii_alphanumeric() && c != 'n').unwrap();
                let other = if lines[at].as_bytes()[last] == b'1' { "2" } else { "1" };
                lines[at].replace_range(last..=last, other);
            }),
            ("dropped", &|lines| drop(lines.remove(at))),
            ("repeated", &|lines| lines.insert(at, lines[at].clone())),
            ("swapped", &|lines| {
                let other = if at == 0 { 1 } else { at - 1 };
                lines.swap(at, other);
            }),
            ("cut", &|lines| lines.truncate(at)),
        ];
        for (what, edit) in edits {
            let mut edited = lines.clone();
            edit(&mut edited);
            let done = verify(&lab, &edited, "--json").fails(3, "line ");
            let fault: Value = serde_json::from_str(&done.out).unwrap();
            let slip = fault["line"].as_u64().unwrap().abs_diff(at as u64 + 1);
            assert!(
                fault["valid"] == false
                    && slip <= u64::from(matches!(what, "repeated" | "swapped")),
                "line {} {what}: {fault}",
                at + 1
            );
        }
    }
}

#[test]
fn a_wrong_owner_and_a_history_behind_a_checkpoint_fail() {
    let (lab, lines) = proved();
    verify(&lab, &lines, &format!("--owner {}", Lab::new().arc("id").ok()))
        .fails(3, "the owner is");
    lab.host("arc checkpoint c >then; arc run c -- true; arc checkpoint c >now").ok();
    verify(&lab, &lines, "--checkpoint then").ok();
    verify(&lab, &lines, "--checkpoint then --checkpoint now").fails(3, "checkpoint");
}

#[test]
fn an_entry_that_the_host_signed_and_no_grant_allowed_fails() {
    let (lab, lines) = proved();
    let key: Value =
        serde_json::from_slice(&fs::read(lab.home().join("host/key")).unwrap()).unwrap();
    let key = SecretKey::from_exposed(key["secret"].as_str().unwrap()).unwrap();
    let first_write =
        lines.iter().position(|line| line.contains(r#""action":"file.write""#)).unwrap();
    let mut before = State::begin(lines[1].as_bytes()).unwrap();
    lines[2..first_write].iter().for_each(|line| before.replay(line.as_bytes()).unwrap());

    let forged = |path: &str| {
        let honest = Entry::parse(lines[first_write].as_bytes()).unwrap();
        let line = Entry { path: Some(path.parse().unwrap()), ..honest.clone() }.to_line().unwrap();
        // A dishonest host skips the check, and still chains and signs as it should.
        let mut state = before.clone();
        state.commit(before.check(honest).unwrap(), &line);
        let trailer =
            arc_spec::proof::trailer(&state, arc_spec::checkpoint::sign(&state, &key).unwrap());
        let proof = [
            arc_spec::proof::Header::new(&state, None, Vec::new()).to_line(),
            lines[1..first_write].join("\n"),
            String::from_utf8(line).unwrap(),
            trailer,
        ];
        verify(&lab, &proof.map(|part| part.trim_end().to_owned()), "")
    };
    forged("/p/allowed").ok();
    for path in ["/p/.env", "/elsewhere"] {
        forged(path).fails(3, "no grant allowed").fails(3, &format!("entry {}", first_write - 1));
    }
}

#[test]
fn a_run_starts_with_its_command_and_its_programs_hash() {
    let lab = Lab::with_computer();
    lab.arc("run c -- false now").fails(1, "");
    let [start, end] = &lab.log("--action run")[..] else { panic!("not two entries") };
    let program = fs::read(start["executable"].as_str().unwrap()).unwrap();
    assert_eq!(
        (&start["command"], &start["content"]),
        (&["false", "now"].into(), &blake3::hash(&program).to_string().into())
    );
    assert_eq!(
        (&end["run"], &end["status"], &start["actor"]),
        (&start["run"], &1.into(), &lab.show()["did"])
    );
}

#[test]
fn a_very_long_command_runs_and_is_recorded_by_its_hash() {
    let lab = Lab::with_computer();
    let word = "\x01".repeat(100_000);
    assert_eq!(
        Done::of(lab.prepare("run c -- sh -c").args(["echo $#", "sh"]).args([&word; 8])).ok(),
        "8"
    );
    let whole = format!("sh\0-c\0echo $#\0sh\0{}", format!("{word}\0").repeat(8));
    assert_eq!(
        lab.log("--action run.start")[0]["command_hash"],
        blake3::hash(whole.as_bytes()).to_string()
    );
}

#[test]
fn the_log_filters() {
    let (lab, _) = proved();
    let actions = |flags| {
        lab.log(flags)
            .iter()
            .map(|entry| entry["action"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(actions("--path /p/g --outcome ok"), ["file.rename", "file.delete"]);
    assert_eq!(actions("--action grant"), ["grant.issue", "grant.revoke"]);
    assert_eq!(actions("--since 1h"), actions(""));
    assert!(actions("--since 2999-01-01T00:00:00Z").is_empty());
    lab.arc("log c --action file.writ").fails(2, "file.write");
}

#[test]
fn history_can_be_read_and_proved_while_the_agent_writes() {
    let (lab, _) = Lab::mounted("--allow write");
    let mut follow =
        lab.prepare("log c --follow --json --path /p/7").stdout(Stdio::piped()).spawn().unwrap();
    lab.run("c --detach", "for ((n = 0; ; n++)); do echo $n >$((n % 10)); sleep 0.001; done").ok();
    let followed = BufReader::new(follow.stdout.take().unwrap()).lines().nth(3).unwrap().unwrap();
    assert!(followed.contains("file.write"), "{followed}");
    for _ in 0..3 {
        lab.arc("log c").ok();
        lab.verify();
    }
    // Its reader has gone, so it ends quietly.
    assert!(follow.wait().unwrap().success());
}

#[test]
fn a_proof_goes_through_a_link_and_is_not_made_of_an_edited_log() {
    let (lab, lines) = proved();
    lab.host("ln -s target link; arc prove c -o link; test -L link").ok();
    assert_eq!(lab.read("target").lines().count(), lines.len());
    lab.host(r#"sed -i 's|/p/f|/p/x|' "$ARC_HOME/computers/c/log.jsonl""#).ok();
    lab.arc("prove c -o other").fails(3, "was changed");
    lab.arc("log c").fails(3, "was changed");
    assert!(!lab.path("other").exists());
}

#[test]
fn a_proof_of_chosen_entries_reveals_no_others_and_cannot_be_edited() {
    let (lab, whole) = proved();
    let size = whole.len() - 2;
    let excerpt = |chosen: &str| {
        lab.arc(&format!("prove c {chosen} -o -"))
            .ok()
            .lines()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    for seq in 0..size {
        let verified = verify(&lab, &excerpt(&seq.to_string()), "--json").json();
        assert_eq!((&verified["scope"], &verified["entries"]), (&"inclusion".into(), &1.into()));
    }
    let lines = excerpt("7 5 7");
    let entries: Vec<&String> = lines.iter().filter(|line| line.contains(r#""seq":"#)).collect();
    assert_eq!(entries, [&whole[6], &whole[8]]);
    assert!(verify(&lab, &lines, "").ok().contains("does not show"));
    for at in 0..lines.len() {
        let (mut changed, mut dropped) = (lines.clone(), lines.clone());
        changed[at] = changed[at].replacen(['1', '2'], "3", 1);
        dropped.remove(at);
        for edited in [changed, dropped, [&lines[..], &lines[at..=at]].concat()] {
            verify(&lab, &edited, "").fails(3, "line ");
        }
    }
    verify(&lab, &lines, &format!("--owner {}", Lab::new().arc("id").ok()))
        .fails(3, "the owner is");
    lab.arc(&format!("prove c {size} -o none")).fails(2, "no entry");
}

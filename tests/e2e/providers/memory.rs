//! Notes, and through them what holds for every source whose files are stored whole.

use serde_json::Value;

use super::{New, Sample, Tool};
use crate::backends::has;
use crate::lab::Lab;

const IN_NOTES: &str = "c --workdir /world/m";

/// What must work the same on every backend, and what it prints.
const ROUND: (&str, &str) = (
    "mkdir d; echo one >d/a; echo two >>d/a; cat d/a; sed -i s/two/three/ d/a; mv d e; wc -c <e/a
     { echo x; sleep 0; echo y; } >b; cp b c; : >b; touch empty; ls; cat b c
     head -c 300000 /dev/urandom >/tmp/big; cp /tmp/big big; cmp /tmp/big big; rm big
     ./search three; echo last >last",
    "one\ntwo\n10\nb\nc\ne\nempty\nsearch\nx\ny\n\
     {\"excerpt\":\"one\\nthree\",\"path\":\"/world/m/e/a\"}",
);

fn with_notes(script: &str) -> Lab {
    let lab = Lab::with_computer();
    lab.arc("mount c /m memory: --allow write,exec").ok();
    lab.run(IN_NOTES, script).ok();
    lab
}

/// The paths that a search prints, from the top of their mount.
fn found(lab: &Lab, command: &str) -> Vec<String> {
    let path = |line| {
        let hit: Value = serde_json::from_str(line).unwrap();
        hit["path"].as_str().unwrap().splitn(4, '/').last().unwrap().to_owned()
    };
    lab.run("c", command).ok().lines().map(path).collect()
}

fn goes_round(flags: &str) {
    let lab = Lab::new();
    lab.arc(&format!("create c {flags}")).ok();
    lab.arc("mount c /m memory: --allow write,exec").ok();
    let sorted = |text: String| {
        let (files, hit) = text.rsplit_once('\n').unwrap();
        (files.to_owned(), serde_json::from_str::<Value>(hit).unwrap())
    };
    assert_eq!(sorted(lab.run(IN_NOTES, ROUND.0).ok()), sorted(ROUND.1.into()));
    let stored = lab.host("cd ../arc/computers/c/memory/notes; cat e/a b c empty last").ok();
    assert_eq!(stored, "one\nthree\nx\ny\nlast");
    assert_eq!(lab.log("--outcome failed"), [] as [Value; 0]);
    lab.verify();
}

#[test]
fn memory_passes_the_provider_suite() {
    let lab = with_notes("mkdir a b; echo the otter >a/one; echo the heron >b/two");
    let sample = Sample {
        source: "memory:",
        explained: "### Memory",
        file: ("a/one", "the otter"),
        other: "b/two",
        new: Some(New { path: "a/new", content: "the first" }),
        tool: Some(Tool { path: "search", input: "otters", says: "/world/s/a/one" }),
        ..Sample::default()
    };
    sample.passes(&lab);
}

#[test]
fn whole_files_work_in_namespaces() {
    goes_round("");
}

#[test]
fn whole_files_work_under_gvisor() {
    if has(&["runsc"]) {
        goes_round("--backend gvisor");
    }
}

#[test]
fn whole_files_work_under_qemu() {
    if let Some(kernel) = crate::vm::kernel() {
        goes_round(&format!("--backend qemu --accel tcg --kernel {}", kernel.display()));
    }
}

#[test]
fn a_search_ranks_notes_and_takes_any_text() {
    let lab = with_notes(
        "echo 'deploy the café with the blue key' >both; echo 'the key is under the mat' >one
         for n in 1 2 3 4; do echo the weather >filler$n; done; printf '\\xff\\0 odd' >deploying",
    );
    assert_eq!(found(&lab, "/world/m/search 'BLUE keys'"), ["both", "one"]);
    assert_eq!(found(&lab, "/world/m/search cafe"), ["both"]);
    assert_eq!(found(&lab, "/world/m/search deployed"), ["deploying", "both"]);
    assert_eq!(found(&lab, r#"/world/m/search '" NOT mat* ) name:x ^ - NEAR( ;'"#), ["one"]);
    lab.run("c", "/world/m/search ' '").fails(1, "give 1 to 64 words");
    let changed = "cd /world/m; ./search x; echo blue >one; mv both moved; rm deploying
        ./search 'blue mat odd'";
    assert_eq!(found(&lab, changed), ["one", "moved"]);
}

#[test]
fn a_search_finds_only_what_its_caller_is_shown() {
    let lab = with_notes("mkdir a b; echo otter | tee a/one a/hidden b/two");
    lab.arc("mount c /n memory: --allow none").ok();
    lab.arc("grant c /n/search --allow exec").ok();
    assert_eq!(found(&lab, "/world/n/search otter"), [""; 0]);
    lab.arc("grant c /n/a --hide hidden").ok();
    assert_eq!(found(&lab, "/world/n/search otter"), ["a/one"]);
    let child = "arc spawn --grant /m/search:exec --grant /m/b:read -- /world/m/search otter";
    assert_eq!(found(&lab, child), ["b/two"]);
}

#[test]
fn notes_are_bounded_and_a_refusal_changes_nothing() {
    let lab = with_notes("echo kept >note");
    let refused = lab.run(
        IN_NOTES,
        "head -c 1048577 /dev/zero >note || cat note /world/.self/errors
         echo x >search || echo fixed
         for n in $(seq 33); do head -c 1048576 /dev/zero >$n || { echo full at $n; break; }; done",
    );
    let expected = "kept\n/world/m/note: a note has at most 1 MiB\nfixed\nfull at 32\n";
    assert!(refused.out == expected && refused.err.contains("No space left"), "{refused:#?}");
    let failed = lab.log("--outcome failed --path /m/note");
    assert_eq!(failed[0]["reason"], "a note has at most 1 MiB");
    lab.verify();
}

#[test]
fn notes_belong_to_the_computer() {
    let lab = with_notes("mkdir a; echo the otter >a/one");
    lab.host("arc snapshot c old; arc run c -- cp /world/m/a/one /world/m/two").ok();
    lab.host("arc restore c old --yes; arc reset c --yes; arc unmount c /m").ok();
    lab.arc("mount c /m memory: --allow write,exec").ok();
    let read = |name: &str| format!("arc run {name} -- /world/m/search otter | wc -l");
    assert_eq!(lab.host(&read("c")).ok(), "2");

    lab.host("arc fork c bare; arc mount bare /m memory: --allow exec").ok();
    lab.host("arc fork c full --with-grants; arc run full -- rm /world/m/two").ok();
    assert_eq!(["bare", "full", "c"].map(|name| lab.host(&read(name)).ok()), ["0", "1", "2"]);

    lab.host("arc start c; arc backup c --to ../backups; arc stop c").ok();
    lab.at("far", "arc host card >far.card").ok();
    let moved = lab.arc("export c --to far.card -o c.arc");
    assert!(moved.status == 0 && !moved.err.contains("memory:"), "{moved:?}");
    assert_eq!(lab.at("far", &format!("arc import c.arc >&2; {}", read("c"))).ok(), "2");
    lab.at("far", "arc rm c --yes; ! grep -rq otter $ARC_HOME").ok();
    lab.host("arc import ../backups --as-copy --name old").ok();
    assert_eq!(lab.read("../arc/computers/old/memory/notes/a/one"), "the otter\n");
}

#[test]
fn a_word_is_found_in_text_without_spaces() {
    let lab = with_notes("echo 昨日東京に行った >one; echo 京都の東 >other");
    let hit: Value = serde_json::from_str(&lab.run(IN_NOTES, "./search 東京").ok()).unwrap();
    assert_eq!(hit["excerpt"], "昨日東京に行った");
}

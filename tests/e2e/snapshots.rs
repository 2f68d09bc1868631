//! Snapshots hold a disk, and no authority.

use crate::lab::{Lab, eventually};

/// Fills a disk with awkward things.
pub(crate) const FILL: &str = r"mkdir -p d/empty .cache; echo text >d/$'odd\n\xff'; echo x >.cache/junk; ln -s /etc/passwd link
    head -c 3M /dev/urandom >big; ln big twin; truncate -s 100M sparse; chmod 751 big; touch -d 2001-02-03T04:05:06.789Z big; mkfifo pipe";
/// Prints all that a snapshot must keep of it.
pub(crate) const DESCRIBE: &str = r"cd; find . -mindepth 1 -name .cache -prune -o -printf '%p %y %m %n %T@ %l %u\n' | sort | cksum
    cksum big sparse d/odd*; test $(stat -c %b sparse) -lt 1000";

#[test]
fn a_restore_brings_back_the_disk_and_can_be_undone() {
    let lab = Lab::with_computer();
    let before = lab.run("c", &format!("{FILL}; {DESCRIBE}")).ok();
    let snapshot = lab.arc("snapshot c good --json").json();
    assert_eq!(lab.log("--action disk.snapshot")[0]["content"], snapshot["root"]);
    lab.host("arc start c; arc run c -- sh -c 'rm -r d twin; echo new >big'").ok();

    let undo = lab.arc("restore c good --json").json()["before"]["seq"].clone();
    assert_eq!(lab.run("c", &format!("test ! -e .cache/junk; {DESCRIBE}")).ok(), before);
    assert_eq!(lab.arc("snapshot c --json").json()["root"], snapshot["root"]);
    lab.arc("reset c").ok();
    assert_eq!(lab.run("c", "ls -A").ok(), "");
    lab.arc(&format!("restore c {undo}")).ok();
    assert_eq!(lab.run("c", "cat big").ok(), "new");
    lab.arc("snapshot c good").fails(2, "taken");
    lab.arc("restore c bad").fails(2, "arc snapshots c");
    lab.verify();
}

#[test]
fn a_restore_brings_back_no_grant_no_budget_and_no_unmarked_secret() {
    let (lab, grant) = Lab::mounted("--allow write --budget write=4");
    lab.host("mkdir ../private; echo dear >../private/diary; arc mount c /private ../private --sensitive; arc snapshot c early").ok();
    lab.run("c", "echo abc >f").ok();
    lab.arc("restore c early").ok();
    lab.run("c", "echo a >g").fails(1, "quota");
    lab.host(&format!("arc revoke c {grant}; arc restore c early")).ok();
    lab.run("c", "test ! -e /world/p; cp /world/private/diary .").ok();

    lab.host("arc snapshot c late; arc fork c marked; arc reset c; arc unmark c; arc fork c clean; arc restore c late").ok();
    let marks = ["c", "marked", "clean"]
        .map(|name| lab.arc(&format!("show {name} --json")).json()["mark"]["path"].clone());
    assert_eq!(serde_json::json!(marks), serde_json::json!(["/private", "/private", null]));
    lab.verify();
}

#[test]
fn a_snapshot_of_a_busy_disk_is_of_one_moment() {
    let lab = Lab::with_computer();
    // At any one moment, `a` is level with `z` or one ahead, with much to read between them.
    let count = "head -c 20M /dev/urandom >m; set -m; for ((n = 1; ; n++)); do echo $n >>a; echo $n >>z; ((n % 50)) || touch m; done";
    lab.run("c --detach", count).ok();
    eventually("it counts", || lab.run("c", "test -s z").status == 0);
    for round in 0..3 {
        lab.arc(&format!("fork c fork{round}")).ok();
        lab.run(
            &format!("fork{round}"),
            "ahead=$(($(wc -l <a) - $(wc -l <z))); ((ahead == 0 || ahead == 1))",
        )
        .ok();
    }
    let count = || lab.run("c", "tail -1 z").ok();
    let then = count();
    eventually("it counts on", || count() != then);
}

#[test]
fn a_fork_has_its_own_did_and_only_the_grants_that_it_is_given() {
    let (lab, _) = Lab::mounted("--hide .env");
    lab.write(".env", "");
    lab.write("f", "");
    lab.host("echo made-up-value | arc secret set c KEY; arc run c -- sh -c 'echo one >~/n'; arc snapshot c one; arc run c -- sh -c 'echo two >~/n'").ok();
    assert_ne!(lab.arc("fork c@one bare --json").json()["did"], lab.show()["did"]);
    assert_eq!(
        (lab.run("bare", "cat n; ls /world").ok(), lab.arc("secret ls bare --json").ok()),
        ("one\nREADME.md".into(), "[]".into())
    );
    lab.arc("fork c full --with-grants").ok();
    assert_eq!(lab.run("full", "cat ~/n; ls -A /world/p").ok(), "two\nf");
    assert!(lab.arc("secret ls full").ok().contains("KEY"));

    lab.run("c", "echo token=made-up-value >~/.netrc").ok();
    assert!(
        !lab.arc("fork c leaky")
            .fails(4, ".netrc has the secret KEY")
            .err
            .contains("made-up-value")
    );
    lab.arc("show leaky").fails(2, "no computer");
    lab.arc("fork c leaky --allow-secrets").ok();
}

#[test]
fn old_untagged_snapshots_go_and_free_their_space() {
    let lab = Lab::with_computer();
    let stored = || {
        lab.host(r#"du -sm "$ARC_HOME/computers/c/store" | cut -f1"#).ok().parse::<u32>().unwrap()
    };
    lab.host("arc run c -- sh -c 'head -c 8M /dev/urandom >f'; arc snapshot c kept; arc run c -- rm f; for n in $(seq 22); do arc snapshot c; done").ok();
    assert_eq!(
        (lab.arc("snapshots c --json").json().as_array().unwrap().len(), stored() >= 8),
        (21, true)
    );
    assert!(!lab.arc("snapshots c --rm kept").ok().contains("kept"));
    assert!(stored() < 2);
}

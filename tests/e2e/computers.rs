//! Making, starting, stopping, copying to and removing computers, and getting it wrong.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::lab::{Done, Lab, eventually, is_running};

#[test]
fn the_first_run_makes_an_owner_and_the_folders_computer() {
    let lab = Lab::new();
    let first = lab.run("", "echo kept >note; cat /world/.self/did");
    assert!(
        first.err.contains("recovery key") && first.err.contains("made the computer project"),
        "{first:?}"
    );
    let second = lab.run("", "cat note");
    assert_eq!((second.err.clone(), second.ok()), (String::new(), "kept".into()));

    let shown = lab.arc("show --json").json();
    assert_eq!((&shown["did"], &shown["owner"]), (&first.ok().into(), &lab.arc("id").ok().into()));
    assert!(
        shown["did"].as_str().unwrap().starts_with("did:scid:vh:1:")
            && shown["did"] != shown["owner"]
    );
    let rest =
        ["name", "state", "backend", "image", "epoch", "keeper_pid"].map(|key| shown[key].clone());
    assert_eq!(json!(rest), json!(["project", "stopped", "namespace", "host", 1, null]));
    assert_eq!(lab.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(lab.host(r#"cd "$ARC_HOME"; find owner host -perm /077"#).ok(), "");
    assert!(
        lab.host("mkdir -p ../b/project; cd ../b/project; arc run -- true")
            .err
            .contains("project-2")
    );
}

#[test]
fn a_home_may_be_deep_and_oddly_named() {
    let lab = Lab::new();
    let script = format!(
        r#"export ARC_HOME="../h ö:,m/{}"; arc run --write . -- touch f; arc rm --yes"#,
        "e".repeat(200)
    );
    lab.host(&script).ok();
    assert!(lab.path("f").exists());
}

#[test]
fn a_started_sandbox_stays_up_until_it_is_stopped() {
    let lab = Lab::with_computer();
    lab.arc("start c").ok();
    lab.run("c", "echo a >/tmp/f; sleep 888.5 >/dev/null 2>&1 &").ok();
    assert_eq!(lab.run("c", "cat /tmp/f").ok(), "a");
    let shown = lab.show();
    assert!(
        shown["state"] == "running" && shown["keeper_pid"].is_u64() && is_running("888.5"),
        "{shown}"
    );
    lab.arc("stop c").ok();
    let shown = lab.show();
    assert!(
        shown["state"] == "stopped" && shown["keeper_pid"].is_null() && !is_running("888.5"),
        "{shown}"
    );
    lab.arc("stop c").ok();
    lab.run("c", "test ! -e /tmp/f").ok();
}

#[test]
fn stopping_ends_a_run_that_ignores_it() {
    let lab = Lab::with_computer();
    let mut shell = lab.shell("c");
    shell.ask("trap '' TERM");
    lab.arc("stop c --grace 100ms").ok();
    assert_eq!(shell.child.wait().unwrap().code(), Some(137));
    lab.verify();
}

#[test]
fn sessions_have_their_own_disks_and_one_keeper() {
    let lab = Lab::with_computer();
    lab.host("arc start c; arc start c --session b").ok();
    lab.run("c --session b", "touch ~/mine /tmp/mine").ok();
    assert_eq!(lab.run("c", "find ~ /tmp -name mine").ok(), "");
    assert_eq!(lab.show()["sessions"], json!(["b", "main"]));
    assert!(lab.arc("stop c").err.contains("still up: b"));
    lab.run("c --session b", "test -e /tmp/mine").ok();
    lab.arc("stop c --all").ok();
    assert_eq!(lab.show()["state"], "stopped");
}

#[test]
fn a_detached_run_is_listed_attached_to_and_killed() {
    let lab = Lab::with_computer();
    let server = lab.run("c --detach --json", "echo serving; exec sleep 777.5").json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    let asker = lab.run("c --detach", "echo early; read -r word; echo got $word; exit 3").ok();
    assert_eq!(
        lab.arc("ps c --json")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|run| &run["run"])
            .collect::<Vec<_>>(),
        [&server, &asker]
    );
    assert_eq!(
        lab.host(&format!("echo this | arc attach c {}", &asker[..8])).fails(3, "").out,
        "early\ngot this\n"
    );

    eventually("it sleeps", || is_running("777.5"));
    lab.arc(&format!("kill c {server}")).ok();
    assert_eq!(lab.arc(&format!("attach c {server}")).fails(137, "").out, "serving\n");
    assert_eq!(lab.arc("ps c --json").ok(), "[]");
    assert!(lab.arc("ps c --all").ok().contains("exited 3"));
    lab.arc("attach c nothing").fails(2, "arc ps c");
}

#[test]
fn files_are_copied_in_and_out() {
    let lab = Lab::with_computer();
    lab.host("mkdir -p d/e; head -c 3000000 /dev/urandom >d/e/big; echo x >d/run; chmod 755 d/run; ln -s /etc/passwd d/link").ok();
    lab.host(
        "arc cp d c:; arc cp d/run c:/home/agent/renamed; arc cp c:d back; arc cp c:renamed .",
    )
    .ok();
    assert_eq!(lab.run("c", "ls; test -x d/run; stat -c %U d/run").ok(), "d\nrenamed\nagent");
    assert_eq!(
        lab.host("diff -r --no-dereference d back; cat renamed; readlink back/link").ok(),
        "x\n/etc/passwd"
    );
    lab.arc("cp c:missing here").fails(1, "missing");
    lab.arc("cp d c:/usr").fails(1, "in the computer");
    lab.arc("cp c:d no/such/folder").fails(1, "on the host");
    lab.arc("cp missing c:").fails(2, "missing");
    lab.arc("cp d e").fails(2, "NAME:PATH");
}

#[test]
fn removal_needs_a_yes_and_spares_granted_folders() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.run("c --detach", "touch ~/f kept; exec sleep 666.5").ok();
    eventually("it sleeps", || is_running("666.5"));
    let did = lab.show()["did"].clone();
    lab.arc("rm c").fails(2, "--yes");
    lab.arc("rm c --yes").ok();
    assert!(!is_running("666.5") && lab.path("kept").exists());
    assert_eq!(lab.host(r#"ls -A "$ARC_HOME/computers""#).ok(), "");
    assert_ne!(lab.arc("create c --json").json()["did"], did);
}

#[test]
fn a_mistake_gets_its_cause_and_changes_nothing() {
    let (lab, _) = Lab::mounted("");
    let everything =
        || lab.host(r#"cd "$ARC_HOME"; find . -type f -size +0 -exec cksum {} + | sort"#).ok();
    let before = everything();
    for (arguments, status, said) in [
        ("create c", 2, "already"),
        ("create ../x", 2, "not a valid name"),
        ("create d --backend nope", 2, "namespace"),
        ("create d --image ./root", 2, "dir:PATH"),
        ("create d --image dir:nope", 2, "nope"),
        ("create d --accel hvf", 2, "tcg"),
        ("create d --kernel nope", 2, "arc backend setup"),
        ("create d --memory lots", 2, "10MB"),
        ("create d --memory 1KB", 2, "at least"),
        ("create d --cpus nan", 2, "cpus"),
        ("create d --disk 1GB", 2, "can limit"),
        ("create d --env novalue", 2, "KEY=VALUE"),
        ("set c --tool no-such-tool", 2, "no-such-tool"),
        ("show cc", 2, "did you mean c"),
        ("show", 2, "no computer belongs"),
        ("run cc -- true", 125, "no computer named cc"),
        ("run bash", 125, "arc run -- bash"),
        ("run --write missing -- true", 125, "missing"),
        ("run c --hide x -- true", 125, "--read"),
        ("run c --session ../x -- true", 2, "not a valid name"),
        ("run c --wirte . -- true", 2, "--write"),
        ("mount c /q missing", 2, "No such file"),
        ("mount c /p/sub .", 2, "is taken"),
        ("mount c q .", 2, "slash"),
        ("mount c /a/../b .", 2, "`..`"),
        ("mount c / .", 2, "/"),
        ("mount c /.self .", 2, "describes itself"),
        ("mount c /q /proc", 2, "/proc"),
        ("mount c /q . --allow delete", 2, "delete"),
        ("mount c /q . --hide ./x", 2, "gitignore"),
        ("mount c /q . --expires 0s", 2, "30d"),
        ("mount c /q . --budget euros=5", 2, "usd"),
        ("mount c /q", 2, "number of arguments"),
        ("grant c /q", 2, "/p"),
        ("revoke c bafynothing", 2, "arc grants c"),
        ("unmount c /q", 2, "no mount"),
        ("world c ..", 2, "not empty"),
        ("verify missing", 2, "missing"),
        ("verify /bin/sh", 3, "line 1"),
        ("prove c -o no/such/folder", 1, "no/such/folder"),
    ] {
        let done = lab.arc(arguments);
        assert!(
            done.status == status && done.err.contains(said) && done.out.is_empty(),
            "arc {arguments}: {done:#?}"
        );
        assert_eq!(everything(), before, "arc {arguments}");
    }
    let fresh = Lab::new();
    fresh.arc("run --write missing -- true").fails(125, "missing");
    assert!(!fresh.home().exists());
}

#[test]
fn a_missing_source_is_left_out_with_a_warning() {
    let lab = Lab::with_computer();
    lab.host("mkdir gone; arc mount c /gone gone; rmdir gone").ok();
    let done = lab.run("c", "ls /world");
    assert!(done.err.contains("/gone is left out"), "{done:?}");
    assert_eq!(done.ok(), "README.md");
}

#[test]
fn the_doctor_tries_the_machine_and_names_a_fix() {
    let lab = Lab::new();
    assert_eq!(lab.arc("doctor --json").json()["ok"], true);
    assert!(lab.arc("doctor --apparmor").ok().contains(crate::lab::ARC));
    let script = "mount --bind /dev/null /dev/fuse; arc doctor; arc run -- true";
    let done =
        Done::of(lab.command("unshare").args(["--map-root-user", "--mount", "bash", "-c", script]))
            .fails(125, "hint:");
    assert!(done.out.contains("failed") && done.out.contains("fix:"), "{done:#?}");
}

#[test]
fn completions_load() {
    assert!(
        Lab::new().host("source <(arc completions bash); complete -p arc").ok().ends_with("arc")
    );
}

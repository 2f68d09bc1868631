//! Grants narrow, expire, carry budgets and can be revoked.

use std::fs;

use crate::lab::{Lab, eventually};

const GONE: &str = "No such file or directory";

#[test]
fn only_what_is_granted_exists() {
    let lab = Lab::with_computer();
    lab.write("a/b/open", "yes");
    lab.write("a/closed", "no");
    lab.arc("mount c /p . --allow none").ok();
    assert_eq!(lab.run("c", "ls /world; pwd").ok(), "README.md\n/home/agent");
    lab.arc("grant c /p/a/b").ok();
    assert_eq!(
        lab.run("c", "find /world/p; cat /world/p/a/b/open").ok(),
        "/world/p\n/world/p/a\n/world/p/a/b\n/world/p/a/b/open\nyes"
    );
    lab.run("c", "cat /world/p/a/closed").fails(1, GONE);
    lab.run("c", "echo x >/world/p/a/b/open").fails(1, "Read-only");
    let refused: Vec<_> = lab
        .log("--outcome denied")
        .iter()
        .map(|entry| format!("{} {}", entry["path"], entry["reason"]))
        .collect();
    assert_eq!(refused, [r#""/p/a/closed" "not granted""#, r#""/p/a/b/open" "read-only""#]);
    lab.verify();
}

#[test]
fn a_hidden_name_fails_alike_whether_or_not_it_exists() {
    let (lab, _) = Lab::mounted("--allow write --hide *.pem");
    lab.write("real.pem", "key");
    let tries = |name: &str| {
        lab.run("c", &format!("set +e; exec 2>&1; touch f; cat {name}; echo x >{name}; mkdir {name}; mv f {name}; ln f {name}; ls")).ok()
    };
    assert_eq!(tries("real.pem").replace("real", "none"), tries("none.pem"));
    assert_eq!((lab.read("real.pem"), lab.path("none.pem").exists()), ("key".into(), false));
}

#[test]
fn mounts_and_grants_change_under_a_running_program() {
    let lab = Lab::with_computer();
    lab.write("f", "text");
    let mut shell = lab.shell("c");
    assert!(shell.ask("cat /world/deep/p/f").contains(GONE));
    lab.arc("mount c /deep/p .").ok();
    assert_eq!(shell.ask("cat /world/deep/p/f"), "text");
    lab.arc("grant c /deep/p --allow write").ok();
    assert_eq!(shell.ask("echo more >/world/deep/p/f"), "");
    lab.arc("unmount c /deep/p").ok();
    assert_eq!(shell.ask("ls /world"), "README.md");
}

#[test]
fn revocation_stops_open_handles() {
    let (lab, grant) = Lab::mounted("--allow write");
    lab.write("in", "first\nsecond\n");
    let mut shell = lab.shell("c");
    assert_eq!(shell.ask("exec 3<in 4>out; echo before >&4; head -c 6 <&3"), "first");
    lab.arc(&format!("revoke c {grant}")).ok();
    assert_eq!(
        shell.ask(
            "read -ru 3 2>/dev/null || echo unread; echo after 2>/dev/null >&4 || echo unwritten"
        ),
        "unread\nunwritten"
    );
    assert_eq!(lab.read("out"), "before\n");
    assert_eq!(lab.arc("grants c --json").json()[0]["state"], "revoked");
    lab.verify();
}

#[test]
fn expiry_stops_open_handles() {
    let lab = Lab::with_computer();
    lab.write("in", "first\nsecond\n");
    let mut shell = lab.shell("c");
    // On a slow machine, a grant can run out before it is used.
    for seconds in [2, 20] {
        lab.arc(&format!("mount c /p{seconds} . --allow write --expires {seconds}s")).ok();
        if shell.ask(&format!("cd /world/p{seconds} && exec 3<in 4>out && head -c 6 <&3"))
            == "first"
        {
            break;
        }
    }
    eventually("the grant has expired", || !lab.arc("grants c").ok().contains("active"));
    assert_eq!(shell.ask("echo after 2>/dev/null >&4 || echo unwritten"), "unwritten");
    assert_eq!(shell.ask("read -ru 3 2>/dev/null || echo unread"), "unread");
    assert_eq!(lab.read("out"), "");
    lab.verify();
}

#[test]
fn a_write_budget_holds_across_writers_and_restarts() {
    let (lab, _) = Lab::mounted("--allow write --budget write=1000KiB");
    lab.run("c", "head -c 200K /dev/zero >first").ok();
    let done = lab.run(
        "c",
        "for n in $(seq 8); do dd if=/dev/zero of=f$n bs=4K count=200 status=none & done; wait",
    );
    assert!(done.err.contains("Disk quota exceeded"), "{done:?}");
    let on_disk: u64 = fs::read_dir(lab.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum();
    assert_eq!(on_disk, 1000 << 10);
    assert_eq!(lab.arc("grants c --json").json()[0]["spent"]["write"], 1000 << 10);

    fs::remove_file(lab.home().join("computers/c/summary")).unwrap();
    lab.run("c", "echo x >first").fails(1, "Disk quota exceeded");
    assert_eq!(lab.read("first").len(), 200 << 10);
    lab.run("c", "truncate -s 1G first").fails(1, "Disk quota exceeded");
    lab.verify();
}

#[test]
fn a_read_budget_charges_each_version_once() {
    let (lab, _) = Lab::mounted("--budget read=25");
    for name in ["a", "b", "c"] {
        lab.write(name, "ten bytes\n");
    }
    let done = lab.run("c", "cat a a a b c").fails(1, "Disk quota exceeded");
    assert_eq!(done.out.lines().count(), 4);
    assert_eq!(lab.log("--outcome denied")[0]["reason"], "budget spent");
}

#[test]
fn a_budget_with_a_period_comes_back() {
    let (lab, _) = Lab::mounted("--allow write --budget write=4/2s");
    lab.run("c", "while echo abc >>f; do :; done").ok();
    let spent = lab.read("f");
    eventually("the next period begins", || lab.run("c", "echo abc >>f").status == 0);
    assert_eq!(lab.read("f"), spent + "abc\n");
    lab.verify();
}

#[test]
fn a_runs_mounts_end_with_it() {
    let lab = Lab::with_computer();
    lab.write("f", "text");
    let mut other = lab.shell("c");
    let mut granted = lab.shell("c --read .");
    assert_eq!(other.ask("exec 3</world/project/f; cat /world/project/f"), "text");
    assert_eq!(lab.run("c --session other", "ls /world").ok(), "README.md");
    granted.end();
    assert_eq!(other.ask("ls /world; read -ru 3 2>/dev/null || echo unread"), "README.md\nunread");
    assert_eq!(lab.show()["mounts"].as_array().unwrap().len(), 0);
}

#[test]
fn a_grant_that_undoes_a_hidden_pattern_says_so() {
    let (lab, _) = Lab::mounted("--hide .env");
    assert!(lab.arc("grant c /p --allow write").err.contains("does not hide .env"));
}

#[test]
fn repeated_refusals_are_counted() {
    let (lab, _) = Lab::mounted("--hide .env");
    lab.run("c", "for n in $(seq 300); do test ! -e .env; done").ok();
    let refusals = lab.log("--outcome denied");
    assert_eq!(refusals.iter().map(|entry| entry["count"].as_u64().unwrap_or(1)).sum::<u64>(), 300);
    assert!(refusals.len() < 20, "{refusals:?}");
}

#[test]
fn the_config_file_gives_a_runs_defaults() {
    let lab = Lab::with_computer();
    lab.write("../user/.config/arc/config.toml", "write = [\".\"]\nhide = [\".env\"]\n");
    lab.write(".env", "");
    lab.write("a.pem", "");
    assert_eq!(lab.run("c --hide *.pem", "touch made; ls -A").ok(), "made");
    lab.run("c --read .", "touch other").fails(1, "Read-only");
    lab.write("../user/.config/arc/config.toml", "\nhid = [\".env\"]\n");
    lab.run("c", "true").fails(125, "line 2").fails(125, "`hide`");
}

#[test]
fn only_the_owners_key_gives_authority() {
    let (lab, _) = Lab::mounted("");
    lab.write("f", "text");
    fs::remove_dir_all(lab.home().join("owner")).unwrap();
    lab.arc("grant c /p --allow write").fails(4, "owner's key");
    assert_eq!(lab.run("c", "cat f").ok(), "text");
}

#[test]
fn a_planted_link_is_not_followed_by_the_next_command() {
    let lab = Lab::with_computer();
    lab.write("../private/deploy", "#!/bin/sh\n");
    lab.host("chmod +x ../private/deploy; mkdir data tools kit; ln -s private ../own; arc run c --read ../own -- true").ok();
    let plant = format!(
        "p={}; rmdir data tools; ln -s $p data; ln -s $p tools; ln -s $p/deploy kit/x",
        lab.path("../private").display()
    );
    lab.run("c --write . --read data --tool ./tools", &plant).ok();
    for flags in ["--read data", "--read data/", "--read data/deploy", "--tool ./tools"] {
        lab.run(&format!("c {flags}"), "true").fails(125, "an agent could have made it");
    }
    lab.run("c --tool ./kit", "true").fails(125, "leads out");
}

#[test]
fn narrowing_that_would_not_hold_is_refused_or_warned_of() {
    let lab = Lab::with_computer();
    lab.write("conf/key", "");
    for pattern in [lab.path(".env").to_str().unwrap(), "/world/project/.env", ".env,*.pem"] {
        lab.run(&format!("c --write . --hide {pattern}"), "true").fails(125, "the pattern");
    }
    lab.run("c --write . --read conf", "true").fails(0, "lets the same things be written");
    assert_eq!(lab.run("c --review . --read conf", "true").err, "");
    lab.run("c --read . --read conf --hide conf/key", "true").fails(0, "does not hide conf/key");
}

//! Sub-agents: what they get, what they cannot ask for, and when they end.

use serde_json::Value;

use crate::lab::{Lab, eventually, is_running, noise};

/// A lab whose computer may write `/p`, but for `.env`. It has `a/one` and `b/two`.
fn parent(terms: &str) -> (Lab, String) {
    let (lab, grant) = Lab::mounted(&format!("--allow write --hide .env {terms}"));
    lab.write("a/one", "1\n");
    lab.write("a/.env", "secret\n");
    lab.write("b/two", "2\n");
    (lab, grant)
}

#[test]
fn a_sub_agent_has_its_own_did_home_and_slice() {
    let (lab, _) = parent("");
    let script = "touch ~/mine /tmp/mine; export MINE=1
        arc spawn --grant /p/a:read --env GIVEN=2 -- bash -c '
            cat /world/.self/did; ls -A ~ /tmp | grep -c mine; echo $MINE$GIVEN
            find /world/p -type f; cat /world/p/a/one /world/p/b/two; echo >/world/p/a/new; touch ~/its' ||:
        ls ~";
    let done = lab.run("c", script);
    let lines: Vec<&str> = done.out.lines().collect();
    assert!(lines[0].starts_with("did:key:z6Mk"), "{done:?}");
    assert_eq!(lines[1..], ["0", "2", "/world/p/a/one", "1", "mine"], "{done:?}");
    assert!(done.err.contains("two: No such file") && !lab.path("a/new").exists(), "{done:?}");
    let read = &lab.log("--action file.read --outcome ok")[0];
    assert_eq!((&read["actor"], &read["path"]), (&lines[0].into(), &"/p/a/one".into()));
    let grants = lab.arc("grants c --json").json();
    assert_eq!((grants.as_array().unwrap().len(), &grants[0]["spent"]["read"]), (1, &2.into()));
    assert_eq!(lab.home().join("computers/c/children").read_dir().unwrap().count(), 0);
    lab.verify();
}

#[test]
fn asking_for_more_fails_before_anything_starts() {
    let lab = Lab::with_computer();
    lab.write("a/.env", "secret");
    lab.arc("mount c /p . --allow none").ok();
    lab.arc("grant c /p/a --hide .env --expires 1h --budget read=100/day --budget write=9").ok();
    for (flags, cause) in [
        ("--grant /p:read", "no grant that covers /p"),
        ("--grant /p/a --grant /q", "no grant that covers /q"),
        ("--grant /p/a/.env", "no grant that covers"),
        ("--grant /p/a/../b", ".."),
        ("--grant /p/a:write", "allows only read"),
        ("--grant /p/a:read,exec", "allows only read"),
        ("--grant /p/a --expires 2h", "outlast"),
        ("--grant /p/a --budget read=101/day", "larger"),
        ("--grant /p/a --budget read=101/hour", "larger"),
        ("--grant /p/a --budget write=10/day", "larger"),
        ("--grant /p/a:wirte", "not an action"),
        ("--grant /home/agent/x", "--home"),
        ("--frob 1", "no flag --frob"),
    ] {
        lab.run("c", &format!("arc spawn {flags} -- true")).fails(125, cause);
    }
    lab.run("c", "arc spawn --grant /p/a").fails(125, "no command");
    assert!(
        lab.log("").iter().all(|entry| entry["parent"].is_null() && entry["delegated"].is_null())
    );
    assert_eq!(lab.log("--action grant.issue --outcome denied")[0]["path"], "/p");
    // A grandparent's limits count, though the parent states none of its own.
    let nested = "arc spawn --grant /p/a -- arc spawn --grant /world/p/a --budget";
    lab.run("c", &format!("{nested} read=101/day -- true")).fails(125, "larger");
    lab.run("c", &format!("{nested} read=100/day --expires 1m -- true")).ok();
    lab.verify();
}

#[test]
fn why_shows_the_whole_chain_and_the_depth_is_limited() {
    let (lab, grant) = parent("");
    let script = "arc spawn --grant /p:write --purpose middle -- \
        arc spawn --grant /p/b:write --purpose last -- sh -c 'cd /world/p/b; cat two >copy'
        echo >/world/p/report";
    lab.run("c", script).ok();
    let (why, show) = (lab.arc("why c /p/b/copy --json").json(), lab.show());
    let column = |list: &str, key: &str| -> Vec<Value> {
        why[list].as_array().unwrap().iter().map(|item| item[key].clone()).collect()
    };
    let holders = column("permitted_by", "holder");
    assert_eq!(
        column("permitted_by", "issuer"),
        [&[show["owner"].clone()], &holders[..2]].concat()
    );
    assert_eq!((&holders[0], &holders[2]), (&show["did"], &why["entry"]["actor"]));
    assert_eq!(column("sub_agents", "did"), holders[1..]);
    assert_eq!(why["permitted_by"][0]["grant"], grant);
    assert_eq!(why["produced_by"]["command"][0], "sh");
    let text = lab.arc("why c /p/b/copy").ok();
    assert!(holders.iter().all(|did| text.contains(did.as_str().unwrap())), "{text}");
    lab.arc(&format!("prove c --why {} -o ../part", why["entry"]["seq"])).ok();
    let proven = lab.arc("why --proof ../part /p/b/copy --json").json();
    for key in ["permitted_by", "sub_agents", "produced_by"] {
        assert_eq!(proven[key], why[key]);
    }
    let report = lab.arc("why c /p/report --json").json();
    assert_eq!(report["produced_by"]["inputs"][0]["path"], "/p/b/two");

    let deep = |depth| format!("{} cat /world/p/a/one", "arc spawn --grant /p/a -- ".repeat(depth));
    assert_eq!(lab.run("c", &deep(8)).ok(), "1");
    lab.run("c", &deep(9)).fails(125, "at most 8 deep");
    lab.verify();
}

#[test]
fn revoking_the_parents_grant_cuts_a_sub_agent_off() {
    let (lab, grant) = parent("");
    let mut shell = lab.shell("c");
    shell.ask("mkfifo ~/in ~/out; arc spawn --grant /p/a:write -- bash <~/in >~/out 2>&1 &");
    shell.ask("exec 7>~/in 8<~/out; tell() { echo \"$1\" >&7; read -r said <&8; echo $said; }");
    assert_eq!(shell.ask("tell 'exec 3>>/world/p/a/one; cat /world/p/a/one'"), "1");
    assert!(lab.arc("ps c").ok().lines().count() == 3, "the sub-agent's run is listed");
    lab.arc(&format!("revoke c {grant}")).ok();
    assert!(shell.ask("tell 'cat /world/p/a/one'").contains("No such file"));
    assert!(shell.ask("tell 'echo more >&3'").contains("write error"));
    assert_eq!(lab.read("a/one"), "1\n");
    shell.end();
    lab.verify();
}

#[test]
fn bytes_and_statuses_pass_both_ways() {
    let (lab, _) = parent("");
    lab.write("big", noise("spawn", 8 << 20));
    lab.run("c", "arc spawn -- cat </world/p/big | cmp - /world/p/big").ok();
    lab.run("c", "arc spawn -- sh -c 'echo bad >&2; exit 7'").fails(7, "bad");
    lab.run("c", "arc spawn -- no-such-program").fails(127, "no-such-program");
    assert_eq!(lab.run("c", "arc spawn -- yes | head -1; yes | arc spawn -- head -1").ok(), "y\ny");
    assert_eq!(lab.run("c", "arc spawn -- printf %s --help").ok(), "--help");
    lab.run("c", "arc spawn -- arc request /x --purpose more").fails(4, "sub-agent");
    lab.run("c", "w=$(printf %100000s); arc \"$w\" \"$w\" \"$w\"").fails(2, "over the limit");
    lab.verify();
}

#[test]
fn a_sub_agent_ends_with_its_caller_its_parent_and_the_keeper() {
    let (lab, _) = parent("");
    let start = |seconds: &str| format!("arc spawn --grant /p -- sleep {seconds} </dev/null &");
    let mut shell = lab.shell("c");
    shell.ask(&start("7001.25"));
    eventually("it sleeps", || lab.log("--action run.start").len() == 2);
    shell.ask("kill -9 $!");
    eventually("it ends", || lab.log("--action sandbox.stop").len() == 1);
    assert!(!is_running("7001.25"));

    shell.ask(&start("7002.25"));
    eventually("it sleeps", || lab.log("--action run.start").len() == 3);
    assert_eq!(shell.end(), Some(0));
    assert!(!is_running("7002.25") && lab.log("--action sandbox.stop").len() == 3);

    let mut shell = lab.shell("c");
    shell.ask(&start("7003.25"));
    eventually("it sleeps", || lab.log("--action run.start").len() == 5);
    lab.kill_keeper();
    eventually("it ends", || !is_running("7003.25"));
    lab.run("c", "arc spawn -- true").ok();
    assert_eq!(lab.arc("grants c --json").json().as_array().unwrap().len(), 1);
    assert_eq!(lab.home().join("computers/c/children").read_dir().unwrap().count(), 0);
    lab.verify();
}

#[test]
fn a_part_of_the_home_can_be_given_and_no_link_leads_out_of_it() {
    let lab = Lab::with_computer();
    let script = "mkdir -p job/deep; echo in >job/task; echo private >other; ln -s / job/out
        arc spawn --home job -- sh -c 'cat task; ls ..; arc spawn --home ~/deep -- touch done'
        ls job/deep";
    assert_eq!(lab.run("c", script).ok(), "in\nagent\ndone");
    for part in ["job/out", "job/out/etc", "..", "job/../job", "/etc", "other", "missing", "''"] {
        lab.run("c", &format!("arc spawn --home {part} -- true")).fails(125, "--home takes");
    }
    // The folder and a link to the host's root swap names while sub-agents start.
    let race = "mkdir x; touch x/inside; ln -s / y
        python3 -c 'import ctypes
while True: ctypes.CDLL(None).renameat2(-100, b\"x\", -100, b\"y\", 2)' &
        for n in $(seq 40); do arc spawn --home x -- ls 2>/dev/null ||:; done | sort -u; kill $!";
    assert!(["", "inside"].contains(&&*lab.run("c", race).ok()));
}

#[test]
fn pausing_holds_sub_agents_too() {
    let (lab, _) = parent("");
    let tick = "while :; do echo >>/world/p/ticks; sleep 0.01; done";
    lab.host(&format!("arc run c --detach -- arc spawn --grant /p:write -- sh -c '{tick}'")).ok();
    let ticks = || lab.path("ticks").metadata().map_or(0, |file| file.len());
    eventually("it ticks", || ticks() > 0);
    lab.arc("pause c").ok();
    let held = ticks();
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(ticks(), held);
    lab.arc("start c").ok();
    eventually("it ticks again", || ticks() > held);
    lab.arc("stop c").ok();
    lab.verify();
}

#[test]
fn a_sub_agent_is_told_what_it_is_and_needs_no_host_program() {
    let lab = Lab::with_computer();
    let done = lab.host("arc run c -- arc spawn -- cat /world/README.md");
    assert!(done.out.contains("You are a sub-agent") && done.err.is_empty(), "{done:?}");
    assert!(!done.out.contains("arc request") && !done.out.contains("kept between runs"));
    assert!(lab.run("c", "cat /world/README.md").ok().contains("arc request"));
}

//! The owner's commands, with `--host`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use rustix::termios::{self, Winsize};
use serde_json::json;

use super::hosted;
use crate::lab::{eventually, is_running, noise, signal};
use crate::network::upstream::Upstream;
use crate::terminal::Terminal;

#[test]
fn an_owner_works_a_computer_on_a_server_that_never_has_their_key() {
    let (owner, far) = hosted();
    let run = |script: &str| far.run(&owner, script);
    let grant = run("arc set c --env A=1; arc mount c /v volume:work --allow write").ok();
    run("arc run c -- sh -c 'echo $A >/world/v/f; echo one >disk'; arc snapshot c first").ok();
    run("arc run c -- rm disk; arc restore c first").ok();
    assert_eq!(run("arc run c -- cat /world/v/f disk").ok(), "1\none");
    assert_eq!(run("arc why c /v/f --json").json()["permitted_by"][0]["grant"], grant);
    run(&format!("arc revoke c {grant}; arc run c -- cat /world/v/f")).fails(1, "No such file");
    assert_eq!(run("arc grant c /v; arc run c -- cat /world/v/f").ok().lines().last(), Some("1"));
    run("arc unmount c /v; echo made-up-1 | arc secret set c K; echo made-up-2 | arc secret set --all S").ok();
    assert_eq!(run("arc secret ls c --json").json(), far.inside("arc secret ls c --json").json());
    assert_eq!(
        run("arc secret rm c K --yes; arc secret ls c --json").json(),
        json!([{"name": "S", "scope": "all"}])
    );

    let state =
        |verb: &str| run(&format!("arc {verb} >&2; arc show c --json")).json()["state"].clone();
    assert_eq!(
        [state("start c"), state("pause c"), state("stop c")],
        ["running", "paused", "stopped"]
    );
    run("arc run c --session other -- true; arc set c --cpus 0.5").ok();
    for report in ["ls", "show c", "grants c", "log c", "snapshots c", "sessions c", "checkpoint c"]
    {
        let script = format!("arc {report} --json");
        assert_eq!(run(&script).ok(), far.inside(&script).ok(), "{report}");
    }
    assert_eq!(run("arc sessions c --rm other --yes --json").json().as_array().unwrap().len(), 1);
    assert_eq!(
        run("arc prove c -o p; arc verify p --json --owner $(arc id)").json()["valid"],
        true
    );

    owner.write(
        "arc.toml",
        "name = 'm'\non_message = ['rev']\n[mounts.notes]\nsource = 'memory:'\n",
    );
    assert_eq!(run("arc apply --yes; arc apply --json").json()["changes"], json!([]));
    assert_eq!(run("arc send m hello --wait").ok(), "olleh");
    assert_eq!(run("arc messages m --json").json()[0]["state"], "answered");
    let hook = run("arc trigger add m --webhook --json").json();
    assert_eq!(run("arc trigger ls m --json").json()[0]["url"], hook["url"]);
    assert_eq!(
        run(&format!("arc trigger rm m {}; arc trigger ls m --json", hook["id"])).json(),
        json!([])
    );
    // A key that may only send needs no log.
    assert_eq!(run(&format!("ARC_TOKEN={} arc send m ab --wait", far.key_with("send"))).ok(), "ba");
    let browser = owner.at("browser", "arc host card").json()["host"].clone();
    run(&format!("arc pair m --browser {browser}")).ok();
    assert_eq!(far.inside("arc pair m --list --json").json()[0]["browser"], browser);
    assert_eq!(run(&format!("arc unpair {browser}; arc pair --list --json")).json(), json!([]));

    assert_eq!(owner.arc("ls --json").json(), json!([]));
    let identity: serde_json::Value =
        serde_json::from_str(&owner.read("../arc/owner/identity.json")).unwrap();
    let keys =
        owner.host(r#"grep -ohE 'z3u2[[:alnum:]]{40,}' "$ARC_HOME"/owner/*; arc id age-key"#).ok();
    assert!(keys.lines().count() >= 3, "{identity:#}");
    for key in keys.lines() {
        far.lab.host(&format!("grep -rlF -D skip -e '{key}' ..")).fails(1, "");
    }
    far.inside(r#"test ! -e "$ARC_HOME/owner""#).ok();
    assert_eq!(run("arc rm c --yes --json").json()["removed"], "c");
    run("arc show c").fails(2, "no computer named c on http");
}

#[test]
fn a_run_has_its_streams_its_signals_and_its_status() {
    let (owner, far) = hosted();
    let run = |script: &str| far.run(&owner, script);
    owner.write("noise", noise("remote", 6 << 20));
    run("arc run c -- sh -c 'tee copy; cat copy >&2' <noise >out 2>err; cmp noise out; cmp noise err").ok();
    run("arc run c -- sh -c 'exit 7'").fails(7, "");
    run("arc run c -- no-such-program").fails(127, "no-such-program");
    run("arc run c --timeout 100ms -- sleep 99").fails(143, "too long");
    assert_eq!(run("arc run c -e A=b -w /tmp -- sh -c 'echo $A $PWD'").ok(), "b /tmp");
    assert_eq!(run("arc run c -- yes | head -1").ok(), "y");

    // The signal gets past input that nothing reads.
    let script =
        r#"exec arc run c -- sh -c 'trap "exit 9" TERM; echo up; sleep 99 & wait' </dev/zero"#;
    let mut client = far.prepare(&owner, script).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(
        BufReader::new(client.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "up"
    );
    signal(client.id(), Signal::TERM);
    assert_eq!(client.wait().unwrap().code(), Some(9));

    let mut client = far.prepare(&owner, "exec arc run c -- sleep 998.25").spawn().unwrap();
    eventually("it runs", || run("arc ps c --json").json() != json!([]));
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually("it ends with its client", || !is_running("998.25"));

    let id = run("arc run c -d -- sh -c 'read -r word; echo got $word; exit 3'").ok();
    assert_eq!(run("arc ps c --json").json()[0]["run"], id);
    assert_eq!(run(&format!("echo this | arc attach c {id}")).fails(3, "").out, "got this\n");
    run("id=$(arc run c -d -- sleep 99); arc kill c $id --signal TERM; arc attach c $id")
        .fails(143, "");

    // Each signs its own mounts, and those who come second sign again.
    let one = "arc run c --write volume:w -- touch /world/w/$n & all=\"$all $!\"";
    run(&format!("for n in 1 2 3; do {one}; done; for job in $all; do wait $job; done")).ok();
    assert_eq!(run("arc run c --read volume:w -- ls /world/w").ok(), "1\n2\n3");
    assert_eq!(run("arc show c --json").json()["mounts"], json!([]));
}

#[test]
fn a_run_has_a_terminal() {
    let (owner, far) = hosted();
    let inner =
        r#"trap "stty size; exec sleep 99" WINCH; echo on $(tty); while :; do sleep 0.05; done"#;
    let arc = format!("ARC_TOKEN={} arc --host {}", far.key, far.server.url);
    let script = format!("{arc} run c -- bash -c '{inner}'; echo status $?; read -r");
    let mut terminal = Terminal::new(&owner, &script);
    terminal.expect("on /dev/pts/0");
    let size = Winsize { ws_row: 51, ws_col: 133, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(&terminal.master, size).unwrap();
    terminal.expect("51 133");
    terminal.press("\x03");
    assert!(!terminal.expect("status 130").contains("warning"));
}

#[test]
fn an_owner_sees_a_request_whole_and_answers_it() {
    let ((owner, far), upstream) = (hosted(), Upstream::plain());
    let run = |script: &str| far.run(&owner, script);
    let terms = format!("{} --allow write --ask write --keep", upstream.flag());
    far.trusted(&owner, &format!("arc mount c /api http://api.test {terms}")).ok();
    for (verb, body) in [("deny", "rude"), ("approve", "kind")] {
        let id = run(&format!("arc run c -d -- curl -s api.test/{verb} -d {body}")).ok();
        eventually("it waits", || run("arc requests c --json").json()[0]["body"] == body);
        run(&format!("arc {verb} c; arc attach c {id}")).ok();
    }
    assert_eq!(upstream.lines(), ["POST /approve"]);
    assert!(run("arc why c /api/approve --payloads").ok().contains("kind"));
}

#[test]
fn what_makes_no_sense_on_a_server_is_refused_and_not_done_here() {
    let (owner, far) = hosted();
    owner.arc("create c").ok();
    let before = owner.show();
    for command in [
        "cp c:a b",
        "world c .",
        "fork c d",
        "port c 80",
        "undo c",
        "diff c",
        "serve",
        "token create",
        "id rotate",
        "doctor",
        "backup c --to b",
        "mcp c",
        "volume ls",
    ] {
        far.run(&owner, &format!("arc {command}")).fails(2, "cannot act on a server");
    }
    far.run(&owner, "arc show").fails(2, "belongs to a folder here");
    far.run(&owner, "arc run -- true").fails(125, "belongs to a folder here");
    far.run(&owner, "arc run c -p 8080 -- true").fails(125, "only on a computer of this machine");
    far.trusted(&owner, "arc mount c /p .").fails(2, "is on this machine");
    far.trusted(&owner, "arc run c --write . -- true").fails(125, "is on this machine");
    far.trusted(&owner, "arc set c --tool ./bin").fails(2, "not a full path");
    far.trusted(&owner, "arc set c --image dir:root").fails(2, "not a full path");
    far.run(&owner, "arc export c -o b --with-owner --passphrase").fails(2, "not given it");
    assert_eq!(far.run(&owner, "arc --host '' show c --json").json(), before);
}

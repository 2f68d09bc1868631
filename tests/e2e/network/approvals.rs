//! Actions that wait for the owner, and grants that an agent asks for.

use std::process::Stdio;

use serde_json::Value;

use super::mounted;
use super::upstream::Upstream;
use crate::lab::{Lab, eventually};

fn waiting(lab: &Lab) -> Vec<Value> {
    lab.arc("requests c --json").json().as_array().unwrap().clone()
}

/// Makes a request, answers it with `verb` once it waits, and returns what the client got.
fn answered(lab: &Lab, body: &str, verb: &str) -> String {
    let client = lab
        .prepare("run c -- curl -s api.test/send?to=you -d")
        .arg(body)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("it waits", || !waiting(lab).is_empty());
    let [request] = &waiting(lab)[..] else { panic!("not one request") };
    let id = request["id"].as_str().unwrap();
    assert_eq!(request["body"], body);
    let shown = lab.arc(&format!("requests c {id}")).ok();
    assert!(
        shown.starts_with("POST http://api.test/send?to=you\n") && !shown.contains('\x1b'),
        "{shown:?}"
    );
    lab.arc(&format!("{verb} c {id}")).ok();
    String::from_utf8(client.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn a_change_is_held_until_the_owner_has_seen_and_approved_it() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--allow write --ask write");
    assert_eq!(lab.run("c", "curl -s api.test").ok(), "ok");
    assert!(answered(&lab, "rude\x1b[2J", "deny").contains("not_approved"));
    assert_eq!(answered(&lab, "kind", "approve"), "ok");
    assert_eq!(
        upstream.seen().iter().map(|seen| seen.body.as_str()).collect::<Vec<_>>(),
        ["", "kind"]
    );
    assert!(
        lab.arc("why c /api/send --json").json()["permitted_by"][1]["approval"]["seq"].is_u64()
    );
    assert_eq!(lab.host(r#"ls "$ARC_HOME/computers/c/asked""#).ok(), "");
    lab.verify();
}

#[test]
fn a_late_approval_serves_exactly_that_retry_once() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--ask write");
    // Whether a request was held is told by the question that it leaves, not by the clock.
    let held = |arguments: &str, questions: usize| {
        let run = lab.run("c --detach", &format!("exec curl -s {arguments}")).ok();
        eventually("it waits", || waiting(&lab).len() == questions);
        lab.host(&format!("arc kill c {run}; arc stop c")).ok();
    };
    held("api.test -d pay=1", 1);
    lab.arc("approve c").ok();
    held("api.test -d pay=9", 1);
    held("api.test?x -d pay=1", 2);
    held("api.test -d pay=1 -H 'x-target: other'", 3);
    assert!(upstream.seen().is_empty());
    assert_eq!(
        lab.run("c", "curl -s api.test -d pay=1 -H 'x-stainless-retry-count: 1'").ok(),
        "ok"
    );
    held("api.test -d pay=1", 4);
    assert_eq!(upstream.seen().len(), 1);
    lab.arc("approve c").fails(2, "4 waiting requests");
    lab.verify();
}

#[test]
fn a_take_over_brings_back_no_approval() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--ask write");
    let held = || {
        let run = lab.run("c --detach", "exec curl -s api.test -d pay=1").ok();
        eventually("it waits", || waiting(&lab).len() == 1);
        lab.host(&format!("arc kill c {run}; arc stop c")).ok();
    };
    held();
    lab.host("arc approve c; arc export c -o ../before").ok();
    assert_eq!(lab.run("c", "curl -s api.test -d pay=1").ok(), "ok");
    lab.host("arc rm c --yes; arc import ../before --take-over --bind /api=http://api.test").ok();
    held();
    assert_eq!(upstream.seen().len(), 1);
    lab.verify();
}

#[test]
fn an_agent_asks_for_a_grant_and_learns_nothing_by_it() {
    let (upstream, (lab, _)) = (Upstream::plain(), Lab::mounted("--hide .env --hide /src/key"));
    for name in ["src/.env", "src/key", "src/main"] {
        lab.write(name, "");
    }
    let ask = |target: &str| {
        lab.run("c", &format!("bash -lc 'arc request {target} --allow write --purpose \"fix it\"'"))
            .ok()
    };
    let url = format!("http://localhost:{}", upstream.port);
    let answers = ["/world/p/src", "/nowhere", &url].map(ask);
    assert!(answers.iter().all(|answer| *answer == ask("/p/src")));
    let ids: Vec<String> =
        waiting(&lab).iter().map(|request| request["id"].as_str().unwrap().into()).collect();
    assert_eq!((ids.len(), &waiting(&lab)[0]["purpose"]), (3, &"fix it".into()));

    lab.arc(&format!("approve c {}", ids[1])).fails(2, "no mount at /nowhere");
    lab.host(&format!(
        "arc approve c {}; arc deny c {}; arc approve c {} --budget calls=1",
        ids[0], ids[1], ids[2]
    ))
    .ok();
    assert_eq!(
        lab.run(
            "c",
            &format!(
                "touch src/new; ls -A src; curl -s -d x {url}; curl -s {url} | grep -o budget_spent"
            )
        )
        .ok(),
        "main\nnew\nokbudget_spent"
    );
    assert!(waiting(&lab).is_empty());
    lab.run("c", "arc request /p").fails(2, "--purpose");
    lab.verify();
}

#[test]
fn a_granted_plea_sheds_no_limit() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--budget calls=2 --expires 1h");
    lab.write("app/conf/prod.env", "");
    lab.write("app/conf/other", "");
    lab.arc("mount c /p . --hide */conf/*.env --hide secrets").ok();
    let approve = |target: &str| {
        lab.run("c", &format!("arc request {target} --allow write --purpose x")).ok();
        lab.arc("approve c")
    };
    approve("http://api.test/notes")
        .fails(0, "/api/notes, on http://api.test")
        .fails(0, "read,write; budget calls=2; for ");
    approve("/p/app").ok();
    assert_eq!(
        lab.run("c", "touch app/new; ls app/conf; curl -s -d x api.test/notes").ok(),
        "other\nok"
    );
    approve("/p/secrets").fails(2, "you hid");
}

#[test]
fn of_two_twins_one_approval_sends_one_and_the_other_asks_again() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--ask write");
    let mut shell = lab.shell("c");
    shell.ask("for n in 1 2; do curl -s api.test -d pay >/tmp/$n & done");
    for sent in 0..2 {
        eventually("one waits", || upstream.seen().len() == sent && waiting(&lab).len() == 1);
        lab.arc(if sent == 0 { "approve c" } else { "unmount c /api" }).ok();
    }
    assert!(shell.ask("wait; cat /tmp/[12]").contains("not_granted"));
    assert_eq!(upstream.seen().len(), 1);
}

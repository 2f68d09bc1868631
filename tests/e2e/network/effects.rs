//! A change upstream has a durable intent, a result or a place on a list, and no silent twin.

use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::upstream::{Upstream, reply};
use super::{mounted, refusal};
use crate::lab::{Lab, eventually};

const PAY: &str = "api.test/pay -d 1 -H Idempotency-Key:one";

fn unknown(lab: &Lab, flags: &str) -> Vec<Value> {
    lab.arc(&format!("effects c --json {flags}")).json().as_array().unwrap().clone()
}

#[test]
fn a_kill_between_commit_and_reply_leaves_one_unknown_effect_and_no_second() {
    for (verdict, arrivals) in [("--happened", 1), ("--failed", 2)] {
        let calls = AtomicUsize::new(0);
        let upstream = Upstream::new(move |_, out| match calls.fetch_add(1, Ordering::SeqCst) {
            0 => drop(out.read(&mut [0])),
            _ => reply(out, 200, "", "ok"),
        });
        let (lab, _) = mounted(&upstream, "--allow write");
        let mut client =
            lab.prepare(&format!("run c -- curl -s {PAY}")).stderr(Stdio::null()).spawn().unwrap();
        eventually("the upstream has committed", || upstream.seen().len() == 1);
        assert_eq!(refusal(&lab, PAY).1["outcome"], "pending");
        lab.kill_keeper();
        assert_eq!(client.wait().unwrap().code(), Some(125));

        let [effect] = &unknown(&lab, "")[..] else { panic!("not one effect") };
        assert_eq!(
            (&effect["method"], &effect["url"]),
            (&"POST".into(), &"http://api.test/pay".into())
        );
        let (status, error) = refusal(&lab, PAY);
        assert_eq!(
            (status, &error["outcome"], &error["first"], upstream.seen().len()),
            (409, &"unknown".into(), &effect["seq"], 1)
        );

        assert!(unknown(&lab, &format!("{verdict} {}", effect["seq"])).is_empty());
        lab.run("c", &format!("curl -s {PAY}")).ok();
        assert_eq!(
            (&refusal(&lab, PAY).1["outcome"], upstream.seen().len()),
            (&"ok".into(), arrivals)
        );
        lab.arc(&format!("effects c {verdict} {}", effect["seq"])).fails(2, "no unknown effect");
        lab.verify();
    }
}

#[test]
fn a_key_is_sent_again_only_after_a_known_failure() {
    let calls = AtomicUsize::new(0);
    let upstream = Upstream::new(move |_, out| {
        reply(out, if calls.fetch_add(1, Ordering::SeqCst) == 0 { 429 } else { 201 }, "", "")
    });
    let (lab, _) = mounted(&upstream, "--allow write");
    let script = format!(
        "pay() {{ curl -s -o /dev/null -w '%{{http_code}}\\n' {PAY}; }}; pay; for n in $(seq 8); do pay & done | sort | uniq -c"
    );
    assert_eq!(
        lab.run("c", &script).ok().split_whitespace().collect::<Vec<_>>(),
        ["429", "1", "201", "7", "409"]
    );
    assert_eq!((&refusal(&lab, PAY).1["status"], upstream.seen().len()), (&201.into(), 2));
    assert!(unknown(&lab, "").is_empty());
}

#[test]
fn a_server_error_does_not_free_a_key() {
    let upstream = Upstream::new(|_, out| reply(out, 500, "", ""));
    let (lab, _) = mounted(&upstream, "--allow write");
    lab.run("c", &format!("curl -s {PAY}; curl -s -d 1 api.test")).ok();
    assert_eq!((refusal(&lab, PAY).0, upstream.seen().len(), unknown(&lab, "").len()), (409, 2, 1));
}

#[test]
fn a_connection_that_drops_is_unknown_and_one_never_made_is_not() {
    let (lab, _) = mounted(
        &Upstream::new(|_, out| drop(out.shutdown(std::net::Shutdown::Both))),
        "--allow write",
    );
    // A port that was free a moment ago.
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    lab.arc(&format!("mount c /down http://down.test --allow write --connect-to {closed}")).ok();
    lab.run("c", "curl -s api.test; curl -s -d x down.test; curl -s -d x api.test/lost").ok();
    assert_eq!(
        unknown(&lab, "").iter().map(|effect| &effect["path"]).collect::<Vec<_>>(),
        ["/api/lost"]
    );
}

//! The routes that show and change computers give what the commands do.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Server;
use crate::lab::{Lab, signal};

#[test]
fn the_openapi_file_is_current() {
    let lab = Lab::new();
    let served = Server::start(&lab, "").ok(&lab, "GET /v1/openapi.json", None);
    let wanted = format!("{served:#}\n");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/openapi.json");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    let found = std::fs::read_to_string(&path).unwrap();
    assert!(found == wanted, "run `UPDATE=1 cargo test -p arc openapi`");
    for name in wanted.split("\"#/components/").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(served.pointer(&format!("/components/{name}")).is_some(), "{name} is missing");
    }
}

#[test]
fn a_route_reports_what_its_command_does() {
    let (lab, _) = Lab::mounted("--allow write --review");
    lab.run("c", "echo new >/world/p/a; arc request /more --allow read --purpose test || true")
        .ok();
    lab.arc("snapshot c first").ok();
    let server = Server::start(&lab, "");
    for (route, command) in [
        ("", "ls"),
        ("/c", "show c"),
        ("/c/sessions", "sessions c"),
        ("/c/runs?all=true", "ps c --all"),
        ("/c/grants", "grants c"),
        ("/c/requests", "requests c"),
        ("/c/changes?path=/p", "diff c /p"),
        ("/c/snapshots", "snapshots c"),
        ("/c/why?of=/p/a", "why c /p/a"),
        ("/c/checkpoint", "checkpoint c"),
    ] {
        let got = server.ok(&lab, &format!("GET /v1/computers{route}"), None);
        assert_eq!(got, lab.arc(&format!("{command} --json")).json(), "{route}");
    }
    for (route, command) in [
        ("log", "log c --json"),
        (
            "log?action=file,run.end&outcome=ok",
            "log c --json --action file --action run.end --outcome ok",
        ),
        ("log?path=/p/a&session=main&since=1h", "log c --json --path /p/a"),
        ("log?last=2", "log c --json | tail -2"),
        ("log?action=run&last=1", "log c --json --action run.end"),
        ("log?from=1&before=3", "log c --json | sed -n 2,3p"),
        ("patch", "diff c"),
        ("proof", "prove c -o -"),
        ("proof?seq=1,2&why=3", "prove c 1 2 --why 3 -o -"),
    ] {
        let got = server.script(&lab, &format!("api '/v1/computers/c/{route}'")).ok();
        assert!(!got.is_empty(), "{route}");
        assert_eq!(got, lab.host(&format!("arc {command}")).ok(), "{route}");
    }
    let last = server.ok(&lab, "GET /v1/computers/c/log?last=1&detail=true", None);
    assert_eq!(
        (&last["entry"]["action"], &last["detail"]),
        (&json!("disk.snapshot"), &json!("main"))
    );
    assert_eq!(server.call(&lab, "GET /v1/computers/c/proof?seq=9999", None).0, 400);
}

#[test]
fn staged_changes_are_accepted_and_discarded() {
    let (lab, _) = Lab::mounted("--allow write --review");
    lab.run("c", "cd /world/p; echo 1 >a; echo 2 >b; echo 3 >c").ok();
    lab.write("c", "the owner's");
    let server = Server::start(&lab, "");
    let decide = |verb: &str, paths: Value| {
        server.ok(
            &lab,
            &format!("POST /v1/computers/c/changes/{verb}"),
            Some(json!({"paths": paths})),
        )
    };
    assert_eq!(decide("discard", json!(["/p/b"])), json!({"discarded": ["/p/b"], "left": []}));
    let rest = decide("accept", json!([]));
    assert_eq!(
        (&rest["accepted"], &rest["left"][0]["reason"]),
        (&json!(["/p/a"]), &json!("conflict"))
    );
    assert_eq!(lab.host("cat *").ok(), "1\nthe owner's");
    assert_eq!(lab.log("--action review").len(), 2);
}

#[test]
fn a_session_is_made_put_to_sleep_restored_and_removed() {
    let lab = Lab::with_computer();
    lab.run("c", "echo kept >file").ok();
    let server = Server::start(&lab, "");
    let call = |method: &str, route: &str, body| {
        server.call(&lab, &format!("{method} /v1/computers/c/{route}"), body)
    };
    assert_eq!(call("POST", "sessions/main/snapshots", Some(json!({"tag": "t"}))).0, 201);
    let new = json!({"name": "s", "snapshot": "t"});
    assert_eq!(
        call("POST", "sessions", Some(new.clone())),
        (201, json!({"name": "s", "state": "stopped"}))
    );
    assert_eq!(call("POST", "sessions", Some(new)).0, 409);
    assert_eq!(call("POST", "sessions/s/pause", None).0, 409);
    for (verb, state) in [("start", "running"), ("pause", "paused"), ("stop", "stopped")] {
        assert_eq!(call("POST", &format!("sessions/s/{verb}"), None).1["state"], state);
        assert_eq!(lab.arc("sessions c --json").json()[1], json!({"name": "s", "state": state}));
        if verb == "start" {
            let (status, refusal) = call("POST", "sessions/s/hibernate", None);
            assert!(
                status == 409 && refusal.to_string().contains("cannot keep memory"),
                "{refusal}"
            );
        }
    }
    assert_eq!(lab.run("c --session s", "cat file").ok(), "kept");
    assert_eq!(call("POST", "sessions/s/restore", Some(json!({}))).0, 200);
    assert_eq!(lab.run("c --session s", "ls").ok(), "");
    assert_eq!(call("DELETE", "snapshots/t", None).0, 200);
    assert_eq!(call("DELETE", "snapshots/t", None).0, 404);
    assert_eq!(call("DELETE", "sessions/s", None), (200, json!({"removed": "s"})));
    assert_eq!(call("DELETE", "sessions/s", None).0, 404);

    let unnamed = call("POST", "sessions", None).1["name"].as_str().unwrap().to_owned();
    lab.arc(&format!("sessions c --rm {unnamed}")).fails(2, "--yes");
    let left = lab.arc(&format!("sessions c --rm {unnamed} --yes --json")).json();
    assert_eq!(left, json!([{"name": "main", "state": "stopped"}]));
    lab.verify();
    assert_eq!(server.ok(&lab, "DELETE /v1/computers/c", None)["removed"], "c");
    assert_eq!(lab.arc("ls --json").json(), json!([]));
}

#[test]
fn the_log_is_followed_until_its_computer_goes() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let script = "api '/v1/computers/c/log?follow=true&action=computer,run.end' | { \
        read -r _; arc run c -- true </dev/null; grep -m1 -o run.end; arc rm c --yes; cat; }; \
        exit ${PIPESTATUS[0]}";
    assert_eq!(server.script(&lab, script).ok(), "run.end");
}

#[test]
fn the_server_ends_cleanly_and_leaves_computers_running() {
    let lab = Lab::with_computer();
    let mut server = Server::start(&lab, "");
    lab.arc("serve --listen 127.0.0.1:0").fails(5, &server.url);
    let run = json!({"command": ["sleep", "1000"], "detach": true});
    let run = server.ok(&lab, "POST /v1/computers/c/sessions/main/runs", Some(run))["run"].clone();
    let keeper = lab.show()["keeper_pid"].clone();
    let mut log = server.follow(&lab, &server.key, "/v1/computers/c/log?follow=true");
    signal(server.process.id(), Signal::TERM);
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
    assert!(!log.wait().unwrap().success(), "a stream that is cut must not look whole");

    let server = Server::start(&lab, "");
    assert_eq!(server.ok(&lab, "GET /v1/computers/c", None)["keeper_pid"], keeper);
    assert_eq!(server.ok(&lab, "GET /v1/computers/c/runs", None)[0]["run"], run);
}

#[test]
fn a_message_is_sent_and_its_reply_awaited() {
    let lab = Lab::new();
    lab.write("arc.toml", "name = \"c\"\non_message = [\"tr\", \"a-z\", \"A-Z\"]\n");
    lab.arc("apply --yes").ok();
    let (server, sender) = (Server::start(&lab, ""), lab.arc("token create --scope send").ok());
    let route = "/v1/computers/c/sessions/main/messages";
    let body = json!({"text": "one", "wait": "2m", "key": "once"});
    let first = server.ok(&lab, &format!("POST {route}"), Some(body.clone()));
    assert_eq!((&first["state"], &first["reply"]), (&json!("answered"), &json!("ONE")));
    assert_eq!(server.ok(&lab, &format!("POST {route}"), Some(body)), first);

    let as_sender = |route: String, body| server.call_as(&lab, &sender, &route, body);
    let id = as_sender(format!("POST {route}"), Some(json!({"text": "two"}))).1["id"].clone();
    let second = as_sender(format!("GET {route}/{id}?wait=2m"), None).1;
    assert_eq!(second["reply"], "TWO");
    assert_eq!(server.ok(&lab, &format!("GET {route}"), None), json!([first, second]));
    // A key that may only send sees no other sender's messages.
    assert_eq!(as_sender(format!("GET {route}"), None).1, json!([second]));
    assert_eq!(as_sender(format!("GET {route}/{}", first["id"]), None).0, 404);
}

#[test]
fn a_key_that_only_sends_lists_its_own_and_makes_no_session() {
    let lab = Lab::with_computer();
    let (server, key) = (Server::start(&lab, ""), lab.arc("token create --scope send").ok());
    let route = |method, session| format!("{method} /v1/computers/c/sessions/{session}/messages");
    let send =
        |session| server.call_as(&lab, &key, &route("POST", session), Some(json!({"text": "own"})));
    assert_eq!([send("main").0, send("other").0], [200, 403]);
    lab.host("for n in $(seq 18); do head -c 262144 /dev/zero | tr '\\0' a | arc send c -; done")
        .ok();
    let listed = server.call_as(&lab, &key, &(route("GET", "main") + "?limit=2"), None).1;
    assert_eq!(listed[0]["text"], "own");
    let all = server.call(&lab, &route("GET", "main"), None).1;
    assert_eq!(all.as_array().unwrap().len(), 16);
}

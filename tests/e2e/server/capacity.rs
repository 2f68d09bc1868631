//! The limit on awake sessions, its queue, priorities and pools.

use serde_json::{Value, json};

use super::Server;
use super::waking::{messages, state};
use crate::lab::{Done, Lab, eventually};
use crate::vm;

fn send(lab: &Lab, server: &Server, name: &str) -> (u16, Value) {
    let route = format!("POST /v1/computers/{name}/sessions/main/messages");
    server.call(lab, &route, Some(json!({"text": name})))
}

fn is_answered(lab: &Lab, name: &str) -> bool {
    messages(lab, name).iter().all(|message| message["state"] == "answered")
}

/// The times of a computer's entries of one action.
fn times(lab: &Lab, name: &str, action: &str) -> Vec<String> {
    let entries = lab.arc(&format!("log {name} --json --action {action}")).ok();
    let time = |line| serde_json::from_str::<Value>(line).unwrap()["time"].to_string();
    entries.lines().map(time).collect()
}

#[test]
fn many_messages_at_once_start_one_sandbox() {
    let lab = Lab::new();
    lab.arc("create c --on-message cat --sleep-after never").ok();
    let server = Server::start(&lab, "--max-awake 1 --max-queue 0");
    std::thread::scope(|scope| {
        (0..12).for_each(|_| drop(scope.spawn(|| assert_eq!(send(&lab, &server, "c").0, 200))));
    });
    eventually("all are answered", || is_answered(&lab, "c"));
    assert_eq!((messages(&lab, "c").len(), times(&lab, "c", "sandbox.start").len()), (12, 1));
}

#[test]
fn past_the_limit_sessions_queue_by_priority_and_then_are_refused() {
    let lab = Lab::new();
    let setup = "arc create up --priority 9; arc start up
        for name in first second third; do arc create $name --on-message cat --sleep-after never; done
        arc create urgent --on-message cat --sleep-after never --priority 1";
    lab.host(setup).ok();
    let server = Server::start(&lab, "--max-awake 1 --max-queue 2 --queue-timeout 200ms");
    for name in ["first", "second", "first", "urgent"] {
        let (status, message) = send(&lab, &server, name);
        assert_eq!((status, &message["state"]), (200, &json!("queued")));
    }
    let (status, refusal) = send(&lab, &server, "third");
    assert!(status == 429 && refusal.to_string().contains("its queue is full"), "{refusal}");
    assert!(messages(&lab, "third").is_empty());
    let run = |name: &str| {
        let route = format!("POST /v1/computers/{name}/sessions/main/runs");
        server.call(&lab, &route, Some(json!({"command": ["true"]})))
    };
    let (status, refusal) = run("first");
    assert!(status == 429 && refusal.to_string().contains("in time"), "{refusal}");
    assert_eq!(run("up").0, 200);

    // None sleeps by itself, so each is put to sleep for the next once it has only to wait.
    lab.arc("stop up").ok();
    eventually("the last is answered", || is_answered(&lab, "second"));
    let order = ["up", "urgent", "first", "second"];
    for pair in order.windows(2) {
        let (stops, starts) =
            (times(&lab, pair[0], "sandbox.stop"), times(&lab, pair[1], "sandbox.start"));
        assert!(stops.len() == 1 && starts.len() == 1 && stops < starts, "{pair:?}");
    }
    assert!(order.iter().all(|name| is_answered(&lab, name)));
}

#[test]
fn a_lower_priority_gives_way_and_goes_on_but_not_under_a_client() {
    let lab = Lab::new();
    let setup = r#"arc create high --on-message cat --priority 1
        arc create c --on-message 'sh -c "test $ARC_MESSAGE_ATTEMPT = 1 && sleep 600; cat"'"#;
    lab.host(setup).ok();
    let server = Server::start(&lab, "--max-awake 1 --queue-timeout 500ms");
    send(&lab, &server, "c");
    eventually("it is at work", || messages(&lab, "c")[0]["state"] == "delivered");
    let mut shell = lab.shell("c");
    assert_eq!(server.call(&lab, "POST /v1/computers/high/sessions/main/start", None).0, 429);
    send(&lab, &server, "high");
    assert_eq!((shell.ask("echo alive").as_str(), shell.end()), ("alive", Some(0)));

    eventually("both are answered", || is_answered(&lab, "high") && is_answered(&lab, "c"));
    assert_eq!(messages(&lab, "c")[0]["attempts"], 2);
    assert!(times(&lab, "c", "sandbox.stop")[0] < times(&lab, "high", "sandbox.start")[0]);
    lab.verify();
}

#[test]
fn a_machine_that_gives_way_hibernates_and_goes_on_where_it_was() {
    let Some(lab) = vm::emulated("") else { return };
    lab.host("arc mount c /p . --allow write; arc create high --priority 1").ok();
    lab.run("c --detach", "while :; do n=$((n + 1)); echo $n >>/world/p/count; sleep 0.1; done")
        .ok();
    eventually("it counts", || lab.path("count").exists());
    let server = Server::start(&lab, "--max-awake 1");
    assert_eq!(server.call(&lab, "POST /v1/computers/high/sessions/main/start", None).0, 200);
    assert_eq!(state(&lab, "c"), "hibernated");
    let before = lab.read("count");
    lab.arc("stop high").ok();
    eventually("it counts on", || lab.read("count").len() > before.len());
    lab.host("cp count copy; seq $(wc -l <copy) | cmp - copy").ok();
    lab.verify();
}

#[test]
fn a_pool_is_kept_full_and_never_gets_a_used_session_back() {
    let lab = Lab::with_computer();
    lab.run("c", "echo clean >note").ok();
    lab.arc("snapshot c base").ok();
    lab.arc("pool c --size 2 --snapshot none").fails(2, "no snapshot");
    lab.arc("pool c --size 2 --snapshot base").ok();
    let server = Server::start(&lab, "--max-awake 4");
    let ready = || -> Vec<String> {
        serde_json::from_value(lab.arc("pool c --json").json()["ready"].take()).unwrap()
    };
    let full = || {
        eventually("the pool is full", || ready().len() == 2);
        ready()
    };
    let warm = full();
    let (status, made) =
        server.call(&lab, "POST /v1/computers/c/sessions", Some(json!({"snapshot": "base"})));
    assert_eq!((status, &made["name"], &made["state"]), (201, &json!(warm[0]), &json!("running")));
    // One is used as it should be, and one by its name, past the server.
    for session in &warm {
        assert_eq!(
            lab.run(&format!("c --session {session}"), "cat note; echo dirty >note").ok(),
            "clean"
        );
    }
    assert_eq!(times(&lab, "c", &format!("sandbox.start --session {}", warm[0])).len(), 1);
    let second = full();
    assert!(second.iter().all(|session| !warm.contains(session)));

    // They give way to any work, and none is made where there is no room.
    let start = |session: &str| {
        server.call(&lab, &format!("POST /v1/computers/c/sessions/{session}/start"), None).0
    };
    lab.run(&format!("c --session {} --detach", warm[0]), "sleep 600").ok();
    lab.run(&format!("c --session {} --detach", warm[1]), "sleep 600").ok();
    assert_eq!([start("main"), start("side")], [200, 200]);
    assert!(ready().is_empty());

    lab.kill_keeper();
    let third = full();
    assert!(third.iter().all(|session| !warm.contains(session) && !second.contains(session)));
    lab.arc("set c --env CHANGED=1").ok();
    assert!(full().iter().all(|session| !third.contains(session)));
    assert_eq!(server.call(&lab, "PUT /v1/computers/c/pool", Some(json!({"size": 0}))).0, 200);
    let sessions = || Done::of(lab.command("ls").arg(lab.home().join("computers/c/sessions"))).ok();
    eventually("only used sessions are left", || sessions().lines().count() == 4);
    lab.verify();
}

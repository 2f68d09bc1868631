//! The server and keepers may die at any moment.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::Server;
use super::waking::{messages, state};
use crate::lab::{Done, Lab, eventually, noise, signal};

const COMPUTERS: [&str; 3] = ["c", "d", "e"];
/// `ARC_MESSAGES` gives another number.
const MESSAGES: usize = 150;

#[test]
fn a_run_lives_through_a_restart() {
    let lab = Lab::with_computer();
    let counter = "while :; do n=$((n + 1)); echo $n >>count; sleep 0.02; done";
    let count = || lab.run("c", "cat count || true").ok().lines().count();
    let mut server = Server::start(&lab, "");
    let run = json!({"command": ["bash", "-c", counter], "detach": true});
    assert_eq!(server.call(&lab, "POST /v1/computers/c/sessions/main/runs", Some(run)).0, 200);
    let (keeper, runs) = (lab.show()["keeper_pid"].clone(), lab.arc("ps c --json").json());
    for death in [Signal::TERM, Signal::KILL] {
        signal(server.process.id(), death);
        server.process.wait().unwrap();
        let before = count();
        eventually("it counts on with no server", || count() > before + 2);
        server = Server::start(&lab, "");
        assert_eq!(server.call(&lab, "GET /v1/computers/c/runs", None), (200, runs.clone()));
    }
    assert_eq!(lab.show()["keeper_pid"], keeper);
    lab.run("c", "cp count copy; seq $(wc -l <copy) | cmp - copy").ok();
    lab.verify();
}

#[test]
fn a_killed_keepers_message_is_delivered_again_and_no_process_is_left() {
    let lab = Lab::new();
    lab.host(r#"arc create c --on-message 'sh -c "test $ARC_MESSAGE_ATTEMPT = 3 && exec cat; touch $ARC_MESSAGE_ATTEMPT; sleep 600"'"#).ok();
    let server = Server::start(&lab, "");
    lab.arc("send c hello").ok();
    for attempt in ["1", "2"] {
        let mark = lab.home().join("computers/c/sessions/main/disk/home").join(attempt);
        eventually("the agent has it", || mark.exists());
        lab.kill_keeper();
    }
    eventually("it is answered", || messages(&lab, "c")[0]["reply"] == "hello");
    eventually("it sleeps", || state(&lab, "c") == "stopped");
    // Not even a zombie.
    let children = format!("cat /proc/{}/task/*/children || true", server.process.id());
    eventually("the server has no child", || lab.host(&children).ok().is_empty());
    lab.verify();
}

#[test]
fn no_acknowledged_message_is_lost_when_the_server_and_keepers_are_killed() {
    let total = std::env::var("ARC_MESSAGES").map_or(MESSAGES, |count| count.parse().unwrap());
    let lab = Lab::new();
    for name in COMPUTERS {
        lab.host(&format!("arc create {name} --on-message 'tee -a seen'")).ok();
    }
    let mut server = Server::start(&lab, "");
    let (key, url, sent) =
        (server.key.clone(), Mutex::new(server.url.clone()), AtomicUsize::new(0));
    // Sends until all are acknowledged, and gives each one's text by its ID.
    let sender = |name: &str| {
        let mut acknowledged = BTreeMap::new();
        while let Some(number) = Some(sent.fetch_add(1, SeqCst)).filter(|number| *number < total) {
            let text = format!("{number},");
            eventually("a message is acknowledged", || {
                let url = url.lock().unwrap().clone();
                let done = match number % 4 {
                    0 => lab.arc(&format!("send {name} {text} --key {text} --json")),
                    _ => post(&lab, &url, &key, name, &text),
                };
                let id = (done.status == 0).then(|| done.json()["id"].as_u64().unwrap());
                id.map(|id| assert_eq!(acknowledged.insert(id, text.clone()), None)).is_some()
            });
        }
        acknowledged
    };

    let (mut kills, dice) = ([0, 0], noise("survival", 3 * total));
    let acknowledged = std::thread::scope(|scope| {
        let senders = COMPUTERS.map(|name| scope.spawn(move || sender(name)));
        let is_over = || senders.iter().all(|sender| sender.is_finished());
        let mut next = 0;
        for throw in dice.chunks(3).take_while(|_| !is_over()) {
            next += 1 + usize::from(throw[0] % 12);
            eventually("more are sent", || sent.load(SeqCst) >= next || is_over());
            std::thread::sleep(Duration::from_micros(u64::from(throw[1]) * 100));
            match COMPUTERS.get(usize::from(throw[2] % 4)) {
                Some(name) => kills[0] += usize::from(kill_keeper(&lab, name)),
                None => {
                    server.process.kill().unwrap();
                    server.process.wait().unwrap();
                    server = Server::start(&lab, "");
                    *url.lock().unwrap() = server.url.clone();
                    kills[1] += 1;
                }
            }
        }
        senders.map(|sender| sender.join().unwrap())
    });
    // Nothing but a new server is left to see to whatever still waits.
    drop(server);
    COMPUTERS.iter().for_each(|name| _ = kill_keeper(&lab, name));
    let _server = Server::start(&lab, "");

    assert_eq!(acknowledged.iter().map(BTreeMap::len).sum::<usize>(), total);
    let mut again = 0;
    for (name, acknowledged) in COMPUTERS.iter().zip(acknowledged) {
        let answered =
            || messages(&lab, name).iter().filter(|it| it["state"] == "answered").count();
        while let Some(before) = Some(answered()).filter(|count| *count < acknowledged.len()) {
            eventually("one more is answered", || answered() > before);
        }
        let stored = messages(&lab, name);
        let reply = |it: &Value| (it["id"].as_u64().unwrap(), it["reply"].as_str().unwrap().into());
        assert_eq!(stored.iter().map(reply).collect::<BTreeMap<_, String>>(), acknowledged);
        again += stored.iter().filter(|message| message["attempts"] != 1).count();
        // The agent's own record has each, in order, though it may have had one twice in a row.
        let seen = lab.run(name, "cat seen").ok();
        let mut seen: Vec<&str> = seen.split_inclusive(',').collect();
        seen.dedup();
        assert_eq!(seen, acknowledged.values().collect::<Vec<_>>());
        lab.host(&format!("arc prove {name} -o ../{name}.proof; arc verify ../{name}.proof")).ok();
    }
    println!("{total} messages, {again} delivered again; kills of keepers and servers: {kills:?}");
    assert!(kills.iter().all(|kills| *kills >= total / 100), "{kills:?}");
}

fn post(lab: &Lab, url: &str, key: &str, name: &str, text: &str) -> Done {
    let mut curl = lab.command("curl");
    curl.args(["-fsm", "60", "-H", &format!("authorization: Bearer {key}"), "--json"]);
    curl.arg(json!({"text": text, "key": text}).to_string());
    Done::of(curl.arg(format!("{url}/v1/computers/{name}/sessions/main/messages")))
}

/// Returns whether it had one.
fn kill_keeper(lab: &Lab, name: &str) -> bool {
    let pid = lab.arc(&format!("show {name} --json")).json()["keeper_pid"].as_i64();
    let pid = pid.and_then(|pid| Pid::from_raw(pid.try_into().unwrap()));
    pid.is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok())
}

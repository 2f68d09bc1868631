//! Timers, webhooks and ports wake a computer, and the owner is told when it waits for them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Server;
use crate::lab::{Done, Lab, eventually};

pub(super) fn messages(lab: &Lab, name: &str) -> Vec<Value> {
    serde_json::from_str(&lab.arc(&format!("messages {name} --json --limit 2000")).ok()).unwrap()
}

pub(super) fn state(lab: &Lab, name: &str) -> Value {
    lab.arc(&format!("show {name} --json")).json()["state"].take()
}

fn texts(lab: &Lab, name: &str) -> Vec<Value> {
    messages(lab, name).into_iter().map(|mut message| message["text"].take()).collect()
}

/// A lab whose computer `c` answers each message with itself.
fn echoing() -> Lab {
    let lab = Lab::new();
    lab.arc("create c --on-message cat").ok();
    lab
}

#[test]
fn triggers_are_checked_listed_and_removed_alike_by_command_and_route() {
    let lab = echoing();
    lab.arc("trigger add c").fails(2, "--cron");
    lab.arc("trigger add c --webhook --at 1h").fails(2, "cannot be used with");
    lab.arc("trigger add c --cron daily").fails(2, "not a cron expression");
    lab.host("arc trigger add c --cron '0 0 30 2 *'").fails(2, "no time to come");
    lab.arc("trigger add c --at soon").fails(2, "not a time");
    lab.arc("trigger add c --at 1h --tz Mars/Olympus").fails(2, "no time zone");
    let added = lab.arc("trigger add c --at 2090-07-01T09:00 --tz Europe/Paris --json");
    assert!(added.err.contains("no server is running"), "{added:?}");
    let added = added.json();
    assert_eq!(added["next"], "2090-07-01T07:00:00Z");

    let server = Server::start(&lab, "");
    let add = |body| server.call(&lab, "POST /v1/computers/c/triggers", Some(body));
    let (status, hook) = add(json!({"webhook": true, "session": "side"}));
    assert!(status == 201 && hook["secret"].is_string(), "{hook}");
    assert_eq!(add(json!({"webhook": true, "at": "1h"})).0, 400);
    assert_eq!(add(json!({"webhook": true, "session": "../main"})).0, 400);
    assert_eq!(add(json!({"port": 8000})).0, 403);
    let listed = lab.arc("trigger ls c --json").json();
    assert_eq!(server.call(&lab, "GET /v1/computers/c/triggers", None), (200, listed.clone()));
    assert_eq!((&listed[0], &listed[1]["url"]), (&added, &hook["url"]));
    assert!(listed[1]["secret"].is_null());

    let remove = format!("DELETE /v1/computers/c/triggers/{}", hook["id"].as_str().unwrap());
    assert_eq!([(); 2].map(|()| server.call(&lab, &remove, None).0), [200, 404]);
    let remove = format!("trigger rm c {}", added["id"].as_str().unwrap());
    lab.arc(&remove).ok();
    lab.arc(&remove).fails(2, "no trigger");
    assert_eq!(lab.arc("trigger ls c --json").json(), json!([]));
}

#[test]
fn a_timer_fires_once_for_each_time_and_once_for_all_that_were_missed() {
    let (lab, file) = (echoing(), "$ARC_HOME/computers/c/triggers.json");
    let id = lab.arc("trigger add c --at 2020-01-01T00:00:00Z --message late").ok();
    lab.host("arc trigger add c --cron @yearly --message yearly").ok();
    // As if no server had run for years.
    lab.host(&format!(r#"sed -i 's/"after": "..../"after": "2001/' {file}; cp {file} before"#))
        .ok();
    let is_settled = || !lab.host(&format!("cat {file}")).ok().contains("\"2001-");
    let run_once = || {
        let _server = Server::start(&lab, "");
        eventually("both have fired", || {
            is_settled() && !lab.arc("trigger ls c").ok().contains(&id)
        });
    };
    run_once();
    // As if the server had died between storing each message and noting that.
    lab.host(&format!("cp before {file}")).ok();
    run_once();
    let mut fired = texts(&lab, "c");
    fired.sort_by_key(Value::to_string);
    assert_eq!(fired, ["late", "yearly"]);

    let _server = Server::start(&lab, "");
    let id = lab.host("arc trigger add c --cron '* * * * * *'").ok();
    eventually("it has fired thrice", || {
        messages(&lab, "c").get(4).is_some_and(|it| it["reply"].is_string())
    });
    lab.arc(&format!("trigger rm c {id}")).ok();
    let ticks = messages(&lab, "c").split_off(2);
    assert!(ticks.iter().all(|tick| tick["sender"] == format!("timer:{id}")));
    assert!(ticks.is_sorted_by(|a, b| a["text"].as_str() < b["text"].as_str()), "{ticks:?}");
    lab.verify();
}

#[test]
fn a_computer_that_has_moved_and_its_copy_fire_nothing() {
    let lab = echoing();
    lab.arc("trigger add c --at 2020-01-01T00:00:00Z").ok();
    let setup = "arc export c -o copy.arc --passphrase; arc export c -o moved.arc --move
        ARC_HOME=../other arc import copy.arc --name c";
    lab.at("arc", setup).ok();
    lab.arc("trigger add c --webhook").fails(4, "has moved");
    lab.at("other", "arc trigger add c --webhook").fails(4, "is a copy");
    lab.host("mkdir -p $ARC_HOME/owners; mv ../other $ARC_HOME/owners/other").ok();
    let sizes = || lab.host("cat $ARC_HOME/{.,owners/other}/computers/c/log.jsonl | wc -l").ok();
    let before = sizes();

    lab.host("arc create d --on-message cat; arc trigger add d --at 1s").ok();
    let _server = Server::start(&lab, "");
    eventually("a later timer has fired", || texts(&lab, "d").len() == 1);
    assert_eq!(sizes(), before);
}

#[test]
fn an_agent_is_woken_when_it_asked_to_be() {
    let lab = Lab::new();
    lab.host(r#"arc create c --sleep-after 100ms --command 'sh -c "echo >>starts; arc idle --wake-in 1s"'"#).ok();
    lab.arc("start c").ok();
    eventually("it sleeps", || !lab.log("--action sandbox.stop").is_empty());
    let _server = Server::start(&lab, "");
    eventually("it has woken twice", || lab.log("--action sandbox.start").len() >= 3);
}

#[test]
fn a_webhook_needs_a_fresh_signature_and_is_received_once() {
    let lab = echoing();
    let server = Server::start(&lab, "");
    let hook = lab.arc("trigger add c --webhook --message Triage: --json").json();
    let [url, secret] = ["url", "secret"].map(|field| hook[field].as_str().unwrap());
    // OpenSSL signs, as a sender would.
    let script = r#"key=$(echo "${SECRET#whsec_}" | base64 -d | od -An -vtx1 | tr -d ' \n')
        post() { curl -s -o /dev/null -w '%{http_code} ' --data-binary @body "$@"; }
        standard() {
            signature=$({ printf %s "$1.$2."; cat "${3:-body}"; } | openssl dgst -sha256 -mac HMAC -macopt hexkey:$key -binary | base64)
            post -H "webhook-id: $1" -H "webhook-timestamp: $2" -H "webhook-signature: v1,AAAA v1,$signature" "${4:-$URL}"
        }
        github() { post -H "x-hub-signature-256: sha256=$(openssl dgst -sha256 -hmac "$1" -r <body | cut -c-64)" "$URL"; }
        now=$(date +%s); printf one >body; printf other >other"#;
    let statuses = |calls: &str| {
        let mut bash = lab.command("bash");
        bash.env("URL", url).env("SECRET", secret);
        Done::of(bash.args(["-ec", &format!("{script}\n{calls}")])).ok()
    };
    let refused =
        "post $URL; standard a $((now - 600)); standard a $((now + 600)); standard a $now other
        standard a $now body ${URL%/*}/000000000000; github wrong";
    assert_eq!(statuses(refused), "401 401 401 401 401 401");
    assert_eq!(statuses("head -c 300000 /dev/zero >body; standard a $now"), "413");
    assert_eq!(statuses(r"printf '\xff' >body; standard a $now"), "400");
    assert_eq!(server.call(&lab, &format!("POST {}", &url[server.url.len()..]), None).0, 401);
    assert!(messages(&lab, "c").is_empty());

    assert_eq!(
        statuses("standard a $now; standard a $now; standard a $((now + 1))"),
        "202 409 409"
    );
    assert_eq!(statuses("printf two >body; github $SECRET; github $SECRET"), "202 409");
    eventually("both are answered", || messages(&lab, "c")[1]["reply"] == "Triage:\n\ntwo");
    assert_eq!(texts(&lab, "c"), ["Triage:\n\none", "Triage:\n\ntwo"]);
    let id = hook["id"].as_str().unwrap();
    assert_eq!(messages(&lab, "c")[0]["sender"], format!("webhook:{id}"));
    lab.arc(&format!("trigger rm c {id}")).ok();
    assert_eq!(statuses("standard b $now"), "401");
}

#[test]
fn many_connections_to_a_port_wake_one_sandbox() {
    let lab = Lab::new();
    lab.host("arc create c --command 'python3 -m http.server 8000 --bind 127.0.0.1'").ok();
    lab.run("c", "echo hello >page").ok();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let id = lab.arc(&format!("trigger add c --port 8000:{}", address.port())).ok();
    let _server = Server::start(&lab, "");
    let get =
        format!("curl -fsS --retry 60 --retry-delay 1 --retry-connrefused http://{address}/page");
    for starts in [2, 3] {
        let pages = lab.host(&format!("seq 5 | xargs -P 5 -I@ {get}")).ok();
        assert_eq!(pages, ["hello"; 5].join("\n"));
        assert_eq!(lab.log("--action sandbox.start").len(), starts);
        lab.arc("stop c").ok();
    }
    assert_eq!(
        lab.log("--action port.open")[0]["port"],
        json!({"host": address.port(), "guest": 8000})
    );
    lab.host(&format!("arc set c --command ''; arc trigger rm c {id}")).ok();
    eventually("the port is closed", || TcpStream::connect(address).is_err());
    lab.verify();
}

#[test]
fn the_owner_is_told_once_of_each_thing_that_waits() {
    let lab = Lab::new();
    lab.arc("create c --on-message false").ok();
    lab.arc("serve --listen 127.0.0.1:0 --notify nowhere").fails(2, "not an http");
    let (listener, (sender, notices)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let flags = format!("--notify http://{}/told", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().enumerate() {
            let mut stream = BufReader::new(stream.unwrap());
            stream.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
            let notice = serde_json::Deserializer::from_reader(&mut stream).into_iter().next();
            let status = if index == 0 { 503 } else { 204 };
            write!(stream.get_mut(), "HTTP/1.1 {status} .\r\ncontent-length: 0\r\n\r\n").unwrap();
            sender.send(notice.unwrap().unwrap()).unwrap();
        }
    });
    let next = || -> Value { notices.recv_timeout(Duration::from_secs(60)).unwrap() };
    let ask = |path: &str| {
        lab.run("c", &format!("arc request {path} --allow read --purpose private")).ok()
    };
    ask("/answered");
    lab.arc("deny c").ok();
    ask("/open");

    let server = Server::start(&lab, &flags);
    let (refused, taken) = (next(), next());
    assert_eq!(refused, taken);
    assert_eq!((&taken["kind"], &taken["name"]), (&json!("grant"), &json!("c")));
    assert_eq!(taken["id"], lab.arc("requests c --json").json()[0]["id"]);
    assert!(!taken.to_string().contains("private"));
    eventually("that is noted", || {
        let noted =
            lab.host("grep -o '[0-9]*$' $ARC_HOME/computers/c/notified.json | tail -1").ok();
        lab.host(&format!("head -c {noted} $ARC_HOME/computers/c/log.jsonl | grep -q /open")).status
            == 0
    });
    drop(server);

    let _server = Server::start(&lab, &flags);
    let id = lab.arc("send c hello").ok();
    let failed = next();
    assert_eq!((&failed["kind"], &failed["id"]), (&json!("message_failed"), &json!(id)));
    lab.arc("mount c /api http://127.0.0.1:9 --allow write --ask write").ok();
    lab.run("c --detach", "curl -d x http://127.0.0.1:9/").ok();
    assert_eq!(next()["kind"], "approval");
}

#[test]
fn a_mere_run_holds_up_no_message_and_a_pause_holds_a_timers() {
    let lab = Lab::new();
    lab.host("arc create c; arc run c --detach -- sleep 600; arc send c first 2>&1").ok();
    lab.arc("set c --on-message cat --sleep-after never").ok();
    let _server = Server::start(&lab, "");
    let states = || -> Vec<Value> {
        let all = lab.arc("messages c --json").json();
        all.as_array().unwrap().iter().map(|message| message["state"].clone()).collect()
    };
    eventually("the first is answered", || states() == ["answered"]);

    lab.host("arc pause c; arc trigger add c --at 1ms").ok();
    eventually("the timer has fired", || lab.arc("trigger ls c --json").json() == json!([]));
    assert_eq!((&lab.show()["state"], &states()[1]), (&json!("paused"), &json!("queued")));
    assert_eq!(lab.arc("send c third --wait").ok(), "third");
    assert_eq!(states(), ["answered"; 3]);
}

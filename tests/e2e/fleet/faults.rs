//! A store that is unfit, full or down.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use super::{Fleet, Node};
use crate::lab::{Done, eventually, signal};
use crate::network::upstream::{Upstream, drip, reply};
use crate::s3::CURL;

const SEND: &str = "POST /v1/computers/c/sessions/main/messages";

/// Passes all on to `store`, but refuses each write while the flag is set.
fn fillable(store: &str) -> (String, Arc<AtomicBool>) {
    let (listener, is_full) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
    let (url, flag) = (format!("http://{}", listener.local_addr().unwrap()), is_full.clone());
    let store = store.strip_prefix("http://").unwrap().to_owned();
    let relay = move |mut near: TcpStream| {
        let (mut far, mut buffer) = (TcpStream::connect(&store).ok()?, vec![0; 64 << 10]);
        let (mut from, mut to) = (far.try_clone().ok()?, near.try_clone().ok()?);
        std::thread::spawn(move || {
            (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
        });
        while let Some(length) = near.read(&mut buffer).ok().filter(|length| *length > 0) {
            if buffer.starts_with(b"PUT ") && flag.load(SeqCst) {
                let said =
                    "<Error><Code>QuotaExceeded</Code><Message>It is full.</Message></Error>";
                reply(&mut near, 403, "connection: close\r\n", said);
                std::io::copy(&mut near, &mut std::io::sink()).ok()?;
                break;
            }
            far.write_all(&buffer[..length]).ok()?;
        }
        far.shutdown(Shutdown::Both).ok()
    };
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let relay = relay.clone();
            std::thread::spawn(move || relay(near));
        }
    });
    (url, is_full)
}

fn home_file(node: &Node, name: &str) -> std::path::PathBuf {
    node.computers()[0].join("sessions/main/disk/home").join(name)
}

#[test]
fn a_store_without_conditional_writes_is_refused_at_start() {
    let Some(mut fleet) = Fleet::new() else { return };
    Done::of(&mut fleet.serve("", "two", "--store s3://mistyped")).fails(1, "NoSuchBucket");
    let careless = Upstream::new(|seen, out| match seen.line.split(' ').next() {
        Some("GET") => reply(out, 404, "", ""),
        Some("POST") => reply(out, 200, "", "<DeleteResult></DeleteResult>"),
        _ => reply(out, 200, "etag: \"1\"\r\n", ""),
    });
    fleet.endpoint = format!("http://127.0.0.1:{}", careless.port);
    Done::of(&mut fleet.serve("", "one", "")).fails(2, "does not honour conditional writes");
    assert!(!fleet.home("one").join("fleet").exists());
    Done::of(&mut fleet.serve("", "one", "--store ./folder")).fails(2, "is not s3://BUCKET/PREFIX");
}

#[test]
fn a_full_store_lets_nothing_out_and_nothing_be_acknowledged() {
    let Some(mut fleet) = Fleet::new() else { return };
    let (upstream, (endpoint, is_full)) = (Upstream::plain(), fillable(&fleet.endpoint));
    fleet.endpoint = endpoint;
    let one = fleet.node("one", "");
    fleet.lab.write("folder/old", "");
    let agent = "until test -e go; do sleep 0.1; done; touch /world/f/new; curl -s http://api.test/ >said; touch done";
    let set_up = format!(
        "arc create c --on-message cat; arc mount c /f $PWD/folder --allow write; arc send c before --wait
        arc run c --detach -- sh -c '{agent}'; arc mount c /api http://api.test {}",
        upstream.flag()
    );
    let grant = fleet.on(&one, &set_up).ok().lines().last().unwrap().to_owned();
    is_full.store(true, SeqCst);
    std::fs::write(home_file(&one, "go"), "").unwrap();
    eventually("the agent has tried", || home_file(&one, "done").exists());
    assert!(std::fs::read_to_string(home_file(&one, "said")).unwrap().contains("error"));
    assert!(upstream.lines().is_empty() && !fleet.lab.path("folder/new").exists());
    let (status, said) = fleet.call(&one, SEND, Some(json!({"text": "during", "key": "k"})));
    assert!(
        status == 503 && said.to_string().contains("QuotaExceeded: It is full."),
        "{status} {said}"
    );
    assert_eq!(fleet.call(&one, "GET /v1/computers/c/checkpoint", None).0 / 100, 5);
    fleet.on(&one, &format!("arc revoke c {grant}")).fails(5, "It is full");

    is_full.store(false, SeqCst);
    let again = json!({"text": "during", "key": "k", "wait": "60s"});
    eventually("it works again", || {
        fleet.call(&one, SEND, Some(again.clone())).1["reply"] == "during"
    });
    assert_eq!(fleet.on(&one, "arc messages c --json").json().as_array().unwrap().len(), 2);
    fleet.verify(&one);
}

#[test]
fn a_node_that_loses_its_store_cuts_what_is_in_flight_and_says_so() {
    let Some(fleet) = Fleet::new() else { return };
    let (one, upstream) = (fleet.node("one", ""), Upstream::new(|_, out| drip(out)));
    let set_up = format!(
        "arc create c; arc start c; arc mount c /api http://api.test {}
        arc run c --detach -- sh -c 'curl -sN http://api.test/ >stream; touch cut'",
        upstream.flag()
    );
    fleet.on(&one, &set_up).ok();
    eventually("it streams", || home_file(&one, "stream").metadata().is_ok_and(|it| it.len() > 0));
    signal(fleet.store.child.id(), Signal::STOP);
    eventually("the stream is cut", || home_file(&one, "cut").exists());
    eventually("it is unhealthy", || fleet.call(&one, "GET /v1/health", None).0 == 503);
    fleet.on(&one, "arc run c -- true").fails(125, "cannot write to its store");

    signal(fleet.store.child.id(), Signal::CONT);
    eventually("it goes on", || fleet.on(&one, "arc run c -- test -e cut").status == 0);
    fleet.verify(&one);
}

#[test]
fn messages_wait_for_a_store_that_is_away_and_do_not_fail() {
    let Some(mut fleet) = Fleet::new() else { return };
    let (endpoint, is_full) = fillable(&fleet.endpoint);
    fleet.endpoint = endpoint;
    let one = fleet.node("one", "");
    fleet.lab.write("folder/got", "");
    let agent = "until test -e go; do sleep 0.1; done; echo >>tries; cat >>/world/f/got";
    let set_up = format!(
        r#"arc create c --on-message "sh -c '{agent}'"; arc mount c /f $PWD/folder --allow write
        for text in a b c; do arc send c $text; done"#
    );
    fleet.on(&one, &set_up).ok();
    is_full.store(true, SeqCst);
    std::fs::write(home_file(&one, "go"), "").unwrap();
    eventually("the node gives up", || fleet.call(&one, "GET /v1/health", None).0 == 503);
    assert_eq!(std::fs::read_to_string(home_file(&one, "tries")).unwrap(), "\n");
    is_full.store(false, SeqCst);
    eventually("each is handled once", || fleet.lab.read("folder/got") == "abc");
}

#[test]
fn a_keeper_whose_server_has_gone_reads_no_more_and_then_ends() {
    let Some(fleet) = Fleet::new() else { return };
    let mut one = fleet.node("one", "");
    fleet.lab.write("folder/file", "");
    let agent = "while :; do cat /world/f/file >seen || touch refused; sleep 0.2; done";
    let set_up = format!(
        "arc create c; arc mount c /v vault:v; arc vault open c v --unattested; arc mount c /f $PWD/folder
        arc run c --detach -- sh -c '{agent}'"
    );
    fleet.on(&one, &set_up).ok();
    let keeper = fleet.on(&one, "arc show c --json").json()["keeper_pid"].clone();
    one.signal(Signal::TERM);
    one.server.process.wait().unwrap();
    let mut version = 0;
    eventually("a read is refused", || {
        version += 1;
        fleet.lab.write("folder/file", version.to_string());
        home_file(&one, "refused").exists()
    });
    let command = format!("/proc/{keeper}/cmdline");
    eventually("the keeper ends", || std::fs::read(&command).unwrap_or_default().is_empty());
}

#[test]
fn a_huge_body_or_object_is_not_read_into_memory() {
    let Some(fleet) = Fleet::new() else { return };
    let first = fleet.node("first", "--linger 1s");
    fleet.on(&first, "arc create c; arc run c -- touch f").ok();
    first.lets_go();
    drop(first);
    let grow = format!(
        r#"s3() {{ {CURL} "$AWS_ENDPOINT_URL/shelf$@"; }}
        truncate -s 300M huge; s3 /$(s3 '?prefix=f%2Fdata' | grep -o 'f/data/[^<]*' | head -1) -T huge"#
    );
    fleet.store.host(&fleet.lab, &grow).ok();

    let node = fleet.node_within("prlimit --data=268435456", "capped", "");
    let send = r#"curl -sSf -m 60 -H "x-api-key: $ARC_TOKEN" -X POST -T /dev/zero $ARC_HOST/v1/computers/c/orders"#;
    fleet.on(&node, send).fails(22, "413");
    fleet.on(&node, "arc run c -- true").fails(125, "altered or damaged");
    assert_eq!(fleet.call(&node, "GET /v1/health", None).0, 200);
}

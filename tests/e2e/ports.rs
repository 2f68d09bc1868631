//! A port of the host's loopback leads to a server in the sandbox.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, eventually, noise, signal};

const SERVER: &str = "python3 -m http.server 8000 --bind 127.0.0.1";

#[test]
fn a_port_is_forwarded_until_interrupted() {
    let lab = Lab::with_computer();
    let mut forward = lab
        .prepare("port c 8000:0 --json")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let said = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let port = serde_json::from_str::<Value>(&said).unwrap()["host_port"].clone();
    let get = |name: &str| lab.host(&format!("curl -sS -o got http://127.0.0.1:{port}/{name}"));
    assert_ne!(get("").status, 0);
    lab.arc(&format!("port c 8000:{port}")).fails(5, "cannot listen");

    lab.write("big", noise("big", 5 << 20));
    lab.host(&format!("arc cp big c:big; arc run c --detach -- {SERVER}")).ok();
    eventually("the server answers", || get("big").status == 0);
    lab.host("cmp big got").ok();
    lab.host(&format!("seq 40 | xargs -P 20 -I@ curl -fsS -o /dev/null http://127.0.0.1:{port}/"))
        .ok();

    signal(forward.id(), Signal::INT);
    assert!(forward.wait().unwrap().success());
    get("").fails(7, "");
    let entries: Vec<Value> = lab
        .log("--action port")
        .iter()
        .map(|entry| json!([entry["action"], entry["port"]]))
        .collect();
    let ends = json!({"host": port, "guest": 8000});
    assert_eq!(entries, [json!(["port.open", ends]), json!(["port.close", ends])]);
    lab.verify();
}

#[test]
fn a_runs_port_lasts_as_long_as_the_run() {
    let lab = Lab::with_computer();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let flags = format!("c -p 8000:{}", address.port());
    lab.run(&flags, "touch ran").fails(125, "cannot listen");
    lab.run("c -p 0", "touch ran").fails(2, "not a port");
    lab.run("c", "test ! -e ran").ok();
    drop(taken);

    let run = lab.arc(&format!("run {flags} --detach -- {SERVER}")).ok();
    eventually("the server answers", || {
        lab.host(&format!("curl -fs http://{address}/")).status == 0
    });
    lab.arc(&format!("kill c {run}")).ok();
    eventually("the port is closed", || TcpStream::connect(address).is_err());
    lab.verify();
}

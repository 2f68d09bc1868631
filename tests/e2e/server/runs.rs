//! Runs through the API: collected, streamed, and on a WebSocket.

use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::ClientRequestBuilder;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::Server;
use crate::lab::{Lab, eventually, noise};

const RUNS: &str = "POST /v1/computers/c/sessions/main/runs";

/// A run on a WebSocket.
pub(super) struct Relayed {
    pub socket: WebSocket<TcpStream>,
    outputs: [Vec<u8>; 2],
    credit: usize,
}

impl Relayed {
    /// Gives the key as a page would.
    pub(super) fn open(server: &Server, key: &str, route: &str) -> Self {
        let address = server.url.trim_start_matches("http://");
        let uri = format!("ws://{address}/v1/computers/c/{route}/socket").parse().unwrap();
        let request = ClientRequestBuilder::new(uri)
            .with_header("origin", &server.url)
            .with_sub_protocol("arc")
            .with_sub_protocol(format!("key.{key}"));
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let socket = tungstenite::client(request, stream).unwrap().0;
        Self { socket, outputs: Default::default(), credit: 0 }
    }

    pub(super) fn start(server: &Server, key: &str, run: Value) -> Self {
        let mut relayed = Self::open(server, key, "sessions/main");
        relayed.say(run);
        assert_eq!(relayed.event()["type"], "joined");
        relayed
    }

    fn say(&mut self, frame: Value) {
        self.socket.send(Message::text(frame.to_string())).unwrap();
    }

    /// Takes in one frame, and returns it if it is an event other than credit.
    fn step(&mut self) -> Option<Value> {
        match self.socket.read().unwrap() {
            Message::Binary(bytes) => self.outputs[usize::from(bytes[0]) - 1].extend(&bytes[1..]),
            Message::Text(text) => match serde_json::from_str::<Value>(&text).unwrap() {
                event if event["type"] != "credit" => return Some(event),
                event => self.credit += usize::try_from(event["bytes"].as_u64().unwrap()).unwrap(),
            },
            _ => {}
        }
        None
    }

    fn event(&mut self) -> Value {
        std::iter::repeat_with(|| self.step()).flatten().next().unwrap()
    }

    fn expect(&mut self, text: &str) {
        while !String::from_utf8_lossy(&self.outputs[0]).contains(text) {
            assert_eq!(self.step(), None);
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(32 << 10) {
            while self.credit < chunk.len() {
                assert_eq!(self.step(), None);
            }
            self.credit -= chunk.len();
            self.socket.send(Message::binary(chunk.to_vec())).unwrap();
        }
    }
}

#[test]
fn a_run_gives_its_result() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let run = |run: Value| server.ok(&lab, RUNS, Some(run));
    let script = "cat; echo $A $PWD >&2; exit 3";
    let result = run(
        json!({"command": ["sh", "-c", script], "stdin": "in", "env": {"A": "b"}, "workdir": "/tmp"}),
    );
    assert_eq!(
        json!([result["status"], result["stdout"], result["stderr"]]),
        json!([3, "in", "b /tmp\n"])
    );
    assert_eq!(lab.log("--action run.end")[0]["run"], result["run"]);

    let result = run(json!({"command": ["head", "-c", "3000000", "/dev/zero"]}));
    assert_eq!(
        (result["stdout"].as_str().unwrap().len(), &result["truncated"]),
        (1 << 20, &json!(true))
    );
    let result = run(json!({"command": ["nothing"]}));
    assert!(result["status"] == 127 && result["error"]["message"].is_string(), "{result}");
    let result = run(json!({"command": ["sleep", "1000"], "timeout": "1ms"}));
    assert!(result["error"]["message"].as_str().unwrap().contains("too long"), "{result}");
    for bad in [json!({"command": ["a\0"]}), json!({"env": {"A=": ""}}), json!({"timeout": "soon"})]
    {
        assert_eq!(server.call(&lab, RUNS, Some(bad)).0, 400);
    }
}

#[test]
fn a_run_is_streamed_and_ends_with_its_request() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let script = r#"api '/v1/computers/c/sessions/main/runs?stream=true' \
        --json '{"command": ["sh", "-c", "printf \"\\377\" >&2"]}'"#;
    let lines = server.script(&lab, script).ok();
    let events: Vec<Value> = lines.lines().filter_map(|line| line.parse().ok()).collect();
    assert_eq!(events[0]["type"], "joined");
    let wrote = json!({"type": "stderr", "data": BASE64_STANDARD.encode([255])});
    assert_eq!(events[1..], [wrote, json!({"type": "ended", "status": 0, "error": null})]);

    let mut client = lab.command("curl");
    client.args(["-s", "-H", &format!("x-api-key: {}", server.key)]);
    client.args(["--json", r#"{"command": ["sleep", "1000"]}"#]);
    let mut client = client.arg(format!("{}{}", server.url, &RUNS[5..])).spawn().unwrap();
    eventually("it runs", || lab.log("--action run.start").len() == 2);
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually("it has ended", || lab.show()["state"] == "stopped");
}

#[test]
fn a_detached_run_is_followed_attached_to_and_signalled() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let started = server.ok(&lab, RUNS, Some(json!({"command": ["cat"], "detach": true})));
    assert_eq!(started["status"], Value::Null);
    let route = format!("runs/{}", started["run"].as_str().unwrap());
    let mut attached = Relayed::open(&server, &server.key, &route);
    assert_eq!(attached.event()["run"], started["run"]);
    attached.write(b"echoed");
    attached.expect("echoed");
    drop(attached);

    let output = server.follow(&lab, &server.key, &format!("/v1/computers/c/{route}/output"));
    let signal = |number: i32| {
        server
            .call(
                &lab,
                &format!("POST /v1/computers/c/{route}/signal"),
                Some(json!({"signal": number})),
            )
            .0
    };
    assert_eq!((signal(0), signal(15)), (400, 200));
    let output = String::from_utf8(output.wait_with_output().unwrap().stdout).unwrap();
    assert!(
        output.contains(&BASE64_STANDARD.encode("echoed")) && output.contains(":143"),
        "{output}"
    );
    assert_eq!(signal(15), 409);
    assert_eq!(server.call(&lab, "GET /v1/computers/c/runs/none/output", None).0, 404);
}

#[test]
fn a_socket_carries_input_sizes_and_signals() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let start = |run| Relayed::start(&server, &server.key, run);
    let (mut cat, bytes) = (start(json!({"command": ["cat"]})), noise("input", 5 << 20));
    cat.write(&bytes);
    cat.say(json!({"type": "input_end"}));
    assert_eq!(cat.event()["status"], 0);
    assert!(cat.outputs[0] == bytes);

    let mut shell = start(json!({"command": ["sh"], "terminal": {"rows": 10, "columns": 20}}));
    shell.write(b"stty size\n");
    shell.expect("10 20");
    shell.say(json!({"type": "resize", "rows": 33, "columns": 44}));
    shell.write(b"stty size\n");
    shell.expect("33 44");

    // A signal gets past input that nothing reads.
    let mut deaf = start(json!({"command": ["sleep", "1000"]}));
    deaf.write(&bytes[..1 << 20]);
    deaf.say(json!({"type": "signal", "signal": 2}));
    assert_eq!(deaf.event()["status"], 130);

    let mut endless = start(json!({"command": ["yes"]}));
    endless.say(json!({"type": "close_output", "stream": 1}));
    assert_eq!(endless.event()["status"], 141);

    shell.say(json!({"type": "nonsense"}));
    assert_eq!(shell.event()["error"]["type"], "input");
    eventually("the shell has ended", || lab.show()["state"] == "stopped");
}

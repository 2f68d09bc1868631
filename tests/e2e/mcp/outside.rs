//! `arc mcp`, driven by the official client for TypeScript.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{awkward_server, mount};
use crate::lab::{Lab, eventually};
use crate::network::upstream::Upstream;
use crate::tools::tool;

struct Agent {
    client: Child,
    results: BufReader<ChildStdout>,
}

impl Agent {
    fn visit(lab: &Lab) -> Option<Self> {
        let mut node = lab.command("node");
        node.arg(tool("mcp/client.mjs")?).args(["arc", "mcp", "c"]);
        let mut client = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut agent = Self { results: BufReader::new(client.stdout.take().unwrap()), client };
        let server = agent.next();
        let names: Value =
            server["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()).collect();
        assert_eq!(
            names,
            json!(["list", "read", "write", "search", "delete", "execute", "explain", "run"])
        );
        assert!(server["instructions"].as_str().unwrap().contains("/world/README.md"));
        Some(agent)
    }

    fn send(&mut self, call: Value) {
        writeln!(self.client.stdin.as_ref().unwrap(), "{call}").unwrap();
    }

    fn next(&mut self) -> Value {
        let mut line = String::new();
        self.results.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.send(json!({"name": name, "arguments": arguments}));
        self.next()
    }

    /// The first block of a call that must succeed, or must fail.
    #[track_caller]
    fn text(&mut self, name: &str, arguments: Value, fails: bool) -> String {
        let result = self.call(name, arguments);
        assert_eq!(result["isError"], fails, "{result}");
        result["content"][0]["text"].as_str().unwrap().into()
    }

    #[track_caller]
    fn ok(&mut self, name: &str, arguments: Value) -> String {
        self.text(name, arguments, false)
    }

    #[track_caller]
    fn json(&mut self, name: &str, arguments: Value) -> Value {
        serde_json::from_str(&self.ok(name, arguments)).unwrap()
    }

    #[track_caller]
    fn refused(&mut self, name: &str, arguments: Value) -> String {
        self.text(name, arguments, true)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.client.stdin = None;
        let _ = self.client.wait();
    }
}

#[test]
fn an_agent_outside_uses_files_under_the_same_grants_and_log() {
    let (lab, grant) = Lab::mounted("--allow write --hide *.pem --budget write=1000");
    lab.write("notes/a.md", "one\nA Needle here\n");
    lab.write("key.pem", "needle");
    lab.write("long", "é".repeat(40_000));
    lab.host("mkdir many; cd many; touch $(seq 600); cd ..; ln -s notes/a.md near; ln -s $PWD/key.pem far; ln -s loop loop").ok();
    lab.arc("mount c /fixed notes").ok();
    let Some(mut agent) = Agent::visit(&lab) else { return };

    assert!(
        agent
            .ok("read", json!({"path": "/world/README.md"}))
            .contains("`/world/p`: read and write")
    );
    let listing = agent.ok("list", json!({"path": "/world/p"}));
    assert!(listing.contains("notes") && !listing.contains("key.pem"), "{listing}");
    let first = agent.json("list", json!({"path": "/p/many"}));
    let second = agent.json("list", json!({"path": "/p/many", "cursor": first["next"]}));
    let count = |page: &Value| page["entries"].as_array().unwrap().len();
    assert_eq!((count(&first), count(&second), &second["next"]), (500, 100, &Value::Null));

    assert_eq!(agent.ok("read", json!({"path": "/p/near", "offset": 4, "length": 3})), "A N");
    let piece = agent.call("read", json!({"path": "/p/long", "length": 5}));
    assert_eq!(piece["content"][0]["text"], "éé");
    assert_eq!(piece["content"][1]["text"], "[It has 80000 bytes. Go on with offset 4.]");
    let mut unread = |path| agent.refused("read", json!({"path": path}));
    assert_eq!(unread("/p/key.pem"), unread("/p/missing"));
    for (path, said) in [
        ("/p/far", "leads out"),
        ("/p/loop", "too many"),
        ("/p/../..", "not a path"),
        ("/p", "a folder"),
    ] {
        assert!(unread(path).contains(said), "{path}");
    }

    let found = agent.json("search", json!({"path": "/p", "text": "needle", "name": "*.[mp]*"}));
    assert_eq!(
        found["matches"],
        json!([{"path": "/world/p/notes/a.md", "line": 2, "text": "A Needle here"}])
    );
    assert_eq!(agent.json("search", json!({"name": "*"}))["truncated"], true);

    agent.ok("write", json!({"path": "/p/new/deep/f", "content": "a longer text"}));
    agent.ok("write", json!({"path": "/p/new/deep/f", "content": "short"}));
    agent.ok("write", json!({"path": "/p/new/deep/f", "content": "er", "append": true}));
    assert!(
        agent
            .refused("write", json!({"path": "/p/new/deep/f", "content": "x".repeat(1000)}))
            .contains("budget")
    );
    assert_eq!(lab.read("new/deep/f"), "shorter");
    agent.ok("write", json!({"path": "/p/bin", "content": "AP8=", "base64": true}));
    assert_eq!(std::fs::read(lab.path("bin")).unwrap(), [0, 255]);
    assert_eq!(agent.ok("read", json!({"path": "/p/bin"})), "AP8=");
    agent.ok("delete", json!({"path": "/p/near"}));
    assert!(lab.path("notes/a.md").exists() && !lab.path("near").is_symlink());
    assert!(
        agent.refused("write", json!({"path": "/fixed/a.md", "content": ""})).contains("read-only")
    );
    assert!(agent.refused("delete", json!({"path": "/fixed/a.md"})).contains("read-only"));
    assert!(
        agent
            .refused("write", json!({"path": "/p/f", "content": "x".repeat(2 << 20)}))
            .contains("at most")
    );
    assert!(agent.refused("read", json!({"file": "/p/f"})).contains("unknown field"));

    let why = agent.json("explain", json!({"path": "/world/p/new/deep/f"}));
    assert_eq!((&why["entry"]["via"], &why["entry"]["outcome"]), (&json!("mcp"), &json!("ok")));
    assert_eq!(
        (&why["on_behalf_of"], &why["permitted_by"][0]["grant"]),
        (&lab.show()["owner"], &json!(grant))
    );
    let private = lab.path("").display().to_string();
    assert!(
        !why.to_string().contains(private.trim_end_matches('/'))
            && !why.to_string().contains("pem"),
        "{why}"
    );
    assert_eq!(agent.json("explain", json!({"seq": why["entry"]["seq"]}))["entry"], why["entry"]);
    let nothing = agent.refused("explain", json!({"seq": 999_999}));
    assert_eq!(agent.refused("explain", json!({"path": "/p/key.pem"})), nothing);
    for entry in
        [lab.log("--outcome denied"), lab.log("--action grant.issue"), lab.log("--action mount")]
            .concat()
    {
        assert_eq!(agent.refused("explain", json!({"seq": entry["seq"]})), nothing);
    }
    assert!(agent.ok("read", json!({"path": "/.self/history.jsonl"})).contains("/p/new/deep/f"));

    lab.arc(&format!("revoke c {grant}")).ok();
    agent.refused("read", json!({"path": "/p/bin"}));
    drop(agent);
    eventually("the keeper leaves", || lab.show()["keeper_pid"].is_null());
    assert!(lab.log("--action file").iter().all(|entry| entry["via"] == "mcp"));
    assert!(lab.log("--action sandbox.start").is_empty());
    lab.verify();
}

#[test]
fn an_agent_outside_calls_tools_and_runs_commands_and_can_cancel_both() {
    let (lab, _) = Lab::mounted("--allow write");
    mount(&lab, "/s", &format!("mcp:{}", awkward_server(&lab)), "--allow exec --hide token").ok();
    lab.arc("mount c /notes memory: --allow write,exec").ok();
    let Some(mut agent) = Agent::visit(&lab) else { return };

    assert_eq!(
        agent.ok("execute", json!({"path": "/world/s/tools/name", "input": {}})),
        "\"name\"\n"
    );
    assert_eq!(agent.refused("execute", json!({"path": "/s/tools/fail"})), "\"fail\"");
    for unseen in ["/s/tools/token", "/nowhere"] {
        assert_eq!(agent.refused("execute", json!({"path": unseen})), "not granted");
    }
    assert_eq!(
        agent.json("explain", json!({"path": "/s/tools/name"}))["entry"]["action"],
        "tool.call"
    );
    agent.ok("write", json!({"path": "/notes/n.md", "content": "walruses and more"}));
    agent.ok("write", json!({"path": "/notes/n.md", "content": "walruses"}));
    assert_eq!(agent.ok("read", json!({"path": "/notes/n.md"})), "walruses");
    assert!(
        agent.ok("execute", json!({"path": "/notes/search", "input": "walruses"})).contains("n.md")
    );
    agent.ok("delete", json!({"path": "/notes/n.md"}));
    assert!(!agent.ok("list", json!({"path": "/notes"})).contains("n.md"));

    let ran =
        agent.json("run", json!({"command": "pwd; cat >/world/p/f; echo e >&2", "stdin": "in"}));
    assert_eq!(
        ran,
        json!({"status": 0, "stdout": "/home/agent\n", "stderr": "e\n", "cause": null})
    );
    assert_eq!(lab.read("f"), "in");
    let why = agent.json("explain", json!({"path": "/p/f"}));
    assert_eq!(why["produced_by"]["command"][0], "sh");
    let flood = agent.refused("run", json!({"command": "yes | head -c 5000000; exit 3"}));
    assert!(flood.len() < 200_000 && flood.contains("left out") && flood.contains("\"status\":3"));
    assert!(
        agent.refused("run", json!({"command": "sleep 999", "timeout": 1})).contains("too long")
    );

    let count = |flags| lab.log(flags).len();
    for (call, began, ended) in [
        (
            json!({"name": "execute", "arguments": {"path": "/s/tools/wait"}}),
            "--action tool.call --outcome pending",
            "--action tool.call --outcome failed",
        ),
        (
            json!({"name": "run", "arguments": {"command": "sleep 999"}}),
            "--action run.start",
            "--action run.end",
        ),
    ] {
        let before = (count(began), count(ended));
        agent.send(call);
        eventually("it begins", || count(began) > before.0);
        agent.send(json!({"cancel": true}));
        assert!(agent.next()["thrown"].is_string());
        eventually("it ends", || count(ended) > before.1);
    }
    drop(agent);
    eventually("the keeper leaves", || lab.show()["keeper_pid"].is_null());
    lab.verify();
}

#[test]
fn an_agent_outside_reads_an_api_and_sends_requests() {
    let (upstream, lab) = (Upstream::plain(), Lab::with_computer());
    lab.arc(&format!("mount c /api http://api.test {} --allow write", upstream.flag())).ok();
    let Some(mut agent) = Agent::visit(&lab) else { return };
    assert_eq!(agent.ok("read", json!({"path": "/api/users/7"})), "ok");
    let input = json!({"path": "/users", "body": {}});
    assert_eq!(agent.ok("execute", json!({"path": "/api/.request", "input": input})), "ok");
    assert_eq!(upstream.lines(), ["GET /users/7", "POST /users"]);
    let requests = lab.log("--action net.request --outcome ok");
    assert!(requests.len() == 2 && requests.iter().all(|it| it["via"] == "mcp"), "{requests:?}");
}

#[test]
fn explain_does_not_tell_what_only_a_server_was_given() {
    let (lab, _) = Lab::mounted("--allow write");
    awkward_server(&lab);
    lab.arc("mount c /code ../server --for /s").ok();
    mount(&lab, "/s", "mcp:python3 /world/code/awkward.py", "--allow exec").ok();
    let Some(mut agent) = Agent::visit(&lab) else { return };
    agent.ok("run", json!({"command": "/world/s/tools/name {} >/tmp/f; cp /tmp/f /world/p/f"}));
    let told = agent.json("explain", json!({"path": "/p/f"})).to_string();
    assert!(told.contains("/s/tools/name") && !told.contains("/code"), "{told}");
    assert!(lab.arc("why c /p/f --json").ok().contains("/code/awkward.py"));
}

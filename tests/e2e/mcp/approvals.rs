//! `--ask exec`.

use serde_json::Value;

use super::{awkward_server, mount};
use crate::lab::{Lab, eventually};

/// The one request that waits, once there is one.
fn waiting(lab: &Lab) -> Value {
    let requests = || lab.arc("requests c --json").json();
    eventually("a call waits", || requests().as_array().unwrap().len() == 1);
    requests()[0].clone()
}

#[test]
fn a_call_waits_for_an_approval_that_serves_exactly_it_once() {
    let lab = Lab::with_computer();
    mount(&lab, "/p", ".", "--ask exec").fails(2, "it has none");
    mount(&lab, "/s", &format!("mcp:{}", awkward_server(&lab)), "--ask exec").ok();
    let mut shell = lab.shell("c");

    shell.ask(r#"cd /world/s/tools; ./name '{"to": "Bob"}' >/tmp/out 2>&1 &"#);
    let request = waiting(&lab);
    assert_eq!(request["path"], "/s/tools/name");
    let shown = lab.arc(&format!("requests c {}", request["id"].as_str().unwrap())).ok();
    assert_eq!(shown, format!("a call to /s/tools/name\n{}", request["input"].as_str().unwrap()));
    assert!(shown.ends_with(r#"{"to": "Bob"}"#) && lab.log("--action tool.call").is_empty());
    lab.arc("approve c").ok();
    assert_eq!(shell.ask("wait; cat /tmp/out"), "\"name\"");
    let why = lab.arc("why c /s/tools/name --json").json();
    assert!(why["permitted_by"][1]["approval"].is_object(), "{why}");

    // Its caller gives up, and the approval comes late.
    let mut caller =
        lab.prepare("run c -- /world/s/tools/name").arg(r#"{"to": "Bob"}"#).spawn().unwrap();
    let late = waiting(&lab);
    assert_ne!(late["id"], request["id"]);
    let _ = (caller.kill(), caller.wait());
    eventually("its run ends", || !lab.log("--action run.end").is_empty());
    shell.ask(r#"arc spawn --grant /s/tools/name:exec -- /world/s/tools/name '{"to": "Eve"}' >/tmp/out 2>&1 &"#);
    eventually("both wait", || lab.arc("requests c --json").json()[1].is_object());
    lab.arc(&format!("approve c {}", late["id"].as_str().unwrap())).ok();
    assert!(waiting(&lab)["input"].as_str().unwrap().contains("Eve"));
    lab.arc("deny c").ok();
    assert!(shell.ask("wait; cat /tmp/out").contains("not approved"));
    assert_eq!(shell.ask(r#"./name '{"to": "Bob"}'"#), "\"name\"");
    shell.end();
    assert_eq!(lab.log("--action tool.call --outcome ok").len(), 2);
    assert_eq!(lab.arc("log c").ok().matches("a call to").count(), 3, "only questions read so");
    lab.verify();
}

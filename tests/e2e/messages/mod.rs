//! Messages, the agents that answer them, and their sleep. No server runs here.

mod delivery;
mod policy;

use serde_json::Value;

use crate::lab::{Done, Lab, eventually};

/// Answers each message with a count that only its memory holds.
const COUNTER: &str = r#"while text=$(arc recv); do n=$((n + 1)); arc reply "$n $text"; done"#;

/// A lab whose computer `c` has `project` at `/p`, and `script` as its `command` or `on-message`.
fn with_agent(flag: &str, script: &str) -> Lab {
    let (lab, _) = Lab::mounted("--allow write");
    set_agent(&lab, flag, script);
    lab
}

fn set_agent(lab: &Lab, flag: &str, script: &str) {
    lab.write("agent.sh", script);
    Done::of(lab.prepare(&format!("set c --{flag}")).arg("bash /world/p/agent.sh")).ok();
}

fn ask(lab: &Lab, text: &str) -> Done {
    lab.arc(&format!("send c {text} --timeout 2m"))
}

fn messages(lab: &Lab) -> Vec<Value> {
    serde_json::from_value(lab.arc("messages c --json --limit 5000").json()).unwrap()
}

/// Waits for a state. Unless that is in memory, there must be no process either.
#[track_caller]
fn reaches(lab: &Lab, state: &str) {
    eventually(&format!("it is {state}"), || {
        let shown = lab.show();
        shown["state"] == state
            && shown["keeper_pid"].is_null() != ["paused", "running"].contains(&state)
    });
}

//! A pause, and what survives each change in a computer's life.

use serde_json::Value;

use crate::lab::{Lab, eventually};

#[test]
fn a_pause_holds_programs_still_and_keeps_them() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.arc("pause c").fails(2, "is not running");
    lab.run("c --detach", "while :; do n=$((n + 1)); echo $n >>/world/p/count; sleep 0.01; done")
        .ok();
    let count = || std::fs::read_to_string(lab.path("count")).unwrap_or_default().lines().count();
    eventually("it counts", || count() > 0);

    for resume in ["start c", "run c -- true"] {
        lab.host("arc pause c; arc pause c").ok();
        let before = count();
        // A snapshot holds the programs too, and must not let them go.
        lab.host("arc snapshot c; sleep 0.2").ok();
        assert_eq!((count(), &lab.show()["state"]), (before, &"paused".into()));
        assert!(lab.arc("ps c").ok().contains("paused"));
        lab.arc(resume).ok();
        eventually("it counts on", || count() > before);
    }
    lab.arc("hibernate c").fails(1, "cannot keep memory");
    assert_eq!(lab.show()["state"], "running");

    lab.host("arc pause c; arc stop c").ok();
    assert_eq!(lab.read("count").lines().last().unwrap(), count().to_string());
    assert_eq!(lab.log("--action run.end").last().unwrap()["status"], 143);
    assert_eq!(lab.log("--action sandbox.pause --action sandbox.resume").len(), 6);
    lab.verify();
}

/// Checks that the manual's table under `heading` is what the contract finds with these flags.
fn is_documented(heading: &str, flags: &str) {
    const COLUMNS: [&str; 8] = [
        "transition",
        "same_identity",
        "process_memory",
        "local_filesystem",
        "checkpoint",
        "external_volume",
        "connections",
        "external_effects",
    ];
    let cell = |value: &Value| match value {
        Value::Null => "n/a".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let found = Lab::new().arc(&format!("contract --json {flags}")).json();
    let rows = found["transitions"].as_array().unwrap().iter();
    let rows =
        rows.map(|row| format!("| {} |\n", COLUMNS.map(|name| cell(&row[name])).join(" | ")));
    let head = format!("| `{}` |\n{}|\n", COLUMNS.join("` | `"), "|---".repeat(COLUMNS.len()));
    let table = format!("{heading}\n\n{head}{}\n", rows.collect::<String>());
    assert!(include_str!("../../docs/sleep.md").contains(&table), "docs/sleep.md lacks:\n{table}");
}

#[test]
fn the_manual_has_the_contract_of_namespaces() {
    is_documented("On `namespace`:", "");
}

#[test]
fn the_manual_has_the_contract_of_a_machine() {
    let Some(kernel) = crate::vm::kernel() else { return };
    is_documented(
        "On `qemu`:",
        &format!("--backend qemu --accel tcg --kernel {}", kernel.display()),
    );
}

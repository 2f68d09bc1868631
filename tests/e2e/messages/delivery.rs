//! A message is stored, delivered in order, and delivered again until it is answered.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{COUNTER, ask, messages, reaches, set_agent, with_agent};
use crate::lab::{Lab, eventually};

#[test]
fn a_stock_program_answers_and_the_log_has_no_text() {
    let lab = Lab::new();
    lab.write("arc.toml", "name = 'c'\non_message = ['cat']\nsleep_after = '1ms'\npriority = -2");
    lab.arc("apply --yes").ok();
    assert_eq!(lab.arc("send c confidential --wait").ok(), "confidential");
    reaches(&lab, "stopped");
    let entries = lab.log("--action message");
    let actions: Vec<&Value> = entries.iter().map(|entry| &entry["action"]).collect();
    assert_eq!(actions, ["message.arrive", "message.deliver", "message.reply"]);
    let hash = blake3::hash(b"confidential").to_string();
    assert!(entries.iter().all(|entry| entry["sender"] == "local" && entry["content"] == hash));
    assert!(!lab.arc("log c --json").ok().contains("confidential"));

    lab.write("most", "é\n".repeat((256 << 10) / 3) + "\n");
    lab.host("arc send c - --wait <most | cmp most").ok();
    lab.host("(cat most; echo) | arc send c -").fails(2, "over the limit");
    lab.host(r"printf '\xff' | arc send c -").fails(2, "not UTF-8");
    let keyed =
        ["one", "two"].map(|text| lab.arc(&format!("send c {text} --key k --wait --json")).json());
    assert_eq!((&keyed[0], &keyed[0]["reply"]), (&keyed[1], &json!("one")));
    assert_eq!(lab.arc("send c aside --wait --session side").ok(), "aside");
    assert_eq!((messages(&lab).len(), &lab.show()["priority"]), (3, &json!(-2)));
    assert!(lab.arc("messages c --session side").ok().contains("answered  aside  aside"));
    lab.verify();
}

#[test]
fn many_senders_start_one_agent_which_hears_them_in_order() {
    let lab = with_agent("command", &format!("grep -q 'arc recv' /world/README.md && {COUNTER}"));
    lab.host("arc set c --sleep-after never; seq 24 | xargs -P 12 -I@ arc send c @ --timeout 2m")
        .ok();
    let all = messages(&lab);
    assert_eq!(all.len(), 24);
    for (count, message) in (1..).zip(&all) {
        assert_eq!(message["reply"], format!("{count} {}", message["text"].as_str().unwrap()));
    }
    assert_eq!(lab.log("--action sandbox.start --action run.start").len(), 2);
    assert_eq!(lab.arc("start c --json").json()["run"], Value::Null);
    lab.run("c", "arc reply nothing").fails(2, "no message to answer");
    lab.run("c", "arc spawn -- arc recv").fails(4, "a sub-agent has no messages");
    lab.run("c", "arc idle --wake-in soon").fails(2, "not a duration");
}

#[test]
fn an_agent_that_dies_is_tried_again_up_to_a_limit() {
    let script =
        r#"[ "$(cat)$ARC_MESSAGE_ATTEMPT" = third3 ] || { echo sorry >&2; exit 9; }; echo ok"#;
    let lab = with_agent("on-message", script);
    assert_eq!(ask(&lab, "third").ok(), "ok");
    ask(&lab, "never").fails(1, "status 9: sorry");
    assert!(!lab.arc("log c --json").ok().contains("sorry"));

    lab.host("arc set c --on-message ''").ok();
    set_agent(
        &lab,
        "command",
        r#"[ "$(arc recv)" = poison ] && kill -9 $$; echo fine | arc reply -"#,
    );
    lab.arc("send c poison").ok();
    assert_eq!(ask(&lab, "next").ok(), "fine");
    lab.write("agent.sh", "exit 0");
    ask(&lab, "unread").fails(1, "without `arc recv`");
    let ends: Value =
        messages(&lab).iter().map(|it| json!([it["state"], it["attempts"]])).collect();
    let wanted = [("answered", 3), ("failed", 3), ("failed", 3), ("answered", 1), ("failed", 0)];
    assert_eq!(ends, json!(wanted));
    lab.arc("set c --command /no/such/program").ok();
    ask(&lab, "unheard").fails(1, "/no/such/program: no such file");
    lab.verify();
}

#[test]
fn a_crash_or_a_stop_loses_no_message() {
    let script = "echo >>/world/p/began; [ $ARC_MESSAGE_ATTEMPT = 5 ] || { trap 'exit 0' TERM; sleep 600 & wait; }; cat";
    let lab = with_agent("on-message", script);
    lab.write("began", "");
    let sender = lab.prepare("send c hello --timeout 2m").stdout(Stdio::piped()).spawn().unwrap();
    for attempt in 1..5 {
        eventually("the agent has it", || lab.read("began").len() == attempt);
        if attempt == 1 {
            lab.kill_keeper();
        } else {
            lab.arc("stop c").ok();
            assert_eq!(lab.show()["state"], "stopped");
            lab.arc("start c").ok();
        }
    }
    assert_eq!(sender.wait_with_output().unwrap().stdout, b"hello\n");
    lab.verify();
}

#[test]
fn messages_wait_for_any_run_that_asks() {
    let lab = Lab::with_computer();
    lab.arc("send c first --timeout 10ms").fails(5, "the time is up");
    lab.host("arc send c second; arc send c third").ok();
    assert_eq!(lab.show()["state"], "stopped");
    assert_eq!(lab.run("c", "arc recv").ok(), "first");
    // One that could not be printed is not taken for done, as one that the agent passes over is.
    let script =
        "arc recv >/dev/full || true; arc recv >/dev/null; arc recv --json; arc reply --help";
    let second = lab.run("c", script).json();
    assert_eq!((&second["text"], &second["sender"]), (&json!("second"), &json!("local")));
    let all: Value = messages(&lab).iter().map(|it| json!([it["state"], it["reply"]])).collect();
    assert_eq!(all, json!([["answered", null], ["answered", "--help"], ["queued", null]]));
}

#[test]
fn a_full_queue_refuses() {
    let lab = Lab::with_computer();
    let (id, open) =
        (lab.arc("send c x").ok(), lab.home().join("computers/c/sessions/main/mail/open"));
    for copy in 1_000_001..1_000_999 {
        std::fs::hard_link(open.join(&id), open.join(copy.to_string())).unwrap();
    }
    lab.arc("send c last --key k").ok();
    lab.arc("send c more").fails(5, "1000 messages wait");
    lab.host("arc send c last --key k; arc send c more --session side").ok();
}

#[test]
fn why_says_who_asked() {
    let script = "echo >/world/p/before; arc recv; echo >/world/p/during; arc reply done; echo >/world/p/after";
    let lab = with_agent("command", script);
    let id = lab.arc("send c go --timeout 2m --json").json()["id"].clone();
    reaches(&lab, "stopped");
    let why = |name: &str| lab.arc(&format!("why c /p/{name} --json")).json();
    assert_eq!([&why("before")["asked_by"], &why("after")["asked_by"]], [&Value::Null; 2]);
    let during = why("during");
    assert_eq!(
        (&during["asked_by"]["message"], &during["asked_by"]["sender"]),
        (&id, &json!("local"))
    );
    let seq = &during["entry"]["seq"];
    let shown =
        lab.host(&format!("arc prove c --why {seq} -o ../p; arc why --proof ../p {seq}")).ok();
    assert!(shown.contains(&format!("local, in message {id}")), "{shown}");
}

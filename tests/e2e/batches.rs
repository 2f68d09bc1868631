//! `arc batch`: results, graders, and whose fault a failure is.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::{Done, Lab, eventually, signal};

/// The results in the order of their tasks.
fn results(lines: &str) -> Vec<Value> {
    let mut all: Vec<Value> = lines.lines().map(|one| serde_json::from_str(one).unwrap()).collect();
    all.sort_by_key(|result| result["task"].as_u64());
    all
}

fn outcomes(results: &[Value]) -> Vec<&str> {
    results.iter().map(|result| result["outcome"].as_str().unwrap()).collect()
}

fn sessions(lab: &Lab, computer: &str) -> usize {
    let folder = lab.home().join("computers").join(computer).join("sessions");
    std::fs::read_dir(folder).map_or(0, Iterator::count)
}

#[test]
fn each_task_starts_from_the_snapshot_and_sees_no_other() {
    let lab = Lab::with_computer();
    lab.host("arc run c -- sh -c 'echo seed >f'; arc snapshot c s; arc run c -- rm f").ok();
    lab.write("tasks", "\u{feff}one\r\n\r\ntwo\r\nthree");
    let done = lab.host(
        "arc batch c --from s --tasks tasks -j 3 -o out --json -- \
         sh -c 'cat >>f; cat f; echo $ARC_TASK >&2; [ $ARC_TASK != 2 ] || exit 125'",
    );
    assert!(done.err.contains("3 tasks: 2 passed, 1 agent failed"), "{done:?}");
    let all = results(&done.ok());
    assert_eq!(outcomes(&all), ["passed", "agent_failed", "passed"]);
    assert_eq!(all[2]["agent"]["stdout"], "seed\nthree\n");
    assert_eq!(all, results(&lab.read("out/results.jsonl")));
    assert_eq!([lab.read("out/1-agent.out"), lab.read("out/1-agent.err")], ["seed\none\n", "1\n"]);
    assert_eq!(sessions(&lab, "c"), 1);
    lab.arc("batch c -n 1 -o out -- true").fails(2, "out is not empty");
    lab.arc("batch c -n 1").fails(2, "no command of its own");
    lab.verify();
}

#[test]
fn a_grader_has_the_finished_disk_and_grants_of_its_own() {
    let lab = Lab::with_computer();
    lab.write("key/answer", "1\n");
    lab.host("arc create judge; arc mount judge /key key").ok();
    let done = lab.host(
        r#"arc batch c -n 3 --keep --json --grader judge \
             --grade 'bash -lc true; sleep 0.3; [ $ARC_TASK != 3 ] || exit 2; echo 0.5; cmp -s f /world/key/answer' -- \
             sh -c 'cat /world/key/answer; echo $ARC_TASK >f; echo "echo 1 >/home/agent/f" >.profile
                    (sleep 60; echo 1 >f) >/dev/null 2>&1 &'"#,
    );
    let all = results(&done.fails(1, "1 grader failed").out);
    assert_eq!(outcomes(&all), ["passed", "agent_failed", "grader_failed"]);
    assert_eq!([&all[1]["score"], &all[2]["score"]], [&0.5.into(), &Value::Null]);
    assert_eq!(all[0]["agent"]["stdout"], "");
    for computer in ["c", "judge"] {
        let log = lab.arc(&format!("log {computer} --json --action disk")).ok();
        assert!(log.contains(all[0]["disk"].as_str().unwrap()), "{log}");
    }
    let kept = format!("c --session {}", all[1]["session"].as_str().unwrap());
    assert_eq!(lab.run(&kept, "cat f").ok(), "2");
    assert_eq!(sessions(&lab, "judge"), 0);
    lab.host("arc prove judge -o ../judge.proof; arc verify ../judge.proof").ok();
    lab.verify();
}

#[test]
fn a_failure_of_the_world_is_not_the_agents() {
    let lab = Lab::with_computer();
    let refusing = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = refusing.local_addr().unwrap();
    std::thread::spawn(move || refusing.incoming().for_each(drop));
    lab.write("big", [0; 2000]);
    lab.arc(&format!("mount c /model http://model.test --connect-to {address}")).ok();
    lab.arc("mount c /p . --budget read=1kB").ok();
    lab.write("tasks", "curl -fsS model.test\ncat /world/p/big\ncat /world/q\nsleep 600\n");
    let done = lab.arc("batch c --tasks tasks -j 4 --timeout 5s --json -- sh");
    let all = results(&done.fails(1, "2 environment failed").out);
    let reasons = ["http://model.test failed", "budget spent", "status 1", "too long"];
    for (result, reason) in all.iter().zip(reasons) {
        assert!(result["reason"].as_str().unwrap().contains(reason), "{result}");
    }
    assert_eq!(outcomes(&all)[1..], ["environment_failed", "agent_failed", "agent_failed"]);
    let absent = lab.arc("batch c -n 1 --json -- /no/such/agent").fails(1, "environment failed");
    assert_eq!(results(&absent.out)[0]["agent"]["status"], 127);
}

#[test]
fn a_stop_a_crash_and_an_interrupt_are_not_the_agents_either() {
    let lab = Lab::with_computer();
    let mut command = lab.prepare("batch c -n 5 -j 1 --json -- sh -c");
    command.arg("trap 'exit 0' TERM; sleep 600 & wait").stdout(Stdio::piped());
    let batch = command.stderr(Stdio::piped()).spawn().unwrap();
    let started = |runs| eventually("it runs", || lab.log("--action run.start").len() == runs);
    started(1);
    lab.arc("stop c --all").ok();
    started(2);
    lab.kill_keeper();
    started(3);
    signal(batch.id(), Signal::INT);
    let done = Done::from(batch.wait_with_output().unwrap());
    let done = done.fails(130, "3 environment failed, 2 not run");
    assert_eq!(results(&done.out)[2]["reason"], "the batch was interrupted");
    assert_eq!(sessions(&lab, "c"), 1);
    lab.verify();
}

#[test]
fn an_agent_cannot_supply_the_graders_program() {
    let lab = Lab::with_computer();
    let agent = "mkdir -p .local/bin; ln -s /bin/true .local/bin/checker";
    let done = lab.host(&format!("arc batch c -n 1 --grade checker --json -- sh -c '{agent}'"));
    assert!(done.out.contains("grader_failed"), "{done:?}");
    assert_eq!(lab.arc("snapshots c --json").json(), serde_json::json!([]));
}

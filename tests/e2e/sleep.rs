//! Sleep on a backend that cannot write memory to disk.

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

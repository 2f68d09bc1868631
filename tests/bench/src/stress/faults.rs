//! Random kills, and a disk that fills.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{Dice, HOMES, STEADY, Stage};
use crate::processes::{arguments, family, keepers_in};

const BETWEEN_FILLS: Duration = Duration::from_secs(50);
const FULL: Duration = Duration::from_secs(8);

/// Kills keepers, commands and the operator's server, but nothing of a steady computer's.
pub(super) fn kill(stage: &Stage, server: &mut Child) {
    let mut dice = Dice(0);
    let steady: Vec<String> = (0..STEADY).map(|number| format!("c{number}")).collect();
    while stage.pause(Duration::from_millis(dice.below(1000))) {
        let (what, all) = match dice.below(40) {
            0 => {
                server.kill().and_then(|()| server.wait()).unwrap();
                *server = stage.serve(HOMES[1]);
                stage.count("kills of a server");
                continue;
            }
            1..20 => ("keeper", [0, 1].map(|at| keepers_in(&stage.home(HOMES[at]))).concat()),
            _ => ("command", family(std::process::id())),
        };
        let is_victim = |pid: &u32| {
            let words = arguments(*pid);
            let verbs =
                ["--keeper", "run", "send", "start", "stop", "snapshot", "export", "import"];
            words.get(1).is_some_and(|verb| verbs.contains(&verb.as_str()))
                && (what == "keeper") == (words[1] == "--keeper")
                && !words.iter().any(|word| steady.contains(word))
        };
        if let Some(pid) = dice.pick(&all.into_iter().filter(is_victim).collect::<Vec<_>>()) {
            let mut kill = Command::new("sh");
            kill.args(["-c", &format!("kill -KILL {pid}")]).stderr(Stdio::null());
            if kill.status().unwrap().success() {
                stage.count(format!("kills of a {what}"));
            }
        }
    }
}

/// Keeps taking whatever room there is, for a while, and then gives it all back.
pub(super) fn fill(stage: &Stage) {
    let filler = stage.top.join("filler");
    while stage.pause(BETWEEN_FILLS) {
        for _ in 0..FULL.as_secs() {
            let mut take = Command::new("sh");
            let script = "fallocate -l 1G filler; cat /dev/zero >>filler";
            take.args(["-c", script]).current_dir(&stage.top).output().unwrap();
            stage.pause(Duration::from_secs(1));
        }
        fs::remove_file(&filler).unwrap();
        stage.count("times the disk was full");
    }
}

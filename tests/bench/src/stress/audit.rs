//! Holds what is there at the end against what was acknowledged.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::worker::Worker;
use super::{HOMES, Stage};
use crate::processes::{all, arguments};

pub(super) fn computer(stage: &Stage, worker: &Worker<'_>) {
    let (name, home) = (&worker.name, HOMES[worker.at]);
    let expect = |holds, what: &str, which: &str| {
        stage.expect(holds, || format!("{name}: {what}: {which}"));
        stage.count(format!("checked that {what}"));
    };
    let arc = |arguments: &str| stage.arc(home, arguments).output().unwrap();
    arc(&format!("prove {name} -o {name}.proof"));
    expect(arc(&format!("verify {name}.proof")).status.success(), "a log is valid", name);

    let log = String::from_utf8(arc(&format!("log {name} --json")).stdout).unwrap();
    let entries: Vec<Value> = log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let paths: BTreeSet<&str> = entries.iter().filter_map(|it| it["path"].as_str()).collect();
    let (folder, disk) = (
        stage.top.join(name),
        stage.top.join(format!("{home}/computers/{name}/sessions/main/disk/home")),
    );
    for (place, words) in [(&folder, &worker.in_folder), (&disk, &worker.on_disk)] {
        for word in words {
            let text = fs::read_to_string(place.join(word)).unwrap_or_default();
            expect(text.trim_end() == word, "an acknowledged file is whole", word);
        }
    }
    for file in fs::read_dir(folder).unwrap() {
        let path = format!("/p/{}", file.unwrap().file_name().display());
        expect(paths.contains(path.as_str()), "a file in the folder has an entry", &path);
    }

    let arrived = stage.upstream.paths.lock().unwrap();
    let own: BTreeSet<_> =
        arrived.iter().filter(|it| it.starts_with(&format!("/{name}-"))).collect();
    for word in &worker.calls {
        expect(own.contains(&format!("/{word}")), "an acknowledged call arrived", word);
    }
    for path in own {
        let is_logged = paths.contains(format!("/api{path}").as_str());
        expect(is_logged, "a call that arrived has an entry", path);
    }

    let inbox = fs::read_to_string(disk.join("inbox")).unwrap_or_default();
    for (id, text) in &worker.messages {
        let ends =
            |action| entries.iter().find(|it| it["message"] == *id && it["action"] == action);
        // A handler that cannot write fails its message, and the log says so.
        let has_failed = ends("message.fail").is_some();
        if has_failed {
            stage.count("messages that failed in the log");
        }
        let is_answered = ends("message.reply").is_some() && inbox.contains(text);
        expect(has_failed || is_answered, "an acknowledged message was dealt with", text);
    }
}

/// Once all is stopped, no process is left, and no half-made thing that would never be removed.
pub(super) fn leftovers(stage: &Stage) {
    std::thread::sleep(Duration::from_secs(5));
    let top = stage.top.parent().and_then(|it| it.to_str()).unwrap();
    for pid in all() {
        let mounts = fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
        let is_in_sandbox = mounts.contains(" /owner/computers/c")
            || mounts.contains("/steady/computers/")
            || mounts.contains(" /operator/");
        let words = arguments(pid);
        let is_left = is_in_sandbox || words.iter().any(|word| word.starts_with(top));
        stage.expect(!is_left, || format!("process {pid} is left: {words:?}"));
    }
    let mut find = Command::new("find");
    find.args(HOMES).args(["-path", "*/children/*", "-prune", "-print"]).current_dir(&stage.top);
    let found = String::from_utf8(find.output().unwrap().stdout).unwrap();
    found.lines().for_each(|path| stage.expect(false, || format!("{path} is left")));
}

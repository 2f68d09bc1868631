//! What computers cost a server asleep and awake, and how soon one that has stopped answers.
//!
//! `ARC_BENCH_COMPUTERS` gives another number of sleeping computers. A tenth as many are woken.

use std::fs;
use std::path::Path;

use crate::Lab;
use crate::processes::{family, keepers, mebibytes, memory, until, until_no_keeper};
use crate::report::Row;
use crate::server::Server;
use crate::startup::{BUBBLEWRAP, ROUNDS};

const COMPUTERS: usize = 1000;

enum Way {
    Bubblewrap,
    Command,
    Http,
}

pub(crate) fn run(lab: &Lab) {
    let count = std::env::var("ARC_BENCH_COMPUTERS").map_or(COMPUTERS, |it| it.parse().unwrap());
    let names: Vec<String> = (0..count).map(|number| format!("c{number}")).collect();
    // A timer makes the server keep a task for each, which is the most that a sleeper costs it.
    for name in &names {
        lab.run(&lab.arc, &format!("create {name} --on-message cat --sleep-after 1ms"));
        let mut add = lab.command(&lab.arc, &format!("trigger add {name} --at 365d"));
        assert!(add.output().unwrap().status.success());
    }
    let server = Server::start(lab, lab.command(&lab.arc, "serve --listen 127.0.0.1:0"));
    asleep(lab, &server, &names);
    replies(lab, &server, &names);
    awake(lab, &server, &names[..count.div_ceil(10)]);
}

/// Each has been woken once, so the server is measured as use has left it.
fn asleep(lab: &Lab, server: &Server, names: &[String]) {
    names.iter().for_each(|name| server.ask(name));
    until("no keeper is left", || {
        keepers(lab).is_empty() && family(server.process.id()).len() == 1
    });
    let (work, peak) = (format!("{} asleep", names.len()), memory(server.process.id(), "VmHWM:"));
    lab.report.add(Row::new(&work, "the server's peak", "MiB", &[peak]).at_most(100.0));
}

/// The computers take turns, and each is seen to have no keeper before its own.
fn replies(lab: &Lab, server: &Server, names: &[String]) {
    let cases = [
        ("bubblewrap", Way::Bubblewrap, None),
        ("arc send --wait", Way::Command, Some(5.0)),
        ("POST, with wait", Way::Http, Some(5.0)),
    ];
    let mut names = names.iter().cycle();
    lab.compare(
        ("message to reply, stopped", ROUNDS),
        cases,
        || until_no_keeper(lab),
        |way| match (way, names.next().unwrap()) {
            (Way::Bubblewrap, _) => lab.run(Path::new("bwrap"), BUBBLEWRAP),
            (Way::Command, name) => {
                let done = lab.command(&lab.arc, &format!("send {name} ping --wait")).output();
                assert_eq!(done.unwrap().stdout.trim_ascii(), b"ping");
            }
            (Way::Http, name) => server.ask(name),
        },
    );
}

/// Each has a keeper, and a sandbox in which a shell waits in `arc recv`.
fn awake(lab: &Lab, server: &Server, names: &[String]) {
    for name in names {
        let mut set =
            lab.command(&lab.arc, &format!("set {name} --sleep-after never --pause-after never"));
        let agent = r#"sh -c 'while text=$(arc recv); do arc reply "$text"; done'"#;
        assert!(set.args(["--on-message", "", "--command", agent]).status().unwrap().success());
        server.ask(name);
    }
    let keepers = keepers(lab);
    assert_eq!(keepers.len(), names.len());
    let processes: Vec<u32> = keepers.into_iter().flat_map(family).collect();
    let rollups =
        processes.iter().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/smaps_rollup")));
    let rollups: Vec<String> = rollups.collect();
    let each =
        |field| rollups.iter().map(|it| mebibytes(it, field)).sum::<f64>() / names.len() as f64;
    let work = format!("{} awake", names.len());
    lab.report.add(Row::new(&work, "PSS of each", "MiB", &[each("Pss:")]).at_most(15.0));
    lab.report.add(Row::new(&work, "RSS of each", "MiB", &[each("Rss:")]));
    names.iter().for_each(|name| lab.run(&lab.arc, &format!("stop {name}")));
}

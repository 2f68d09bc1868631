//! One computer's user, who notes all that arc acknowledges.

use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::{Dice, HOMES, STEADY, Stage};

/// A command that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(180);

pub(super) struct Worker<'a> {
    stage: &'a Stage,
    dice: Dice,
    is_steady: bool,
    pub name: String,
    /// Which of the homes has it, or is being left.
    pub at: usize,
    is_moving: bool,
    /// Files of the granted folder, and of the disk. Each holds its own name.
    pub in_folder: Vec<String>,
    pub on_disk: Vec<String>,
    pub calls: Vec<String>,
    /// Each message's number and text.
    pub messages: Vec<(u64, String)>,
}

impl<'a> Worker<'a> {
    pub(super) fn new(stage: &'a Stage, number: u64) -> Self {
        let name = format!("c{number}");
        std::fs::create_dir(stage.top.join(&name)).unwrap();
        let is_steady = number < STEADY;
        let (at, sleep) = if is_steady { (2, "never") } else { (0, "2s") };
        let mut create = stage.arc(HOMES[at], &format!("create {name} --sleep-after {sleep}"));
        create.args(["--on-message", "tee -a inbox"]);
        let mounts = [format!("/p {name}"), format!("/api {}", stage.upstream.url)]
            .map(|what| stage.arc(HOMES[at], &format!("mount {name} {what} --allow write")));
        let start = is_steady.then(|| stage.arc(HOMES[at], &format!("start {name}")));
        for mut command in [create].into_iter().chain(mounts).chain(start) {
            let done = command.output().unwrap();
            assert!(done.status.success(), "{command:?}: {done:?}");
        }
        let (in_folder, on_disk, calls, messages) = Default::default();
        let (dice, is_moving) = (Dice(number + 1), false);
        Self { stage, dice, is_steady, name, at, is_moving, in_folder, on_disk, calls, messages }
    }

    pub(super) fn work(&mut self) {
        let longest = if self.is_steady { 2000 } else { 8000 };
        let mut step = 0;
        while self.stage.pause(Duration::from_millis(self.dice.below(longest))) {
            step += 1;
            let word = format!("{}-{step}", self.name);
            match self.dice.below(if self.is_steady { 14 } else { 20 }) {
                _ if self.is_moving => self.go_over(),
                0..5 => self.write(word),
                5..9 => self.call(word),
                9..11 => self.spawn(word),
                11..14 => self.send(word),
                14 => drop(self.order("start", "")),
                15 => drop(self.order("start", "").and_then(|_| self.order("pause", ""))),
                16 => drop(self.order("stop", "")),
                17 => drop(self.order("snapshot", "")),
                _ => self.go_over(),
            }
        }
    }

    /// With the faults over, ends any move, lets every message be answered, and stops.
    pub(super) fn settle(&mut self) {
        if self.is_moving {
            self.go_over();
        }
        let is_done = !self.is_moving
            && self.order("start", "").is_some()
            && self.order("send", "last --wait").is_some()
            && self.order("stop", "").is_some();
        self.stage.expect(is_done, || format!("{} does not work at the end", self.name));
    }

    fn write(&mut self, word: String) {
        let script = format!("echo {word} >/world/p/{word} && echo {word} >~/{word}");
        if self.run("write", "", &script) {
            self.in_folder.push(word.clone());
            self.on_disk.push(word);
        }
    }

    fn call(&mut self, word: String) {
        if self.run("call", "", &format!("curl -fsS {}/{word}", self.stage.upstream.url)) {
            self.calls.push(word);
        }
    }

    fn spawn(&mut self, word: String) {
        let script = format!("echo {word} >/world/p/{word}");
        if self.run("spawn", "arc spawn --grant /p:write --", &script) {
            self.in_folder.push(word);
        }
    }

    fn send(&mut self, word: String) {
        if let Some(id) = self.order("send", &format!("{word};")) {
            self.messages.push((id.trim().parse().unwrap(), format!("{word};")));
        }
    }

    /// One try at moving to the other home, as the errors' hints say to go on.
    fn go_over(&mut self) {
        let (name, there) = (self.name.clone(), HOMES[1 - self.at]);
        self.is_moving = true;
        // An import that was killed may have finished.
        let shown = self.stage.arc(there, &format!("show {name} --json")).output().unwrap();
        let shown: Value = serde_json::from_slice(&shown.stdout).unwrap_or_default();
        if shown["state"].as_str().is_none_or(|state| state == "moved") {
            let to = if self.at == 0 { "--to card" } else { "--move" };
            let url = &self.stage.upstream.url;
            let import = format!("import {name}.arc --bind /p={name} --bind /api={url}");
            if self.order("export", &format!("{to} -o {name}.arc")).is_none()
                || self.attempt("import", self.stage.arc(there, &import)).is_none()
            {
                return;
            }
        }
        (self.at, self.is_moving) = (1 - self.at, false);
    }

    fn run(&self, what: &str, within: &str, script: &str) -> bool {
        let mut run = self.stage.arc(HOMES[self.at], &format!("run {} -- {within}", self.name));
        run.args(["sh", "-c", script]);
        self.attempt(what, run).is_some()
    }

    fn order(&self, verb: &str, rest: &str) -> Option<String> {
        self.attempt(verb, self.stage.arc(HOMES[self.at], &format!("{verb} {} {rest}", self.name)))
    }

    /// Its output, if it succeeds. It may fail, but neither panic nor hang.
    fn attempt(&self, what: &str, mut command: Command) -> Option<String> {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (tell, ended) = mpsc::channel();
        thread::spawn(move || tell.send(child.wait_with_output().unwrap()));
        let Ok(Output { status, stdout, stderr }) = ended.recv_timeout(PATIENCE) else {
            self.stage.expect(false, || format!("{command:?} hung"));
            return None;
        };
        let said = String::from_utf8_lossy(&stderr);
        self.stage.expect(!said.contains("panicked"), || format!("{command:?}: {said}"));
        self.stage.count(match status.code() {
            Some(0) => format!("{what}: done"),
            Some(code) => format!("failed with {code}: {}", gist(&said)),
            None => "failed: killed".into(),
        });
        status.success().then(|| String::from_utf8_lossy(&stdout).into())
    }
}

/// An error without the words that name a computer or a file.
fn gist(said: &str) -> String {
    let line = said.lines().rfind(|line| !line.trim_start().starts_with("hint:"));
    let is_name = |word: &str| word.contains(|c: char| c == '/' || c.is_ascii_digit());
    let words = line.unwrap_or_default().split(' ').map(|it| if is_name(it) { "…" } else { it });
    words.collect::<Vec<_>>().join(" ")
}

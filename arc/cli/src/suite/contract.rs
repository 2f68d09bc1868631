//! `contract`: finds out, by trying, what survives each change in a computer's life.

use std::fs;
use std::time::Duration;

use arc_aos::{Error, Result, ambient};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::{Value, json};

use super::lab::Lab;
use super::upstream::{Upstream, reply};
use super::{Miss, Tried};
use crate::args::backends::Contract;
use crate::output;

const TRANSITIONS: [&str; 6] = ["sleep", "pause", "stop", "crash", "fork", "delete"];
/// Keeps a word in memory alone, and says it when asked.
const REMEMBER: &str =
    "touch ~/up; until [ -e ~/ask ]; do sleep 0.05; done; echo $WORD >~/word; mv ~/word ~/answer";
const LISTEN: &str = "curl -sN https://api.test/stream >~/stream; touch ~/dropped";
const CHARGE: &str = "curl -s -o /dev/null -d x -H 'Idempotency-Key: one' https://api.test/charge";

#[derive(Serialize)]
struct Finding {
    transition: &'static str,
    /// If not, nothing else is known.
    supported: bool,
    same_identity: Option<bool>,
    process_memory: Option<&'static str>,
    local_filesystem: Option<&'static str>,
    checkpoint: Option<&'static str>,
    external_volume: Option<&'static str>,
    connections: Option<&'static str>,
    external_effects: Option<&'static str>,
}

/// A computer with something for each probe to find.
struct Subject {
    lab: Lab,
    upstream: Upstream,
    did: Value,
    /// The runs that remember, and that listen.
    runs: [String; 2],
}

pub(crate) fn contract(args: &Contract) -> Result<()> {
    let mut findings = Vec::new();
    for transition in TRANSITIONS {
        let found = Subject::new(Lab::new(&args.backend, &args.trial)?)
            .and_then(|it| it.undergo(transition));
        findings.push(found.map_err(|(Miss::Failed(why) | Miss::NotTested(why))| {
            Error::failed(format!("the probes of `{transition}` cannot run: {why}"))
                .fix("use an image that has sh and curl")
        })?);
    }
    let head = [
        ("provider", format!("arc/{}", args.backend)),
        ("verified_at", output::time(ambient::now())),
        ("sdk_version", env!("CARGO_PKG_VERSION").into()),
    ];
    if args.trial.json {
        let mut whole: Value = head.into_iter().collect();
        whole["transitions"] = json!(findings);
        return output::json(&whole);
    }
    // Each JSON scalar is a YAML one too.
    head.iter()
        .try_for_each(|(key, value)| output::line(format_args!("{key}: {}", json!(value))))?;
    output::line("transitions:")?;
    findings.iter().try_for_each(|finding| {
        let flat =
            serde_json::to_string(finding).map_err(Error::failed)?.replace(['{', '}', '"'], "");
        flat.split(',').enumerate().try_for_each(|(index, field)| {
            output::line(format_args!(
                "  {} {}",
                if index == 0 { '-' } else { ' ' },
                field.replace(':', ": ")
            ))
        })
    })
}

impl Subject {
    fn new(lab: Lab) -> Tried<Self> {
        let upstream = Upstream::mount(&lab, "api", "--allow write", |request, out| {
            if request.is_post() {
                return reply(out, 200, "", b"ok");
            }
            write!(out, "HTTP/1.1 200 X\r\nconnection: close\r\n\r\n")?;
            loop {
                writeln!(out, "tick").and_then(|()| out.flush())?;
                std::thread::sleep(Duration::from_millis(100));
            }
        })?;
        lab.inside(&format!("echo volume >/world/p/file; echo checkpoint >~/file; {CHARGE}"))?;
        lab.host("arc snapshot c before")?;
        let start =
            |script| lab.host(&format!("arc run c --detach --env WORD=memory -- sh -c '{script}'"));
        let runs = [start(REMEMBER)?, start(LISTEN)?];
        lab.inside("echo disk >~/file; until [ -e ~/up ] && [ -s ~/stream ]; do sleep 0.05; done")?;
        // A file that is only in a guest's cache was never promised to last.
        lab.inside("sync ~/file ~/stream")?;
        let posts = upstream.arrived().iter().filter(|request| request.is_post()).count();
        super::ensure(posts == 1, "the first request did not arrive")?;
        Ok(Self { did: lab.json("arc show c --json")?["did"].clone(), lab, upstream, runs })
    }

    fn undergo(&self, transition: &'static str) -> Tried<Finding> {
        let lab = &self.lab;
        let unknown = Finding {
            transition,
            supported: false,
            same_identity: None,
            process_memory: None,
            local_filesystem: None,
            checkpoint: None,
            external_volume: None,
            connections: None,
            external_effects: None,
        };
        let hibernate = "arc hibernate c 2>../said || grep -q 'cannot keep memory' ../said";
        match transition {
            "sleep" => drop(lab.host(hibernate)?),
            "pause" => drop(lab.host("arc pause c")?),
            "stop" => drop(lab.host("arc stop c")?),
            "crash" => {
                let keeper = lab.json("arc show c --json")?["keeper_pid"].as_i64();
                let keeper = keeper.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
                kill_process(
                    keeper.ok_or(Miss::Failed("there is no keeper".into()))?,
                    Signal::KILL,
                )?;
                lab.until_keeper_has_gone()?;
            }
            "fork" => drop(lab.host(&format!("{hibernate}; arc fork c fork --with-grants"))?),
            _ => drop(lab.host("arc rm c --yes")?),
        }
        if transition == "sleep" && lab.json("arc show c --json")?["state"] != "hibernated" {
            return Ok(unknown);
        }
        self.probe(if transition == "fork" { "fork" } else { "c" }, unknown)
    }

    /// Looks at the computer `name`, which may be gone.
    fn probe(&self, name: &str, blank: Finding) -> Tried<Finding> {
        let lab = &self.lab;
        let all = lab.json("arc ls --json")?;
        let shown = all.as_array().into_iter().flatten().find(|shown| shown["name"] == name);
        let there = |command: String| shown.map_or(Ok(String::new()), |_| lab.host(&command));
        let inside = |script: &str| there(format!("arc run {name} -- sh -ec \"{script}\""));
        let kept = |holds| Some(if holds { "preserved" } else { "lost" });

        there(format!("arc start {name}"))?;
        let live = there(format!("arc ps {name} --all"))?;
        let [remembers, listens] = self.runs.each_ref().map(|run| live.contains(run));
        let wait = |test: &str| format!("until {test}; do sleep 0.05; done");
        let word = remembers
            .then(|| inside(&format!("touch ~/ask; {}; cat ~/answer", wait("[ -e ~/answer ]"))));
        // Some of the stream may have been waiting in a buffer.
        let grown = wait(r"[ -e ~/dropped ] || [ \$(wc -l <~/stream) -gt \$((n + 10)) ]");
        let stream = listens.then(|| inside(&format!(r"n=\$(wc -l <~/stream); {grown}; ls ~")));
        let is_connected = stream.transpose()?.is_some_and(|names| !names.contains("dropped"));
        let disk = inside("cat ~/file || true")?;
        let volume =
            match (inside("cat /world/p/file || true")?.as_str(), fs::exists(lab.path("file"))?) {
                ("volume", _) => "preserved",
                (_, true) => "detached",
                (_, false) => "lost",
            };
        inside(CHARGE)?;
        let is_repeated = self.upstream.arrived().iter().any(|request| request.is_post());
        let restored = there(format!(
            "! arc restore {name} before || arc run {name} -- cat /home/agent/file"
        ))?;
        Ok(Finding {
            supported: true,
            same_identity: Some(shown.is_some_and(|shown| shown["did"] == self.did)),
            process_memory: kept(word.transpose()?.is_some_and(|word| word == "memory")),
            local_filesystem: kept(disk == "disk"),
            checkpoint: kept(restored == "checkpoint"),
            external_volume: Some(volume),
            connections: Some(if is_connected { "preserved" } else { "dropped" }),
            external_effects: Some(match (shown, is_repeated) {
                (None, _) => "forgotten",
                (_, true) => "repeatable",
                (_, false) => "deduplicated",
            }),
            ..blank
        })
    }
}

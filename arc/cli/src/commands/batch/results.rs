//! A result for each task, written as soon as it is known.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use arc_aos::{Context, Error, Result};
use arc_spec::{Cost, Digest};
use serde::Serialize;

use super::runner::Ran;
use crate::output;

#[derive(Serialize)]
pub(super) struct TaskResult {
    version: u32,
    /// Its number, from 1.
    pub task: usize,
    pub session: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub score: Option<f64>,
    /// The hash of the disk that it started from.
    start: Digest,
    /// The hash of the disk that was graded.
    pub disk: Option<Digest>,
    pub agent: Option<Part>,
    pub grader: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Passed,
    AgentFailed,
    EnvironmentFailed,
    GraderFailed,
}

/// The agent's run, or the grader's.
#[derive(Serialize)]
pub(super) struct Part {
    run: String,
    status: u8,
    seconds: f64,
    cost: Cost,
    stdout: String,
    stderr: String,
}

pub(super) struct Results {
    file: Option<File>,
    as_json: bool,
    counts: BTreeMap<Outcome, usize>,
}

impl Results {
    pub(super) fn new(folder: Option<&Path>, as_json: bool) -> Result<Self> {
        let open = |folder: &Path| {
            if fs::read_dir(folder).is_ok_and(|mut names| names.next().is_some()) {
                let cause = format!("{} is not empty", folder.display());
                return Err(Error::input(cause).fix("name a new folder"));
            }
            fs::create_dir_all(folder)
                .and_then(|()| File::create_new(folder.join("results.jsonl")))
                .cannot("write in", folder.display())
        };
        Ok(Self { file: folder.map(open).transpose()?, as_json, counts: BTreeMap::new() })
    }

    pub(super) fn add(&mut self, result: &TaskResult) -> Result<()> {
        *self.counts.entry(result.outcome).or_default() += 1;
        if let Some(file) = &mut self.file {
            let line = serde_json::to_string(result).map_err(Error::failed)? + "\n";
            file.write_all(line.as_bytes())
                .and_then(|()| file.sync_data())
                .cannot("write", "results.jsonl")?;
        }
        let score = result.score.map(|score| format!("score {score}"));
        let remarks = score.into_iter().chain(result.reason.clone()).collect::<Vec<_>>().join("; ");
        let line = format!("{:>5}  {:18}  {remarks}", result.task, result.outcome.words());
        output::either(self.as_json, result, line.trim_end())
    }

    /// Says how the batch went, and returns whether each of its tasks was judged.
    pub(super) fn sum_up(&self, tasks: usize) -> bool {
        let unrun = tasks - self.counts.values().sum::<usize>();
        let counted = self.counts.iter().map(|(outcome, n)| format!("{n} {}", outcome.words()));
        let parts: Vec<_> =
            counted.chain((unrun > 0).then(|| format!("{unrun} not run"))).collect();
        output::say(format_args!("{}: {}", output::count(tasks, "task"), parts.join(", ")));
        unrun == 0 && self.counts.keys().all(|outcome| *outcome <= Outcome::AgentFailed)
    }
}

impl TaskResult {
    pub(super) fn new(task: usize, session: String, start: Digest) -> Self {
        Self {
            version: 1,
            task,
            session,
            outcome: Outcome::EnvironmentFailed,
            reason: None,
            score: None,
            start,
            disk: None,
            agent: None,
            grader: None,
        }
    }
}

impl Part {
    pub(super) fn new(ran: &Ran, cost: Cost) -> Self {
        Self {
            run: ran.id.clone(),
            status: ran.ending.status,
            seconds: (ran.time.as_secs_f64() * 1e3).round() / 1e3,
            cost,
            stdout: ran.stdout.clone(),
            stderr: ran.stderr.clone(),
        }
    }
}

impl Outcome {
    fn words(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::AgentFailed => "agent failed",
            Self::EnvironmentFailed => "environment failed",
            Self::GraderFailed => "grader failed",
        }
    }
}

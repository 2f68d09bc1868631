//! One task: a new session, the agent, the grader on a copy of what it left, and whose fault it is.

use std::path::{Path, PathBuf};

use arc_aos::control::Cut;
use arc_aos::{Error, Result};
use arc_owner::{Computer, Snapshot};

use super::evidence::Evidence;
use super::results::{Outcome, Part, TaskResult};
use super::runner::{Ran, Runner};
use crate::keeper::launcher;
use crate::output;

/// What all the tasks of a batch share.
pub(super) struct Plan<'a> {
    /// The start of its sessions' names.
    pub id: String,
    pub start: Snapshot,
    pub agent: Runner<'a>,
    pub grader: Option<Runner<'a>>,
    pub folder: Option<&'a Path>,
    pub keep: bool,
}

/// An outcome, and its reason.
type Verdict = (Outcome, Option<String>);

impl Plan<'_> {
    pub(super) fn try_task(&self, task: usize, input: &str) -> TaskResult {
        let mut result = TaskResult::new(task, format!("{}-{task}", self.id), self.start.root);
        (result.outcome, result.reason) = self
            .attempt(&mut result, input)
            .unwrap_or_else(|error| (Outcome::EnvironmentFailed, Some(error.cause)));
        if !self.keep {
            clear(&self.agent.computer, &result.session);
        }
        result
    }

    /// An error is the environment's.
    fn attempt(&self, result: &mut TaskResult, input: &str) -> Result<Verdict> {
        let (computer, task) = (&self.agent.computer, result.task.to_string());
        computer.snapshots(launcher)?.seed(&result.session, &self.start)?;
        let stem = self.stem(&task, "agent");
        let ran =
            self.agent.run(&result.session, &[("ARC_TASK", &task)], input, stem.as_deref())?;
        let Evidence { cost, letdown } =
            Evidence::gather(computer.store(), &result.session, ran.log_offset)?;
        result.agent = Some(Part::new(&ran, cost));
        let failure = failure(&ran)?;
        let verdict = match &self.grader {
            Some(grader) => self.grade(grader, result, input)?,
            None if failure.is_some() => (Outcome::AgentFailed, None),
            None => (Outcome::Passed, None),
        };
        Ok(match (verdict, letdown) {
            ((Outcome::AgentFailed, _), Some(letdown)) => return Err(Error::failed(letdown)),
            ((Outcome::AgentFailed, reason), None) => (Outcome::AgentFailed, failure.or(reason)),
            (verdict, _) => verdict,
        })
    }

    fn grade(&self, grader: &Runner, result: &mut TaskResult, input: &str) -> Result<Verdict> {
        let (session, task) = (format!("{}-grader", result.session), result.task.to_string());
        let mut run = || {
            result.disk = Some(self.hand_over(&result.session, &grader.computer, &session)?.root);
            // Programs read settings and code from a home, and this one is the agent's work.
            let variables = [("ARC_TASK", task.as_str()), ("HOME", "/tmp")];
            grader.run(&session, &variables, input, self.stem(&task, "grader").as_deref())
        };
        let ran = run();
        clear(&grader.computer, &session);
        let ran = ran?;
        let evidence = Evidence::gather(grader.computer.store(), &session, ran.log_offset)?;
        result.grader = Some(Part::new(&ran, evidence.cost));
        let reason = failure(&ran)?.map(|failure| format!("the grader: {failure}"));
        if let Some(letdown) = evidence.letdown.filter(|_| reason.is_some()) {
            return Err(Error::failed(format!("the grader: {letdown}")));
        }
        let outcome = match (ran.ending.status, ran.ending.cut) {
            (0, None) => Outcome::Passed,
            (1, None) => Outcome::AgentFailed,
            _ => return Ok((Outcome::GraderFailed, reason)),
        };
        let last_line = ran.stdout.lines().next_back().unwrap_or_default();
        result.score = last_line.trim().parse().ok().filter(|score: &f64| score.is_finite());
        Ok((outcome, reason.map(|_| "the grader failed it".into())))
    }

    /// Gives the grader's session a copy of the agent's disk. Both logs get its hash.
    fn hand_over(&self, from: &str, grader: &Computer, to: &str) -> Result<Snapshot> {
        let mut snapshots = self.agent.computer.snapshots(launcher)?;
        let finished = snapshots.take(from, None)?;
        let copied = if grader.name() == self.agent.computer.name() {
            snapshots.seed(to, &finished)
        } else {
            snapshots.plant(&finished, grader, to)
        };
        copied.and(snapshots.remove(&finished)).map(|()| finished)
    }

    fn stem(&self, task: &str, part: &str) -> Option<PathBuf> {
        self.folder.map(|folder| folder.join(format!("{task}-{part}")))
    }
}

/// How a run failed by its own doing, if it did. Any other failure is an error.
fn failure(ran: &Ran) -> Result<Option<String>> {
    match (ran.ending.cut, ran.ending.cause.clone(), ran.ending.status) {
        (Some(Cut::Limit), cause, _) => Ok(cause.map(|error| error.cause)),
        (_, Some(error), _) => Err(error),
        (Some(Cut::Sandbox), None, _) => Err(Error::failed("its sandbox was stopped")),
        (None, None, 0) => Ok(None),
        (None, None, status) => Ok(Some(format!("it ended with status {status}"))),
    }
}

fn clear(computer: &Computer, session: &str) {
    if computer.has_session(session) {
        computer.remove_session(session, launcher).unwrap_or_else(|error| output::warn(&error));
    }
}

//! `batch`: many sessions from one snapshot, a few at a time.

mod evidence;
mod results;
mod runner;
mod trial;

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use arc_aos::{Context as _, Error, Result, ambient};
use arc_owner::Computer;

use self::results::Results;
use self::runner::{Halt, Runner};
use self::trial::Plan;
use crate::args::batch::{Batch, MAX_TASKS};
use crate::context::Context;
use crate::keeper::launcher;

const INTERRUPTED: u8 = 130;
const MAX_TASKS_FILE: usize = 64 << 20;

pub(crate) fn batch(context: &Context, args: Batch) -> Result<u8> {
    let computer = context.computer(args.name.as_deref())?;
    let count = args.count.unwrap_or_default() as usize;
    let tasks = args.tasks.as_deref().map_or_else(|| Ok(vec![String::new(); count]), read_tasks)?;
    let halt = Halt::default();
    let runner = |computer, command| Runner::new(context, computer, command, args.timeout, &halt);
    let agent = runner(computer.clone(), args.command.clone())?;
    let grader = grader(context, &computer, &args)?;
    let grader = grader.map(|(computer, command)| runner(computer, command)).transpose()?;
    let from = args.from.as_ref().map(|tag| computer.snapshots(launcher)?.find(tag)).transpose()?;
    let mut results = Results::new(args.output.as_deref(), args.json)?;
    let plan = Plan {
        id: format!("b{:.6}", ambient::new_id()?),
        start: from.map_or_else(|| computer.snapshots(launcher)?.take("main", None), Ok)?,
        agent,
        grader,
        folder: args.output.as_deref(),
        keep: args.keep,
    };
    let processors = || thread::available_parallelism().map_or(1, usize::from);
    let jobs = args.jobs.map_or_else(processors, |jobs| jobs as usize);

    let mut signals = super::world::interrupts()?;
    let (next, (sender, finished)) = (AtomicUsize::new(0), mpsc::channel());
    thread::scope(|scope| {
        let (listening, halt, plan) = (signals.handle(), &halt, &plan);
        let work = |sender: mpsc::Sender<_>| {
            while !halt.is_called() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(input) = tasks.get(index) else { break };
                let _ = sender.send(plan.try_task(index + 1, input));
            }
        };
        scope.spawn(move || signals.forever().for_each(|_| halt.call()));
        let hired = vec![sender; jobs.min(tasks.len())].into_iter().map(|sender| {
            let worker = thread::Builder::new().spawn_scoped(scope, move || work(sender));
            worker.map(drop).cannot("start", "the batch")
        });
        // Work whose result cannot be written is not worth paying for.
        let written = (hired.collect::<Result<()>>())
            .and_then(|()| finished.iter().try_for_each(|result| results.add(&result)))
            .inspect_err(|_| halt.call());
        listening.close();
        written
    })?;
    if args.from.is_none() && !args.keep {
        computer.snapshots(launcher)?.remove(&plan.start)?;
    }
    let is_whole = results.sum_up(tasks.len());
    Ok(if halt.is_called() { INTERRUPTED } else { u8::from(!is_whole) })
}

/// Where to judge, and with what, if at all.
fn grader(
    context: &Context,
    agent: &Computer,
    args: &Batch,
) -> Result<Option<(Computer, Vec<OsString>)>> {
    let command = args.grade.clone().map(|script| vec!["sh".into(), "-c".into(), script]);
    Ok(match &args.grader {
        Some(name) => Some((context.home.computer(name)?, command.unwrap_or_default())),
        None => command.map(|command| (agent.clone(), command)),
    })
}

fn read_tasks(path: &Path) -> Result<Vec<String>> {
    let text = arc_owner::read_long_text(path, MAX_TASKS_FILE)?;
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let lines = lines.take(MAX_TASKS as usize + 1);
    let tasks: Vec<String> = lines.map(|line| format!("{line}\n")).collect();
    if !(1..=MAX_TASKS as usize).contains(&tasks.len()) {
        let count = if tasks.is_empty() { "0" } else { "too many" };
        return Err(Error::input(format!("{} has {count} tasks", path.display()))
            .fix(format!("give it from 1 to {MAX_TASKS}, one a line")));
    }
    Ok(tasks)
}

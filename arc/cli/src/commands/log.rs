//! `log`: the stored entries, or a timeline of them.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use arc_aos::Result;
use arc_aos::log::Lines;
use arc_owner::reports::{Filter, detail, parse};
use arc_owner::words;
use arc_spec::{Entry, Outcome, State, printable};

use crate::args::history::Log;
use crate::context::Context;
use crate::{keeper, output};

/// How often `--follow` looks for more.
const POLL: Duration = Duration::from_millis(100);
const SERVER_POLL: Duration = Duration::from_millis(500);

pub(crate) fn log(context: &Context, args: Log) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let Log { since, path, action, outcome, session, run, follow, json, .. } = args;
    let path = path.as_deref().map(words::world_path).transpose()?;
    let filter = Filter { since, path, action, outcome, session, run };
    if filter.path.as_ref().is_some_and(|path| path.as_str().starts_with("/world/")) {
        output::say("the log's paths leave out /world");
    }
    // A damaged log is still shown, as far as it can be read.
    let history = computer.history(keeper::launcher);
    let state = history.as_ref().ok().map(|history| history.state());
    let mut lines = Lines::open(computer.store(), 0)?;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    loop {
        while let Some(line) = lines.next_line()? {
            if json {
                if filter.admits(line)? {
                    output::written(out.write_all(line).and_then(|()| out.write_all(b"\n")))?;
                }
            } else if let Some(entry) = Some(parse(line)?)
                .filter(|entry| filter.passes(entry) && is_news(&filter, entry, state))
            {
                output::written(write_row(&mut out, &entry, colour))?;
            }
        }
        output::written(out.flush())?;
        if !follow || !computer.store().folder().exists() {
            return history.map(drop);
        }
        std::thread::sleep(if context.home.link().is_some() { SERVER_POLL } else { POLL });
        computer.refresh()?;
    }
}

/// In a timeline, a change that has a result needs no line for its start.
fn is_news(filter: &Filter, entry: &Entry, state: Option<&State>) -> bool {
    let is_unsettled = || state.is_none_or(|state| state.pending(entry.seq).is_some());
    entry.outcome != Outcome::Pending
        || filter.outcome.contains(&Outcome::Pending)
        || is_unsettled()
}

fn write_row(out: &mut impl Write, entry: &Entry, colour: bool) -> io::Result<()> {
    let Entry { seq, action, outcome, .. } = entry;
    let style = match outcome {
        Outcome::Denied if colour => output::WARNING,
        Outcome::Failed if colour => output::BAD,
        _ => output::PLAIN,
    };
    let (time, detail) = (output::time(entry.time), detail(entry));
    writeln!(
        out,
        "{seq:>5}  {time}  {action:<15}  {style}{outcome:<7}{style:#}  {}",
        printable(&detail)
    )
}

//! `backend check`: the one suite that every backend passes. It drives this very program, in a
//! home of its own.

mod contract;
mod gateway;
mod job;
mod lab;
mod lifecycle;
mod limits;
mod paths;
mod processes;
mod terminal;
mod upstream;
mod world;

use std::fmt::Display;
use std::time::Instant;

use arc_aos::{Error, Result};
use serde_json::{Value, json};

pub(crate) use self::contract::contract;
use self::lab::Lab;
use crate::args::backends::Check;
use crate::output::{self, BAD, GOOD, WARNING};

/// One thing that a backend must do.
struct Row {
    /// `GROUP/WHAT`.
    name: &'static str,
    /// The programs that it runs in the sandbox, beyond those of a small Unix.
    needs: &'static [&'static str],
    test: fn(&Lab) -> Tried,
}

/// Why a row did not pass.
enum Miss {
    Failed(String),
    NotTested(String),
}

type Tried<T = ()> = std::result::Result<T, Miss>;

/// Those that leave the sandbox up come first, so that they share one boot.
const GROUPS: [&[Row]; 7] = [
    processes::ROWS,
    terminal::ROWS,
    world::ROWS,
    paths::ROWS,
    gateway::ROWS,
    lifecycle::ROWS,
    limits::ROWS,
];

pub(crate) fn check(args: &Check) -> Result<()> {
    let rows = chosen(&args.only, &args.skip)?;
    if args.list {
        let names: Vec<_> = rows.iter().map(|row| row.name).collect();
        return if args.trial.json {
            output::json(&names)
        } else {
            names.iter().try_for_each(output::line)
        };
    }
    let mut lab = Lab::new(&args.name, &args.trial)?;
    lab.quiet = args.quiet;
    let (mut results, mut failed, mut untested) = (Vec::new(), 0, 0);
    for row in &rows {
        let began = Instant::now();
        let tried = lab.enter(row).and_then(|()| (row.test)(&lab));
        if lab.is_interrupted() {
            return Err(Error::failed("the check was interrupted"));
        }
        let (style, result, detail) = match tried {
            Ok(()) => (GOOD, "passed", None),
            Err(Miss::Failed(why)) => {
                failed += 1;
                (BAD, "failed", Some(why))
            }
            Err(Miss::NotTested(why)) => {
                untested += 1;
                (WARNING, "not tested", Some(why))
            }
        };
        if !args.trial.json {
            let why = detail.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            output::styled(style, format_args!("{result:<10}  {}{why}", row.name))?;
        }
        let seconds = (began.elapsed().as_secs_f64() * 100.0).round() / 100.0;
        results
            .push(json!({"row": row.name, "result": result, "detail": detail, "seconds": seconds}));
    }
    let passed = rows.len() - failed - untested;
    output::either(
        args.trial.json,
        &json!({
            "backend": args.name, "ok": failed == 0, "passed": passed, "failed": failed,
            "not_tested": untested, "rows": Value::from(results),
        }),
        format_args!("{passed} passed, {failed} failed, {untested} not tested"),
    )?;
    if failed == 0 {
        return Ok(());
    }
    Err(Error::failed(format!("{} failed on {}", output::count(failed, "row"), args.name))
        .fix(format!("run one again with `arc backend check {} --only ROW`", args.name)))
}

fn chosen(only: &[String], skip: &[String]) -> Result<Vec<&'static Row>> {
    let all = || GROUPS.into_iter().flatten();
    let is =
        |row: &Row, word: &String| row.name == word || row.name.split('/').next() == Some(word);
    if let Some(word) = only.iter().chain(skip).find(|word| !all().any(|row| is(row, word))) {
        return Err(Error::input(format!("there is no row or group called {word:?}"))
            .fix("add --list to see them"));
    }
    let among = |row: &Row, words: &[String]| words.iter().any(|word| is(row, word));
    Ok(all().filter(|row| (only.is_empty() || among(row, only)) && !among(row, skip)).collect())
}

impl<E: std::error::Error> From<E> for Miss {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

fn ensure(holds: bool, otherwise: impl Display) -> Tried {
    if holds { Ok(()) } else { Err(Miss::Failed(output::abridge(&otherwise.to_string(), 2000))) }
}

fn same(found: &str, wanted: &str) -> Tried {
    ensure(found == wanted, format_args!("wanted {wanted:?}, got {found:?}"))
}

//! `witness`: being one, and choosing those of a computer.

use std::ffi::OsString;
use std::net::TcpListener;

use arc_aos::witnesses::{self, Round, Witness};
use arc_aos::{Context as _, Error, Result};
use arc_owner::Computer;
use arc_witness::Ledger;
use serde_json::json;

use crate::args::{self, witness, witness::Command};
use crate::context::Context;
use crate::keeper::launcher;
use crate::output;

pub(crate) fn witness(context: &Context, mut args: witness::Witness) -> Result<()> {
    match args.command.take() {
        None => serve(context, args),
        Some(Command::Key(args)) => {
            context.home.host_key()?;
            let key = arc_witness::key(context.home.path())?;
            output::either(args.json, &json!({"key": key}), &key)
        }
        Some(Command::Add { words, json }) => add(context, words, json.json),
        Some(Command::Ls(args)) => {
            list(context, &context.computer(args.name.as_deref())?, args.json)
        }
        Some(Command::Rm { words }) => {
            let (computer, [url]) = args::named(context, words, "witness rm [NAME] URL")?;
            let mut all = witnesses::list(computer.store())?;
            if all.extract_if(.., |witness| *witness.url == url).count() == 0 {
                let cause = format!("{} has no witness at {}", computer.name(), url.display());
                return Err(Error::input(cause).fix(format!("arc witness ls {}", computer.name())));
            }
            witnesses::save(computer.store(), all)
        }
    }
}

/// The history of `computer`, cosigned by those of its witnesses that will. The rest get a warning.
pub(super) fn cosigned(context: &Context, computer: &Computer) -> Result<Round> {
    let round = round(context, computer)?;
    round.failures.iter().for_each(|(_, error)| output::warn(error));
    Ok(round)
}

fn round(context: &Context, computer: &Computer) -> Result<Round> {
    let uplink = crate::context::uplink(&context.host.cwd);
    witnesses::round(computer.history(launcher)?, &uplink)
}

fn serve(context: &Context, mut args: witness::Witness) -> Result<()> {
    args.owner.extend(context.home.owner_did()?);
    if args.owner.is_empty() && args.log.is_empty() {
        return Err(Error::input("this home has no owner, so there is nobody to be a witness for")
            .fix("add --owner with the DID that `arc id` prints for them"));
    }
    context.home.host_key()?;
    let ledger = Ledger::open(context.home.path(), args.owner, args.log)?;
    let listener = TcpListener::bind(args.listen).cannot("listen on", args.listen)?;
    let url = format!("http://{}", listener.local_addr().cannot("listen on", args.listen)?);
    let key = ledger.key();
    output::say(format_args!(
        "listening; on a computer's host, run `arc witness add NAME {url} {key}`"
    ));
    output::done(args.json, &json!({"url": url, "key": key}))?;
    arc_witness::serve(ledger, listener, output::warn)
}

/// A witness that does not cosign now is not added, so a wrong key or URL shows at once.
fn add(context: &Context, words: Vec<OsString>, as_json: bool) -> Result<()> {
    let (computer, [url, key]) = args::named(context, words, "witness add [NAME] URL KEY")?;
    let key = key.to_string_lossy().trim().parse().map_err(|reason| {
        Error::input(format!("the witness's key is wrong: {reason}"))
            .fix("use what `arc witness key` prints there")
    })?;
    let new = Witness { url: url.to_string_lossy().into(), key, local: true };
    let (history, uplink) =
        (computer.history(launcher)?, crate::context::uplink(&context.host.cwd));
    witnesses::add(history, new.clone(), &uplink)?;
    output::done(as_json, &json!({"url": new.url, "key": new.key}))
}

fn list(context: &Context, computer: &Computer, as_json: bool) -> Result<()> {
    let Round { history, head, failures } = round(context, computer)?;
    let (size, all) = (history.state().size(), witnesses::list(computer.store())?);
    let answer = |witness: &Witness| {
        let failure = failures.iter().find(|(failed, _)| failed == witness);
        (
            head.witnesses().contains(&witness.key).then_some(size),
            failure.map(|(_, error)| &error.cause),
        )
    };
    if as_json {
        let describe = |witness: &Witness| {
            let (cosigned, error) = answer(witness);
            json!({"url": witness.url, "key": witness.key, "cosigned": cosigned, "error": error})
        };
        output::json(&all.iter().map(describe).collect::<Vec<_>>())?;
    } else {
        let row = |witness: &Witness| {
            let cosigned = answer(witness).0.map_or("no".into(), |size| format!("{size} entries"));
            [witness.url.clone(), cosigned, witness.key.to_string()]
        };
        output::table(["URL", "COSIGNED", "KEY"], all.iter().map(row))?;
    }
    let mut errors = failures.into_iter().map(|(_, error)| error);
    let first = errors.next();
    errors.for_each(|error| output::warn(&error));
    first.map_or(Ok(()), Err)
}

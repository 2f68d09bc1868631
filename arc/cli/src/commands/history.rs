//! `checkpoint` and `prove`.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use arc_aos::witnesses::Round;
use arc_aos::{Context as _, Result};
use arc_owner::reports::{self, why};
use arc_spec::proof;
use serde_json::json;

use super::witness;
use crate::args::Named;
use crate::args::history::Prove;
use crate::context::Context;
use crate::output;

pub(crate) fn checkpoint(context: &Context, args: Named) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let round = witness::cosigned(context, &computer)?;
    if !args.json {
        return output::data(round.head.checkpoint().as_bytes());
    }
    output::json(&reports::checkpoint(&round)?)
}

pub(crate) fn prove(context: &Context, args: Prove) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let Round { history, head, .. } = witness::cosigned(context, &computer)?;
    let mut chosen: BTreeSet<u64> = args.seq.into_iter().collect();
    for seq in args.why {
        chosen.extend(why::basis(&history, seq)?);
    }
    args.disclose.then(|| computer.fetch_kept()).transpose()?;
    let payloads = if args.disclose { history.kept(&chosen)? } else { Vec::new() };
    if args.disclose && payloads.is_empty() {
        output::say("no payload was kept for these entries; mount with --keep");
    }
    if args.output == Path::new("-") {
        let mut out = BufWriter::new(io::stdout().lock());
        history.prove(&chosen, head, &payloads, |bytes| output::written(out.write_all(bytes)))?;
        return output::written(out.flush());
    }
    let file = args.output.display();
    output::replace_file(&args.output, |out| {
        let mut out = BufWriter::new(out);
        history
            .prove(&chosen, head, &payloads, |bytes| out.write_all(bytes).cannot("write", &file))?;
        out.flush().cannot("write", &file)
    })?;
    let (scope, entries) = match chosen.len() {
        0 => (proof::HISTORY, history.state().size()),
        chosen => (proof::INCLUSION, chosen as u64),
    };
    if !args.json {
        let owner = &history.state().identity().owner;
        output::say(format_args!(
            "wrote {entries} entries; anyone can check them with `arc verify {file} --owner {owner}`"
        ));
    }
    let report = json!({"file": file.to_string(), "scope": scope, "entries": entries, "payloads": payloads.len()});
    output::done(args.json, &report)
}

//! `checkpoint`, `prove` and `verify`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use arc_aos::{Context as _, Error, ErrorKind, Result};
use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::proof::{self, Expect};
use serde_json::json;

use crate::args::Named;
use crate::args::history::{Prove, Verify};
use crate::context::Context;
use crate::{keeper, output};

pub(crate) fn checkpoint(context: &Context, args: Named) -> Result<()> {
    let history = context.computer(args.name.as_deref())?.history(keeper::launcher)?;
    let (signed, state) = (history.checkpoint()?, history.state());
    if !args.json {
        return output::data(signed.as_bytes());
    }
    let key = checkpoint::verifier_key(state).map_err(Error::failed)?;
    output::json(&json!({"checkpoint": signed, "size": state.size(), "verifier_key": key}))
}

pub(crate) fn prove(context: &Context, args: Prove) -> Result<()> {
    let history = context.computer(args.name.as_deref())?.history(keeper::launcher)?;
    let (signed, owner) = (history.checkpoint()?, history.state().identity().owner.clone());
    let (scope, entries) = match args.seq.iter().collect::<BTreeSet<_>>().len() {
        0 => (proof::HISTORY, history.state().size()),
        chosen => (proof::INCLUSION, chosen as u64),
    };
    if args.output == Path::new("-") {
        let mut out = BufWriter::new(io::stdout().lock());
        history.prove(&args.seq, signed, |bytes| output::written(out.write_all(bytes)))?;
        return output::written(out.flush());
    }
    output::replace_file(&args.output, |file| {
        let mut out = BufWriter::new(file);
        history.prove(&args.seq, signed, |bytes| {
            out.write_all(bytes).cannot("write", args.output.display())
        })?;
        out.flush().cannot("write", args.output.display())
    })?;
    let file = args.output.display();
    if !args.json {
        output::say(format_args!(
            "wrote {entries} entries; anyone can check them with `arc verify {file} --owner {owner}`"
        ));
    }
    output::done(args.json, &json!({"file": file.to_string(), "scope": scope, "entries": entries}))
}

pub(crate) fn verify(args: Verify) -> Result<()> {
    let checkpoints =
        args.checkpoint.iter().map(|path| read_checkpoint(path)).collect::<Result<_>>()?;
    let expect = Expect { owner: args.owner, checkpoints };
    let unreadable = |error: io::Error| Error::io("read", args.file.display(), error).of_input();
    let input: Box<dyn BufRead> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin().lock()),
        _ => Box::new(BufReader::with_capacity(
            64 << 10,
            File::open(&args.file).map_err(unreadable)?,
        )),
    };
    let verified = match proof::verify(input, &expect) {
        Ok(verified) => verified,
        Err(proof::Error::Io(error)) => return Err(unreadable(error)),
        Err(proof::Error::Fault(fault)) => {
            output::done(
                args.json,
                &json!({"valid": false, "line": fault.line, "seq": fault.seq, "reason": fault.reason.to_string()}),
            )?;
            return Err(Error::new(
                ErrorKind::Unverified,
                format!("the proof does not hold at {fault}"),
            ));
        }
    };
    if args.json {
        let mut fields = json!(verified);
        fields["valid"] = true.into();
        return output::json(&fields);
    }
    let shown = match verified.scope {
        proof::HISTORY => "all signed, and every action permitted",
        _ => "each in the signed history; this does not show that any was permitted",
    };
    output::styled(output::GOOD, format_args!("valid: {} entries, {shown}", verified.entries))?;
    output::line(format_args!("computer  {}", verified.did))?;
    output::line(format_args!("owner     {}", verified.owner))?;
    for epoch in &verified.epochs {
        let gap = if epoch.gap {
            ", after a gap: the owner took over, and what the host before did last may be missing"
        } else {
            ""
        };
        output::line(format_args!(
            "epoch {:<3} {}, from entry {}{gap}",
            epoch.epoch, epoch.host, epoch.from
        ))?;
    }
    if expect.owner.is_none() {
        output::say(
            "anyone can make an owner: compare this one with the DID that you expect, or pass --owner",
        );
    }
    Ok(())
}

fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    // A checkpoint that went through a mail program or an editor is still the same checkpoint.
    let text = arc_owner::read_text(path)?.replace("\r\n", "\n");
    Checkpoint::parse(&format!("{}\n", text.trim())).map_err(|reason| {
        Error::input(format!("{} is no checkpoint: {reason}", path.display()))
            .fix("use what `arc checkpoint` printed")
    })
}

//! `verify`. It needs no home, and no network unless it is given a witness's URL.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use arc_aos::{Context as _, Error, ErrorKind, Result, witnesses};
use arc_spec::Digest;
use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::proof::{self, Expect, Verified};
use arc_spec::work::{self, MAX_CREDENTIAL, Work};
use serde_json::{Value, json};

use crate::args::history::Verify;
use crate::output;

/// What a file that holds says.
struct Valid(Verified, Option<Work>);

pub(crate) fn verify(args: Verify) -> Result<()> {
    let Valid(verified, work) = check(&args).map_err(|(error, report)| {
        let mut report = report.unwrap_or_else(|| json!({"reason": error.cause}));
        report["valid"] = false.into();
        let _ = output::done(args.json && error.kind == ErrorKind::Unverified, &report);
        error
    })?;
    if args.json {
        let mut fields = json!(verified);
        fields["valid"] = true.into();
        work.into_iter().for_each(|work| fields["file"] = json!(work));
        return output::json(&fields);
    }
    show(&verified, work.as_ref())?;
    if args.owner.is_none() {
        output::say(
            "anyone can make an owner: compare this one with the DID that you expect, or pass --owner",
        );
    }
    if work.is_some() && args.signed.is_none() {
        output::say("to check a file against this credential, pass --file");
    }
    Ok(())
}

/// An error, and for a fault at a known place, its JSON.
type Failure = (Error, Option<Value>);

fn check(args: &Verify) -> Result<Valid, Failure> {
    let plain = |error| (error, None);
    if args.file == Path::new("-") && !args.witness_url.is_empty() {
        return Err(plain(Error::input("--witness-url reads the proof twice").fix("name a file")));
    }
    let checkpoints = args.checkpoint.iter().map(|path| read_checkpoint(path));
    let mut expect = Expect {
        owner: args.owner.clone(),
        checkpoints: checkpoints.collect::<Result<_>>().map_err(plain)?,
        witnesses: args.witness.clone(),
    };
    let mut valid = read(&args.file, &expect)?;
    for url in &args.witness_url {
        expect.checkpoints.push(latest(url, &valid.0, &expect).map_err(plain)?);
    }
    if !args.witness_url.is_empty() {
        valid = read(&args.file, &expect)?;
    }
    let Valid(Verified { owner_key, .. }, work) = &valid;
    if let Some(wanted) = args.owner_key.as_ref().filter(|wanted| *wanted != owner_key) {
        return Err(plain(unverified(format!(
            "the owner's key in it is {owner_key}, not {wanted}"
        ))));
    }
    args.signed.iter().try_for_each(|path| check_file(path, work.as_ref())).map_err(plain)?;
    Ok(valid)
}

fn read(path: &Path, expect: &Expect) -> Result<Valid, Failure> {
    let unreadable = |error: io::Error| (Error::io("read", path.display(), error).of_input(), None);
    let mut input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin().lock()),
        _ => Box::new(File::open(path).map_err(unreadable)?),
    };
    let mut start = Vec::new();
    input.by_ref().take(MAX_CREDENTIAL as u64).read_to_end(&mut start).map_err(unreadable)?;
    let whole = serde_json::from_slice(start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start));
    if let Some(credential) = whole.ok().filter(|whole: &Value| whole.get("@context").is_some()) {
        let checked = work::verify(&credential, expect).map_err(|reason| {
            (unverified(format!("the credential does not hold: {reason}")), None)
        });
        return checked.map(|(verified, work)| Valid(verified, Some(work)));
    }
    let input: &mut dyn BufRead =
        &mut BufReader::with_capacity(64 << 10, start.as_slice().chain(input));
    match proof::verify(input, expect) {
        Ok(verified) => Ok(Valid(verified, None)),
        Err(proof::Error::Io(error)) => Err(unreadable(error)),
        Err(proof::Error::Fault(fault)) => {
            let report = json!({"line": fault.line, "seq": fault.seq, "reason": fault.reason.to_string(), "conflict": fault.conflict});
            Err((unverified(format!("the proof does not hold at {fault}")), Some(report)))
        }
    }
}

/// The latest checkpoint that the witness at `url` has cosigned: in any epoch if it is arc's, and
/// else in the proof's last.
fn latest(url: &str, verified: &Verified, expect: &Expect) -> Result<Checkpoint> {
    let (uplink, did) = (crate::context::uplink(Path::new("")), &verified.did);
    let last = checkpoint::origin(did, verified.epochs.last().map_or(0, |epoch| epoch.epoch));
    let seen = match witnesses::latest(url, did.scid().unwrap_or_default(), &uplink)? {
        None => witnesses::latest(url, &last, &uplink)?,
        seen => seen,
    };
    let seen =
        seen.ok_or_else(|| unverified(format!("the witness at {url} has not seen this computer")))?;
    let is_cosigned = expect.witnesses.iter().any(|key| key.find(&seen, seen.text()).is_some());
    let cause = || unverified(format!("no witness that was named signed the answer of {url}"));
    is_cosigned.then_some(seen).ok_or_else(cause)
}

fn check_file(path: &Path, work: Option<&Work>) -> Result<()> {
    let work =
        work.ok_or_else(|| Error::input("--file goes with a credential, and not a proof"))?;
    let mut hasher = blake3::Hasher::new();
    let hashed = File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
    hashed.cannot("read", path.display()).map_err(Error::of_input)?;
    if Digest(hasher.finalize().into()) != work.content {
        return Err(unverified(format!("{} is not the file that was signed", path.display())));
    }
    Ok(())
}

fn show(verified: &Verified, work: Option<&Work>) -> Result<()> {
    let entries = verified.entries;
    let verdict = match (work, verified.scope) {
        (Some(work), _) => {
            format!(
                "the computer signed {} at {}, in entry {}",
                work.name,
                output::time(work.time),
                work.seq
            )
        }
        (_, proof::HISTORY) => format!("{entries} entries, all signed, and every action permitted"),
        _ => format!(
            "{entries} entries, each in the signed history; this does not show that any was permitted"
        ),
    };
    output::styled(output::GOOD, format_args!("valid: {verdict}"))?;
    work.iter().try_for_each(|work| output::line(format_args!("blake3    {}", work.content)))?;
    output::line(format_args!("computer  {}", verified.did))?;
    output::line(format_args!("owner     {}", verified.owner))?;
    output::line(format_args!("owner key {}", verified.owner_key))?;
    for epoch in &verified.epochs {
        let gap = if epoch.gap {
            ", after a gap: the owner took over, and what the host before did last may be missing"
        } else {
            ""
        };
        let (number, host, from) = (epoch.epoch, &epoch.host, epoch.from);
        output::line(format_args!("epoch {number:<3} {host}, from entry {from}{gap}"))?;
    }
    for witness in &verified.witnesses {
        output::line(format_args!("witness   {}, at {}", witness.key, output::time(witness.time)))?;
    }
    if verified.payloads > 0 {
        output::line(format_args!("payloads  {}", verified.payloads))?;
    }
    Ok(())
}

fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    // A checkpoint that went through a mail program or an editor is still the same checkpoint.
    let text = arc_owner::read_text(path)?;
    let text: String = text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
    Checkpoint::parse(&text).map_err(|reason| {
        Error::input(format!("{} is no checkpoint: {reason}", path.display()))
            .fix("use what `arc checkpoint` printed")
    })
}

fn unverified(cause: String) -> Error {
    Error::new(ErrorKind::Unverified, cause)
}

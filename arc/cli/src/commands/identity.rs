//! `id`: the owner's DID and keys.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use arc_aos::{Context as _, Error, Result};
use arc_owner::keys::{Guard, Unreached};
use arc_owner::moving::Import;
use serde_json::json;

use super::moving;
use crate::args::identity::{Command, Id, Lock, Publish};
use crate::context::Context;
use crate::keeper::launcher;
use crate::{output, prompt};

pub(crate) fn id(context: &Context, Id { command, json }: Id) -> Result<()> {
    let home = &context.home;
    match command {
        None => {}
        Some(Command::AgeKey) => return age_keys(context, json),
        Some(Command::Export { output }) => return export(context, &output, json),
        Some(Command::Publish(args)) => return publish(context, args, json),
        Some(Command::Import { file }) => {
            let file = if file == Path::new("-") { "/dev/stdin".into() } else { file };
            home.import_identity(&file, || prompt::passphrase(&prompt::FILE, false))?;
        }
        Some(Command::Lock(args)) => lock(context, args)?,
        Some(Command::Rotate(args)) => {
            let recovery = home.recovery_key(args.recovery_key.as_deref())?;
            home.rotate(&recovery, launcher)?.iter().for_each(output::warn);
            output::say(format_args!("your everyday key is now {}", home.owner()?.key));
        }
        Some(Command::Recover { key, from }) => recover(context, &key, &from)?,
    }
    let (owner, unreached) = (context.owner()?, home.unreached()?);
    unreached.iter().map(still_obeys).for_each(|notice| output::warn(&notice));
    let report = json!({"did": owner.did, "key": owner.key, "locked": owner.is_locked, "unreached": unreached});
    output::either(json, &report, &owner.did)
}

fn age_keys(context: &Context, as_json: bool) -> Result<()> {
    context.owner()?;
    let keys = context.home.age_keys()?;
    if as_json {
        return output::json(&json!({"age_key": keys.first(), "age_keys": keys}));
    }
    keys.iter().try_for_each(|key| output::line(key.as_str()))
}

fn export(context: &Context, path: &Path, as_json: bool) -> Result<()> {
    let is_piped = path == Path::new("-");
    if is_piped && io::stdout().is_terminal() {
        return Err(Error::input("an identity is not for a terminal").fix("name a file"));
    }
    let did = context.owner()?.did;
    let sealed = context.home.export_identity(prompt::passphrase(&prompt::FILE, true)?)?;
    if is_piped {
        return output::data(&sealed);
    }
    output::replace_file(path, |mut file| file.write_all(&sealed).cannot("write", path.display()))?;
    output::done(as_json, &json!({"did": did, "file": path.display().to_string()}))
}

fn lock(context: &Context, args: Lock) -> Result<()> {
    context.owner()?;
    // The old guard is asked for first.
    context.home.age_keys()?;
    context.home.guard_keys(match args.identity {
        Some(file) => Guard::Identity(context.host.cwd.join(file)),
        None if args.passphrase => Guard::Passphrase(prompt::passphrase(&prompt::KEY, true)?),
        None => Guard::Open,
    })?;
    if !args.off && context.home.recovery_key(None).is_ok() {
        let notice = Error::failed("the recovery key is still in this home, and is not locked");
        output::warn(&notice.fix("move owner/recovery.key off this machine"));
    }
    Ok(())
}

fn recover(context: &Context, key: &Path, bundles: &[PathBuf]) -> Result<()> {
    let home = &context.home;
    home.recover(&home.recovery_key(Some(key))?)?.iter().for_each(output::warn);
    if bundles.is_empty() {
        output::say(format_args!(
            "bring each computer back with `arc import FILE --take-over`, then delete {}, which opens your bundles and backups",
            home.recovered_file().display()
        ));
    } else {
        let how = Import { take_over: true, ..Import::default() };
        let installed =
            moving::every(bundles.iter().map(|file| moving::install(context, file, &how)));
        home.forget_recovery().and(installed)?;
    }
    let lost = Error::failed("what you revoked after a backup was made is not known here");
    output::warn(&lost.fix("check `arc grants` for each computer, and change its secrets"));
    Ok(())
}

fn publish(context: &Context, args: Publish, as_json: bool) -> Result<()> {
    context.owner()?;
    let computers = args.computer.iter().map(|name| context.home.computer(name));
    let (published, notices) = context.home.publish(
        (&args.domain, &args.output),
        args.recovery.recovery_key.as_deref(),
        &computers.collect::<Result<Vec<_>>>()?,
        launcher,
    )?;
    notices.iter().for_each(output::warn);
    for one in &published {
        output::say(format_args!("serve {} as {}", one.file.display(), one.url));
    }
    if as_json {
        return output::json(&json!({"published": published}));
    }
    published.iter().try_for_each(|one| output::line(&one.did))
}

fn still_obeys(Unreached { name, away, .. }: &Unreached) -> Error {
    let notice = Error::failed(format!("{name} still obeys an earlier key of yours"));
    notice.fix(if *away {
        "give it any order with `arc --host URL`, or have its host export it with --move, and import it here"
    } else {
        "give it any order, such as a grant"
    })
}

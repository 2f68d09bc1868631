//! `export`, `import`, `bind`, `renew` and `host card`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arc_aos::log::Custody;
use arc_aos::{Context as _, Error, Result, ambient};
use arc_owner::moving::{Backup, Backups, Card, Export, Import, Imported, Packing, Place};
use arc_owner::{Computer, Source, words};
use arc_spec::{Standing, WorldPath};
use serde_json::json;

use super::{backups, computers, grants, witness};
use crate::args::{self, moving, world};
use crate::context::Context;
use crate::keeper::launcher;
use crate::{output, progress, prompt};

pub(crate) fn export(context: &Context, args: moving::Export) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let to = args.to.as_deref().map(Card::read).transpose()?;
    let mut how = Export {
        moving: args.moving || to.is_some(),
        to,
        passphrase: None,
        with_owner: args.with_owner,
        with_mounts: args.with_mounts,
        with_image: args.with_image,
        lease: Vec::new(),
    };
    let (mut packing, moving) = (computer.packing(&how, launcher)?, how.moving);
    packing.left.extend(super::review::staged(computer.store()));
    let path = args.output.filter(|_| !args.dry_run);
    let is_piped = path.as_deref() == Some(Path::new("-"));
    if is_piped && io::stdout().is_terminal() {
        return Err(
            Error::input("a bundle is not for a terminal").fix("pipe it somewhere, or name a file")
        );
    }
    if let Some(path) = &path {
        how.passphrase =
            args.passphrase.then(|| prompt::passphrase(&prompt::FILE, true)).transpose()?;
        let write = |file: File| computer.export(&how, file, launcher, progress::bytes("packed"));
        let stdout =
            || io::stdout().as_fd().try_clone_to_owned().cannot("write to", "standard output");
        if is_piped { write(stdout()?.into()) } else { output::replace_file(path, write) }
            .map_err(|error| stranded(&computer, error, "export it again"))?;
        tell_witnesses(context, &computer);
    }
    say_what_went(&packing, moving);
    let report = json!({"name": computer.name(), "moved": moving && path.is_some(), "bytes": packing.bytes, "secrets": packing.secrets, "carried": packing.carried, "left": packing.left});
    output::done(args.json && !is_piped, &report)
}

pub(super) fn say_what_went(packing: &Packing, moving: bool) {
    output::say(format_args!(
        "{} of disk and history{}; staying here: {}",
        words::show_size(packing.bytes),
        packing.carried.iter().map(|path| format!(", and {path}")).collect::<String>(),
        packing.left.join("; ")
    ));
    if moving && !packing.secrets.is_empty() {
        output::say(format_args!(
            "this host has seen {}: change each, unless you trust it to forget",
            packing.secrets.join(", ")
        ));
    }
}

pub(crate) fn import(context: &Context, args: moving::Import) -> Result<()> {
    let binds = args.bind.iter().map(|pair| binding(context, pair)).collect::<Result<_>>()?;
    let how = Import {
        name: args.name.as_deref().map(words::name).transpose()?,
        binds,
        take_over: args.take_over,
        as_copy: args.as_copy,
        tenant: None,
    };
    let imported = if Place::is_named_by(&args.file) && context.home.link().is_some() {
        Err(Error::input("a server takes no backup").fix("import it here, and then use `arc move`"))
    } else if Place::is_named_by(&args.file) {
        let place = backups::find(context, &args.file)?;
        let backups = context.home.backups(&place)?;
        from_backup(&backups, backups.choose(args.backup.as_deref())?, &how)
    } else if args.backup.is_some() {
        let cause = format!("{} is not a folder or s3://BUCKET/PREFIX", args.file.display());
        Err(Error::input(cause).fix("leave --backup out for a bundle"))
    } else {
        from_bundle(context, &args.file, &how)
    };
    computers::announce(&welcome(context, imported?)?, args.json)
}

/// Imports a bundle, or the latest backup of each computer at a place.
pub(super) fn install(context: &Context, from: &Path, how: &Import) -> Result<()> {
    if !Place::is_named_by(from) {
        return welcome(context, from_bundle(context, from, how)?).map(drop);
    }
    let place = backups::find(context, from)?;
    let backups = context.home.backups(&place)?;
    // One that fails must not keep the others from coming back.
    let each = |backup| welcome(context, from_backup(&backups, backup, how)?);
    let is_back = |backup: &&Backup| context.home.holds(&backup.of.did) == Ok(true);
    every(
        backups
            .latest()?
            .into_iter()
            .filter(|backup| !is_back(backup))
            .map(|it| each(it).map(drop)),
    )
}

/// Goes on past failures, and ends with the last.
pub(super) fn every(results: impl Iterator<Item = Result<()>>) -> Result<()> {
    let mut failures: Vec<Error> = results.filter_map(Result::err).collect();
    let last = failures.pop();
    failures.iter().for_each(output::warn);
    last.map_or(Ok(()), Err)
}

pub(crate) fn bind(context: &Context, args: moving::Bind) -> Result<()> {
    let (computer, [path, source]) = args::named(context, args.words, "bind [NAME] /PATH SOURCE")?;
    computer.bind(&words::world_path(&path)?, &context.source(Path::new(&source))?, launcher)
}

pub(crate) fn renew(context: &Context, args: world::Revoke) -> Result<()> {
    let (computer, [id]) = args::named(context, args.words, "renew [NAME] GRANT")?;
    let grant = grants::order(&computer, |signer| signer.renew(&id.to_string_lossy()))?;
    output::either(args.json, &json!({"grant": grant}), grant)
}

pub(crate) fn card(context: &Context) -> Result<()> {
    output::json(&context.home.berth()?.card)
}

/// A move seals the log before it writes, so one that fails has still happened.
pub(super) fn stranded(computer: &Computer, error: Error, next: &str) -> Error {
    if computer.history(launcher).and_then(|history| history.custody()) != Ok(Custody::Moved) {
        return error;
    }
    let first = error.fix.as_ref().map(|fix| format!("{fix}. ")).unwrap_or_default();
    error.fix(format!("{first}{} is sealed and has lost nothing: {next}", computer.name()))
}

fn from_bundle(context: &Context, file: &Path, how: &Import) -> Result<Imported> {
    let input: Box<dyn Read + Send> = match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(file).cannot("read", file.display()).map_err(Error::of_input)?),
    };
    let ask = || prompt::passphrase(&prompt::FILE, false);
    context.home.import(input, how, ask, progress::bytes("unpacked"))
}

fn from_backup(backups: &Backups<'_>, backup: &Backup, how: &Import) -> Result<Imported> {
    let Backup { id, time, of, .. } = backup;
    output::say(format_args!(
        "taking the backup {id} of {}, made {}",
        of.name,
        output::time(*time)
    ));
    backups.import(backup, how, progress::bytes("unpacked"))
}

/// Tells the user what came, and what is left to do.
fn welcome(
    context: &Context,
    Imported { computer, carried, notices }: Imported,
) -> Result<Computer> {
    notices.iter().for_each(output::warn);
    tell_witnesses(context, &computer);
    for (path, place) in carried {
        output::say(format_args!("the files of {path} came along, and are at {place}"));
    }
    say_what_is_next(&computer).map(|()| computer)
}

/// The bundle is written or installed by now, so a failure must not say that it is not.
pub(super) fn tell_witnesses(context: &Context, computer: &Computer) {
    witness::cosigned(context, computer).err().iter().for_each(output::warn);
}

pub(super) fn say_what_is_next(computer: &Computer) -> Result<()> {
    let (history, name) = (computer.history(launcher)?, computer.name());
    let state = history.state();
    if history.custody()? == Custody::Copy {
        output::say(format_args!(
            "{name} is a copy, since this host has no lease: it can be read, forked, or imported again with --take-over"
        ));
        return Ok(());
    }
    let (place, arc) = match computer.home().link() {
        Some(link) => (format!("on {link}"), format!("arc --host {link}")),
        None => ("here".into(), "arc".into()),
    };
    output::say(format_args!(
        "{name} is {place}, in epoch {}",
        state.lease().map_or(0, |lease| lease.epoch)
    ));
    for mount in state
        .mounts()
        .iter()
        .filter(|mounted| mounted.bound.is_none())
        .map(|mounted| &mounted.mount)
    {
        let source = if mount.kind().is_placed() { "SOURCE" } else { mount.source.as_str() };
        let is_plain = !source.contains(['?', '&', '*', ' ']);
        let source =
            if is_plain { source.into() } else { format!("'{}'", source.replace('\'', r"'\''")) };
        let cause = format!(
            "{} is not bound on this host; it was {}{}",
            mount.path,
            mount.source,
            words::show_options(&mount.options)
        );
        output::warn(
            &Error::failed(cause).fix(format!("{arc} bind {name} {} {source}", mount.path)),
        );
    }
    for held in state
        .grants()
        .into_iter()
        .filter(|held| state.standing(held, state.clock(ambient::now())) == Standing::Suspended)
    {
        let cause = format!(
            "the grant on {} is suspended, since what it spent in the gap is not known",
            held.terms().path
        );
        output::warn(&Error::failed(cause).fix(format!("{arc} renew {name} {}", held.id())));
    }
    Ok(())
}

pub(super) fn binding(context: &Context, pair: &OsStr) -> Result<(WorldPath, Source)> {
    let mut parts = pair.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    let (path, source) = parts.next().zip(parts.next()).ok_or_else(|| {
        Error::input("a binding lacks its `=`").fix("write it like /repo=./project")
    })?;
    Ok((words::world_path(path)?, context.source(Path::new(source))?))
}

//! `backup` and `backups`.

use std::path::Path;

use arc_aos::{Error, Result};
use arc_owner::moving::{Backup, Export, Place};
use arc_owner::words;
use serde_json::json;

use crate::args::backups as args;
use crate::context::Context;
use crate::keeper::launcher;
use crate::{output, progress};

pub(crate) fn back_up(context: &Context, args: args::Backup) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let how = Export { with_mounts: args.with_mounts, ..Export::default() };
    let packing = computer.packing(&how, launcher)?;
    let place =
        Place::make(&args.to, &context.host.cwd, &context.home, || context.host.keyed_s3())?;
    let made = computer.back_up(&place, args.with_mounts, launcher, progress::bytes("read"))?;
    output::say(format_args!(
        "sent {} of the {} that this backup takes; not in it: {}",
        words::show_size(made.sent),
        words::show_size(made.stored),
        packing.left.join("; ")
    ));
    let prune =
        |keep: std::num::NonZero<usize>| computer.prune_backups(&place, keep.get(), launcher);
    let dropped = args.keep.map_or(Ok(0), prune).map_err(|error| Error {
        cause: format!("the backup {} is made, but older ones may remain: {error}", made.id),
        ..error
    })?;
    if dropped > 0 {
        output::say(format_args!("dropped {}", output::count(dropped, "older backup")));
    }
    let report = json!({
        "id": made.id, "name": computer.name(), "to": place.to_string(), "sent": made.sent,
        "stored": made.stored, "dropped": dropped, "carried": packing.carried, "left": packing.left,
    });
    output::either(args.json, &report, &made.id)
}

pub(crate) fn list(context: &Context, args: args::Backups) -> Result<()> {
    let place = find(context, &args.url)?;
    let backups = context.home.backups(&place)?;
    backups.unreadable.iter().take(10).for_each(output::warn);
    if backups.foreign > 0 {
        let count = output::count(backups.foreign, "backup");
        output::say(format_args!("not listed, being encrypted to other keys: {count}"));
    }
    if args.json {
        return output::json(&backups.all);
    }
    let row = |Backup { id, time, of, bytes, .. }: Backup| {
        let [epoch, entries] = [of.epoch, of.entries].map(|number| number.to_string());
        [id, of.name, output::time(time), epoch, entries, words::show_size(bytes)]
    };
    let heading = ["BACKUP", "COMPUTER", "MADE", "EPOCH", "ENTRIES", "SIZE"];
    output::table(heading, backups.all.into_iter().map(row))
}

pub(super) fn find(context: &Context, typed: &Path) -> Result<Place> {
    Place::find(typed, &context.host.cwd, || context.host.keyed_s3())
}

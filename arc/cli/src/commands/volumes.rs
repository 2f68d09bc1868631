//! `volume ls` and `volume rm`.

use arc_aos::{Result, Volume};
use arc_owner::words;
use serde_json::{Value, json};

use crate::args::volumes;
use crate::context::Context;
use crate::keeper::launcher;
use crate::output;

pub(crate) fn volume(context: &Context, command: volumes::Volume) -> Result<()> {
    match command {
        volumes::Volume::Ls(args) => list(context, args.json),
        volumes::Volume::Rm(args) => {
            let volume = Volume::of(&args.volume)?;
            let confirm = || output::confirm(args.yes, &format!("Delete {volume} and its files?"));
            context.home.remove_volume(&volume, launcher, confirm)?;
            output::done(args.json, &json!({"removed": volume.name()}))
        }
    }
}

fn list(Context { home, .. }: &Context, as_json: bool) -> Result<()> {
    let all = home.volumes(launcher)?;
    let all = all.iter().map(|(volume, users)| (volume.name(), home.volume_size(volume), users));
    if as_json {
        let all =
            all.map(|(name, bytes, users)| json!({"name": name, "bytes": bytes, "mounts": users}));
        return output::json(&all.collect::<Value>());
    }
    let rows = all.map(|(name, bytes, users)| {
        let users: Vec<_> = users.iter().map(|it| format!("{}:{}", it.computer, it.path)).collect();
        [name.into(), bytes.map_or("?".into(), words::show_size), users.join(" ")]
    });
    output::table(["VOLUME", "SIZE", "MOUNTED"], rows)
}

//! `image pull`, `image ls` and `image rm`.

use std::collections::BTreeSet;

use arc_aos::{Error, ErrorKind, Result};
use arc_owner::images::{self, Digest, Image};
use arc_owner::words;
use serde::Serialize;
use serde_json::json;

use crate::args::Json;
use crate::args::backends::{Pull, RemoveImages};
use crate::context::Context;
use crate::{output, progress};

/// An image, as `--json` gives it.
#[derive(Serialize)]
struct Shown {
    digest: Digest,
    names: BTreeSet<String>,
    layers: usize,
    size: u64,
    computers: Vec<String>,
}

pub(super) fn pull(context: &Context, args: Pull) -> Result<()> {
    let Context { home, host } = context;
    let reference = images::reference(&args.image, &host.cwd, host)?;
    let image = home.add_image(&reference, args.digest, host, &mut progress::image(&reference))?;
    let shown = Shown::of(context, image)?;
    output::either(args.json, &shown, shown.digest)
}

pub(super) fn list(context: &Context, args: Json) -> Result<()> {
    let all = all(context)?;
    if args.json {
        return output::json(&all);
    }
    let row = |Shown { digest, names, size, computers, .. }: Shown| {
        [
            format!("{:.12}", digest.hex()),
            Vec::from_iter(names).join(", "),
            words::show_size(size),
            computers.join(", "),
        ]
    };
    output::table(["DIGEST", "NAMES", "SIZE", "COMPUTERS"], all.into_iter().map(row))
}

pub(super) fn remove(context: &Context, args: RemoveImages) -> Result<()> {
    let all = all(context)?;
    let computers = context.home.names()?.into_iter().map(|name| context.home.computer(&name));
    let computers: Vec<_> = computers.flatten().collect();
    // What was installed over an image is of no use without it.
    let is_beneath =
        |image: &Shown| computers.iter().any(|computer| computer.has_layer(&image.digest));
    let unused =
        all.iter().filter(|image| args.unused && image.computers.is_empty() && !is_beneath(image));
    let mut doomed: BTreeSet<Digest> = unused.map(|image| image.digest).collect();
    for typed in &args.images {
        let name = images::reference(typed, &context.host.cwd, &context.host).ok();
        let digits = typed.strip_prefix("sha256:").unwrap_or(typed);
        let is_meant = |image: &&Shown| {
            name.as_ref().is_some_and(|name| image.names.contains(&name.to_string()))
                || (digits.len() >= 4 && image.digest.hex().starts_with(digits))
        };
        let [image] = all.iter().filter(is_meant).collect::<Vec<_>>()[..] else {
            return Err(Error::input(format!("{typed} does not name exactly one image"))
                .fix("see `arc image ls`"));
        };
        if !image.computers.is_empty() {
            let users = image.computers.join(", ");
            return Err(Error::new(ErrorKind::Busy, format!("{typed} is used by {users}"))
                .fix("stop each and give it another with `arc set NAME --image`, or remove it"));
        }
        doomed.insert(image.digest);
    }
    let doomed = Vec::from_iter(doomed);
    if context.home.path().exists() {
        context.home.remove_images(&doomed)?;
    }
    output::done(args.json, &json!({"removed": doomed}))
}

impl Shown {
    fn of(context: &Context, image: Image) -> Result<Self> {
        let Image { digest, names, layers, size, .. } = image;
        let mut computers = Vec::new();
        for name in context.home.names()? {
            let Ok(computer) = context.home.computer(&name) else { continue };
            // A sandbox that is up may be older than the settings.
            if computer.settings().image_digest == Some(digest)
                || (computer.has_layer(&digest)
                    && computer.status()?.is_some_and(|status| !status.sessions.is_empty()))
            {
                computers.push(name);
            }
        }
        Ok(Self { digest, names, layers: layers.len(), size, computers })
    }
}

fn all(context: &Context) -> Result<Vec<Shown>> {
    context.home.images()?.into_iter().map(|image| Shown::of(context, image)).collect()
}

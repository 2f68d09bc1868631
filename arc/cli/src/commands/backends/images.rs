//! `image pull`, `image ls` and `image rm`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use arc_aos::{Error, ErrorKind, Result};
use arc_owner::images::{self, Digest, Image, News, Progress};
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use crate::args::Json;
use crate::args::backends::{Pull, RemoveImages};
use crate::context::Context;
use crate::output;

/// Shows how far an image has come: one line, and on a terminal a count beneath it.
pub(crate) struct Reporter {
    name: String,
    last: Option<Instant>,
}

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
    let mut reporter = Reporter::new(&reference.to_string());
    let image = home.add_image(&reference, args.digest, host, &mut |news| reporter.tell(news))?;
    drop(reporter);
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
            ByteSize(size).display().si().to_string(),
            computers.join(", "),
        ]
    };
    output::table(["DIGEST", "NAMES", "SIZE", "COMPUTERS"], all.into_iter().map(row))
}

pub(super) fn remove(context: &Context, args: RemoveImages) -> Result<()> {
    let all = all(context)?;
    let unused = all.iter().filter(|image| args.unused && image.computers.is_empty());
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

impl Reporter {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), last: None }
    }

    pub(crate) fn tell(&mut self, news: News) {
        match news {
            News::Notice(notice) => output::warn(&notice),
            News::Progress(Progress::Waiting) => output::say("waiting for another image"),
            News::Progress(Progress::Layers { done, total }) => {
                let show = |bytes| ByteSize(bytes).display().si();
                match self.last {
                    None => output::say(format_args!("adding {}, {}", self.name, show(total))),
                    Some(last) if done < total && last.elapsed() < Duration::from_millis(100) => {
                        return;
                    }
                    Some(_) => overwrite(&format!("{} of {}", show(done), show(total))),
                }
                self.last = Some(Instant::now());
            }
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.last.inspect(|_| overwrite(""));
    }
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

/// Replaces the terminal's last line.
fn overwrite(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r{text:24}\r");
    }
}

//! The mounts that a run's flags ask for, and the secrets that they need.

use std::iter::repeat;
use std::path::{Path, PathBuf};

use arc_aos::secrets::Secret;
use arc_aos::{Error, Result};
use arc_owner::{Attachment, Computer, RunDefaults, Source, Wish};
use arc_spec::{Allow, Budget, Meter, Options, SourceKind, WorldPath};

use crate::args::runs::Run;
use crate::context::Context;

/// Each mount, with the name that it should have if that is not its source's.
type Named = Vec<(Option<WorldPath>, Attachment)>;

pub(super) fn gather(
    context: &Context,
    computer: Option<&Computer>,
    args: &Run,
    defaults: &RunDefaults,
) -> Result<Named> {
    let is_told = !(args.read.is_empty() && args.write.is_empty() && args.review.is_empty());
    let (read, write): (&[PathBuf], &[PathBuf]) =
        if is_told { (&args.read, &args.write) } else { (&defaults.read, &defaults.write) };
    let plain = |source: Source, write| {
        // Only a tool that runs in arc is sure to do no more than the other actions allow.
        let exec = source.kind().has_tools() && (write || !source.kind().is_remote());
        let wish = Wish { allow: Allow { write, exec }, ..Wish::default() };
        (None, Attachment { source, options: Options::default(), wish: Some(wish) })
    };
    let mut mounts = Named::new();
    for typed in if is_told { &args.review } else { &defaults.review } {
        let (name, mut mount) = plain(context.source(typed)?, true);
        mount.options.review = true;
        mounts.push((name, mount));
    }
    for (typed, write) in write.iter().zip(repeat(true)).chain(read.iter().zip(repeat(false))) {
        mounts.push(plain(context.source(typed)?, write));
    }
    for pair in defaults.secrets.iter().chain(&args.secret) {
        let (name, host) = pair.split_once('@').ok_or_else(|| {
            Error::input("a secret lacks its host").fix("write it like API_KEY@api.example.com")
        })?;
        let source = context.source(Path::new(&if host.contains("://") {
            host.into()
        } else {
            format!("https://{host}")
        }))?;
        let index = mounts
            .iter()
            .position(|(_, mount)| mount.source == source && mount.options.secret.is_none())
            .unwrap_or(mounts.len());
        mounts.extend((index == mounts.len()).then(|| plain(source, true)));
        mounts[index].1.options.secret = Some(Secret::name(name)?);
    }
    for (_, mount) in mounts.iter_mut().filter(|(_, mount)| mount.lacks_key()) {
        mount.options.secret = context.bucket_key().map(|(name, _)| name);
    }
    let mut no_model = Vec::new();
    for name in defaults.presets.iter().chain(&args.preset) {
        let preset = context.preset(name)?;
        no_model.extend(
            preset.mounts.values().filter(|_| preset.no_model).map(|mount| mount.source.clone()),
        );
        let preset = preset
            .with_secrets(|name| context.has_secret(computer, name) || from_caller(name).is_some());
        mounts.extend(preset.into_iter().map(|(path, mount)| (Some(path), mount)));
    }
    set_aside(&mut mounts, &args.scratch, &defaults.scratch)?;
    narrow(&mut mounts, &no_model, args, defaults)?;
    // The same grant twice would double its budget.
    let mut unique = Named::new();
    for mut mount in mounts {
        mount.1.equip(&[], &[], &context.home, &context.host)?.iter().for_each(crate::output::warn);
        mount.1.check()?;
        unique.extend((!unique.contains(&mount)).then_some(mount));
    }
    Ok(unique)
}

/// The secrets of `mounts` that no store has, from the caller's environment.
pub(super) fn secrets(
    context: &Context,
    computer: Option<&Computer>,
    mounts: &Named,
) -> Result<Vec<(String, Secret)>> {
    let names = mounts.iter().filter_map(|(_, mount)| mount.options.secret.as_ref());
    let borrow = |name: &String| {
        let missing = || {
            Error::input(format!("the secret {name} is not set")).fix(format!(
                "store it with `arc secret set --all {name}`, or put it in your environment"
            ))
        };
        let named = |error: Error| Error { cause: format!("{name}: {}", error.cause), ..error };
        let bucket_key = context.bucket_key().filter(|(own, _)| own == name).map(|(_, key)| key);
        let value = bucket_key.or_else(|| from_caller(name)).ok_or_else(missing)?;
        Ok((name.clone(), Secret::new(value.into(), None).map_err(named)?))
    };
    names.filter(|name| !context.has_secret(computer, name)).map(borrow).collect()
}

/// Gives the scratch patterns to each folder that the run writes.
fn set_aside(mounts: &mut Named, given: &[String], usual: &[String]) -> Result<()> {
    let is_written = |mount: &&mut Attachment| {
        mount.source.is_folder() && mount.wish.as_ref().is_some_and(|wish| wish.allow.write)
    };
    let mut folders = mounts.iter_mut().map(|(_, mount)| mount).filter(is_written).peekable();
    if !given.is_empty() && folders.peek().is_none() {
        return Err(Error::input("--scratch fits none of this run's own mounts")
            .fix("name a folder with --write or --review, or give --scratch to `arc mount`"));
    }
    folders.for_each(|mount| mount.options.scratch.extend([usual, given].concat()));
    Ok(())
}

/// Gives each mount those of the run's terms that mean something for it. A flag that would then
/// limit nothing is an error.
fn narrow(
    mounts: &mut Named,
    no_model: &[Source],
    args: &Run,
    defaults: &RunDefaults,
) -> Result<()> {
    let fits = |budget: &Budget, mount: &Attachment| match (budget.meter, mount.source.site()) {
        (Meter::Read | Meter::Write, _) | (Meter::Calls, Some(_)) => true,
        (Meter::Calls, None) => mount.source.kind().has_tools(),
        _ if no_model.contains(&mount.source) => false,
        (_, site) => {
            site.is_some_and(|site| !site.is_tunnel())
                && mount.wish.as_ref().is_some_and(|wish| wish.allow.write)
        }
    };
    let any = |test: &dyn Fn(&Attachment) -> bool| mounts.iter().any(|(_, mount)| test(mount));
    let dials = |mount: &Attachment| {
        matches!(mount.source.kind(), SourceKind::Site | SourceKind::S3 | SourceKind::McpHttp)
    };
    let is_idle = (!args.hide.is_empty() && !any(&|mount| mount.source.site().is_none()))
        || args.budget.iter().any(|budget| !any(&|mount| fits(budget, mount)));
    if is_idle || (args.upstream.is_given() && !any(&dials)) {
        return Err(Error::input("a --hide, --budget, --ca or --connect-to fits none of this run's own mounts, from --read, --write, --secret and --preset")
            .fix("to narrow a lasting mount, revoke its grant and give one with those terms"));
    }
    let hide = Wish::hide([&defaults.hide[..], &args.hide].concat())?;
    // A budget on the command line takes the place of the default one of its kind.
    let kept = defaults
        .budgets
        .iter()
        .filter(|default| args.budget.iter().all(|given| given.meter != default.meter));
    let budgets: Vec<Budget> = kept.chain(&args.budget).copied().collect();
    for (_, mount) in mounts {
        let own: Vec<Budget> =
            budgets.iter().filter(|budget| fits(budget, mount)).copied().collect();
        mount.options.keep |= args.keep;
        if let (None, Some(wish)) = (mount.source.site(), &mut mount.wish) {
            wish.hide = Wish::hide([wish.hide.patterns(), hide.patterns()].concat())?;
        }
        if dials(mount) {
            args.upstream.apply(&mut mount.options)?;
        }
        mount.wish.iter_mut().for_each(|wish| wish.budgets.extend(&own));
    }
    Ok(())
}

fn from_caller(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

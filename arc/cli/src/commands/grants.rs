//! `mount`, `unmount`, `grant`, `grants` and `revoke`.

use std::collections::BTreeSet;
use std::path::Path;

use arc_aos::log::Custody;
use arc_aos::secrets::Secret;
use arc_aos::{Error, ErrorKind, Result, ambient};
use arc_owner::{Attachment, Computer, Mounts, Signer, Wish, reports, words};
use arc_spec::{Held, Meter, Options, Time};
use serde_json::json;

use crate::args::{self, Named, world};
use crate::context::Context;
use crate::{keeper, output};

pub(crate) fn mount(context: &Context, mut args: world::Mount) -> Result<()> {
    let (words, usage) =
        (std::mem::take(&mut args.words), "mount [NAME] (/PATH SOURCE | --preset P)");
    let (computer, mounts) = match &args.preset {
        Some(name) => {
            let (computer, []) = args::named(context, words, usage)?;
            let mounts = context
                .preset(name)?
                .with_secrets(|name| context.has_secret(Some(&computer), name));
            (computer, mounts)
        }
        None => {
            let (computer, [path, source]) = args::named(context, words, usage)?;
            let mount = Attachment {
                source: context.source(Path::new(&source))?,
                options: Options::default(),
                wish: None,
            };
            (computer, Mounts::from([(words::world_path(&path)?, mount)]))
        }
    };
    let mut mounts = mounts
        .into_iter()
        .map(|(path, mut mount)| {
            let notice = mount.equip(&args.with, &args.tool, &context.home, &context.host)?;
            notice.iter().for_each(output::warn);
            Ok((path, args.apply(mount)?))
        })
        .collect::<Result<Mounts>>()?;
    if args.secret.is_some() && mounts.values().all(|mount| mount.options.secret.is_none()) {
        return Err(Error::input(
            "--secret takes the place of a preset's secret, and this one has none",
        ));
    }
    let keyless = mounts.values_mut().find(|mount| mount.lacks_key() && args.preset.is_none());
    let key = keyless.zip(context.bucket_key()).map(|(mount, (name, value))| {
        mount.options.secret = Some(name.clone());
        Secret::new(value.into(), None).map(|secret| (name, secret))
    });
    let key = key.transpose()?;
    let grants = order(&computer, |signer| {
        mounts.iter().map(|(path, mount)| signer.mount(path, mount)).collect::<Result<Vec<_>>>()
    })?;
    if let Some((name, secret)) = key {
        context.home.set_secret(Some(&computer), &name, secret)?;
        output::say(format_args!(
            "stored the key of $AWS_ACCESS_KEY_ID as {}'s secret {name}; --secret names another",
            computer.name()
        ));
    }
    warn_of_secrets(context, &computer, &mounts);
    let grants: Vec<_> = grants.into_iter().flatten().collect();
    if args.json {
        output::json(&json!({"grant": grants.first(), "grants": grants}))
    } else {
        grants.iter().try_for_each(output::line)
    }
}

/// Says which of the secrets that `mounts` name are not stored yet.
pub(super) fn warn_of_secrets(context: &Context, computer: &Computer, mounts: &Mounts) {
    for (path, _) in mounts.iter().filter(|(_, mount)| mount.lacks_key()) {
        output::warn(
            &Error::failed(format!("{path} has no key, so its bucket must be public"))
                .fix("store KEY_ID:SECRET with `arc secret set`, and give the mount that secret"),
        );
    }
    let names: BTreeSet<&String> =
        mounts.values().filter_map(|mount| mount.options.secret.as_ref()).collect();
    for name in names.into_iter().filter(|name| !context.has_secret(Some(computer), name)) {
        output::warn(
            &Error::failed(format!(
                "the secret {name} is not set, so its requests will be refused"
            ))
            .fix(format!("arc secret set {} {name}", computer.name())),
        );
    }
}

pub(crate) fn unmount(context: &Context, args: world::Unmount) -> Result<()> {
    let (computer, [path]) = args::named(context, args.words, "unmount [NAME] /PATH")?;
    let path = words::world_path(&path)?;
    let later = "`arc revoke` notes a grant's end, for when it is back";
    computer.check_not_moved().map_err(|error| error.fix(later))?;
    order(&computer, |signer| signer.unmount(&path))?;
    super::review::remind(computer.store());
    output::done(args.json, &json!({"unmounted": path}))
}

pub(crate) fn grant(context: &Context, args: world::Grant) -> Result<()> {
    let (computer, [path]) = args::named(context, args.words, "grant [NAME] /PATH")?;
    let nothing =
        || Error::input("a grant cannot allow `none`").fix("take a grant away with `arc revoke`");
    let (path, wish) =
        (words::world_path(&path)?, args.terms.apply(Wish::default())?.ok_or_else(nothing)?);
    let grant = order(&computer, |signer| signer.grant(&path, &wish))?;
    output::either(args.json, &json!({"grant": grant}), grant)
}

pub(crate) fn revoke(context: &Context, args: world::Revoke) -> Result<()> {
    let (computer, [id]) = args::named(context, args.words, "revoke [NAME] GRANT")?;
    if computer.history(keeper::launcher)?.custody()? != Custody::Held {
        let grant = computer.revoke_later(&id.to_string_lossy(), keeper::launcher)?;
        let cause = format!(
            "{} runs elsewhere, so {grant} is still in force there. It is revoked when you next import the computer here",
            computer.name()
        );
        return Err(Error::new(ErrorKind::NoAuthority, cause)
            .fix("revoke it on its server with `arc --host URL revoke`, have its host export it to you, or take it over"));
    }
    let grant = order(&computer, |signer| signer.revoke(&id.to_string_lossy()))?;
    output::done(args.json, &json!({"revoked": grant}))
}

pub(crate) fn list(context: &Context, args: Named) -> Result<()> {
    let history = context.computer(args.name.as_deref())?.history(keeper::launcher)?;
    let state = history.state();
    let (grants, now) = (state.grants().into_iter(), state.clock(ambient::now()));
    if args.json {
        return output::json(&reports::grants(state));
    }
    let row = |held: &Held| {
        let terms = held.terms();

        let mut notes: Vec<String> =
            terms.parent.iter().map(|parent| format!("from {parent}")).collect();
        notes.extend(
            (!terms.hide.is_empty()).then(|| format!("hides {}", terms.hide.patterns().join(" "))),
        );
        notes.extend((terms.ask != Default::default()).then(|| "asks first".into()));
        notes.extend(held.budgets(now).map(|(budget, used)| {
            format!(
                "{} ({} left)",
                words::show_budget(budget),
                words::show_amount(budget.meter, budget.limit.saturating_sub(used))
            )
        }));
        notes.extend(
            terms.expires.map(|end| format!("until {}", output::time(Time::from_seconds(end)))),
        );
        notes.extend(reports::run_of(state, held).map(|run| format!("for run {run}")));
        notes.extend(terms.server.as_ref().map(|path| format!("for the server of {path}")));
        notes.extend(terms.purpose.as_ref().map(|purpose| format!("{purpose:?}")));
        let standing = json!(state.standing(held, now)).as_str().unwrap_or_default().into();
        [
            held.id().to_string(),
            standing,
            terms.path.to_string(),
            terms.allow.names().join(","),
            output::cost(held.spent(), &Meter::ALL),
            notes.join("; "),
        ]
    };
    output::table(["GRANT", "STATE", "PATH", "ALLOW", "SPENT", "TERMS"], grants.map(row))
}

/// Gives orders, and passes on what the owner should know about them.
pub(super) fn order<T>(
    computer: &Computer,
    write: impl FnOnce(&mut Signer) -> Result<T>,
) -> Result<T> {
    let (value, notices) = computer.order(keeper::launcher, write)?;
    notices.iter().for_each(output::warn);
    Ok(value)
}

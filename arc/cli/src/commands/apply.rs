//! `apply`: the only way in which a manifest takes effect, since an agent may have edited it.

use arc_aos::{Error, Result};
use arc_owner::{Computer, Manifest, Plan, Settings, Step};
use serde_json::{Value, json};

use super::{computers, grants};
use crate::args::computers::Apply;
use crate::context::Context;
use crate::{keeper, output};

pub(crate) fn apply(context: &Context, args: Apply) -> Result<()> {
    let preset =
        |name: &str| Ok(context.preset(name)?.with_secrets(|name| context.has_secret(None, name)));
    let mut manifest = Manifest::read(&args.file, &context.home, &context.host, preset)?;
    // A server's computer belongs to no folder here, so it goes by its name alone.
    let is_named_there = context.home.link().is_some() && manifest.name.is_some();
    let resident =
        if is_named_there { None } else { context.home.computer_of(&manifest.folder)? };
    let is_vacant = resident.is_none() && !is_named_there;
    let existing = manifest.name.as_ref().map_or(Ok(resident), |name| context.home.find(name))?;
    let history =
        existing.as_ref().map(|computer| computer.history(keeper::launcher)).transpose()?;
    let before =
        existing.as_ref().map_or_else(Settings::default, |computer| computer.settings().clone());
    let plan = Plan::new(&manifest, &before, history.as_ref().map(|history| history.state()));

    let name = existing
        .as_ref()
        .map(Computer::name)
        .or(manifest.name.as_deref())
        .unwrap_or("a computer for this folder");
    let is_new = existing.is_none();
    if is_new || !plan.0.is_empty() {
        output::say(format_args!(
            "{} would {} {name}",
            args.file.display(),
            if is_new { "make" } else { "change" }
        ));
        let rows =
            plan.0.iter().map(|step| [step.verb().into(), step.subject().into(), step.to_string()]);
        output::aligned(rows).iter().for_each(|row| output::labelled(output::PLAIN, " ", row));
        output::confirm(args.yes, "Apply this?")?;
    }

    // Only now is the manifest's image opened or dialled. One that is unchanged keeps its digest.
    if manifest.settings.image == before.image {
        manifest.settings.image_digest = before.image_digest;
    }
    context.pin(&mut manifest.settings)?;
    let mut computer = match (existing, &manifest.name) {
        (Some(computer), _) => computer,
        (None, Some(name)) => context.owned()?.create(name, &before)?,
        (None, None) => context.owned()?.create_for(&manifest.folder)?.0,
    };
    if let Err(error) = carry_out(&mut computer, &manifest, &plan) {
        return Err(undo(is_new.then_some(&computer), error));
    }
    if is_vacant && computer.settings().folder.is_none() {
        context.home.assign(&manifest.folder, &mut computer)?;
    }
    grants::warn_of_secrets(context, &computer, &manifest.mounts);
    output::say(format_args!("{} matches {}", computer.name(), args.file.display()));
    let describe = |step: &Step| json!({"change": step.verb(), "subject": step.subject(), "detail": step.to_string()});
    output::done(
        args.json,
        &json!({"name": computer.name(), "created": is_new, "changes": plan.0.iter().map(describe).collect::<Value>()}),
    )
}

fn carry_out(computer: &mut Computer, manifest: &Manifest, plan: &Plan) -> Result<()> {
    if plan.0.iter().any(|step| !matches!(step, Step::Set(..))) {
        grants::order(computer, |signer| plan.sign(manifest, computer.settings(), signer))?;
    }
    let folder = computer.settings().folder.clone();
    computers::save(computer, Settings { folder, ..manifest.settings.clone() })
}

/// What is refused leaves no new computer behind.
pub(super) fn undo(made: Option<&Computer>, error: Error) -> Error {
    if let Some(Err(left)) = made.map(|computer| computer.home().remove(computer.store())) {
        output::warn(&left);
    }
    error
}

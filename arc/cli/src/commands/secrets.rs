//! `secret set`, `secret ls` and `secret rm`. No command prints a secret.

use std::io::{self, IsTerminal, Read};

use arc_aos::secrets::{OAuthClient, Secret};
use arc_aos::{Context as _, Error, Result};
use arc_owner::Computer;
use serde_json::json;
use zeroize::Zeroizing;

use crate::args::{self, outside};
use crate::context::Context;
use crate::output;

/// More than any secret may have, so that one which is too long is refused and not cut.
const MAX_READ: u64 = 64 << 10;

pub(crate) fn secret(context: &Context, command: outside::Secret) -> Result<()> {
    match command {
        outside::Secret::Set(args) => set(context, args),
        outside::Secret::Ls(args) => list(context, args),
        outside::Secret::Rm(args) => {
            let (as_json, (computer, name)) = (args.json, locate(context, args, "rm")?);
            context.home.remove_secret(computer.as_ref(), &name)?;
            output::done(as_json, &json!({"removed": name}))
        }
    }
}

fn set(context: &Context, args: outside::SetSecret) -> Result<()> {
    let (as_json, (computer, name)) = (args.key.json, locate(context, args.key, "set")?);
    let client_secret = args
        .client_secret_file
        .map(|path| arc_owner::read_text(&path).map(Zeroizing::new))
        .transpose()?;
    let client_secret = client_secret.map(|text| Zeroizing::new(text.trim().to_owned()));
    let oauth = args.token_url.zip(args.client_id).map(|(token_url, client_id)| OAuthClient {
        token_url,
        client_id,
        client_secret,
    });
    let value = read_value(&format!("Value of {name}")).cannot("read", "the secret");
    let secret = Secret::new(value.map_err(Error::of_input)?, oauth)?;
    context.home.set_secret(computer.as_ref(), &name, secret)?;
    output::done(as_json, &json!({"secret": name}))
}

fn list(context: &Context, args: outside::ListSecrets) -> Result<()> {
    let own = (!args.all).then(|| context.computer(args.name.as_deref())).transpose()?;
    let all = context.home.secret_names(own.as_ref())?;
    if args.json {
        return output::json(&all);
    }
    output::table(["SECRET", "FOR"], all.into_iter().map(|one| [one.name, one.scope]))
}

/// The computer, unless the secret is for all, and the secret's name.
fn locate(context: &Context, args: outside::Key, verb: &str) -> Result<(Option<Computer>, String)> {
    let usage = format!("secret {verb} (NAME | --all) KEY, with the value on standard input");
    let (computer, name) = match (args.all, &args.words[..]) {
        (true, [name]) => (None, name.clone()),
        (true, _) => {
            return Err(Error::input("wrong number of arguments").fix(format!("arc {usage}")));
        }
        (false, _) => {
            let (computer, [name]) = args::named(context, args.words, &usage)?;
            computer.check_not_moved().map(|()| (Some(computer), name))?
        }
    };
    Ok((computer, Secret::name(&name.to_string_lossy())?))
}

/// All of standard input less one final newline, or on a terminal one line that is not shown.
fn read_value(prompt: &str) -> io::Result<Zeroizing<String>> {
    let (stdin, mut value) = (io::stdin(), Zeroizing::new(String::new()));
    if stdin.is_terminal() {
        value = crate::prompt::hidden(&stdin, prompt)?;
    } else {
        stdin.lock().take(MAX_READ).read_to_string(&mut value)?;
    }
    let line = value
        .strip_suffix('\n')
        .map_or(value.as_str(), |line| line.strip_suffix('\r').unwrap_or(line));
    Ok(line.trim_start_matches('\u{feff}').to_owned().into())
}

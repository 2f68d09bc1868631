//! `secret set`, `secret ls` and `secret rm`. No command prints a secret.

use std::io::{self, IsTerminal, Read};

use arc_aos::secrets::{OAuthClient, Secret, Secrets};
use arc_aos::{Context as _, Error, Result};
use arc_spec::{Scheme, Site};
use serde_json::{Value, json};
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
            let (as_json, (secrets, name)) = (args.json, locate(context, args, "rm")?);
            if !secrets.remove(&name)? {
                return Err(Error::input(format!("there is no secret {name} there"))
                    .fix("see `arc secret ls`"));
            }
            output::done(as_json, &json!({"removed": name}))
        }
    }
}

fn set(context: &Context, args: outside::SetSecret) -> Result<()> {
    let (as_json, (secrets, name)) = (args.key.json, locate(context, args.key, "set")?);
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
    oauth.iter().try_for_each(|client| check_token_url(&client.token_url))?;
    let value = read_value(&format!("Value of {name}")).cannot("read", "the secret");
    let secret = Secret::new(value.map_err(Error::of_input)?, oauth)?;
    context.home.host_key()?;
    secrets.set(&name, secret)?;
    output::done(as_json, &json!({"secret": name}))
}

fn list(context: &Context, args: outside::ListSecrets) -> Result<()> {
    let own = (!args.all).then(|| context.computer(args.name.as_deref())).transpose()?;
    let own = own
        .iter()
        .flat_map(|computer| Secrets::of(computer.store()).names())
        .map(|name| [name, "computer".into()]);
    let rows = own.chain(
        Secrets::shared(context.home.path()).names().into_iter().map(|name| [name, "all".into()]),
    );
    if args.json {
        return output::json(
            &rows.map(|[name, scope]| json!({"name": name, "scope": scope})).collect::<Value>(),
        );
    }
    output::table(["SECRET", "FOR"], rows)
}

fn locate(context: &Context, args: outside::Key, verb: &str) -> Result<(Secrets, String)> {
    let usage = format!("secret {verb} (NAME | --all) KEY, with the value on standard input");
    let (secrets, name) = match (args.all, &args.words[..]) {
        (true, [name]) => (Secrets::shared(context.home.path()), name.clone()),
        (true, _) => {
            return Err(Error::input("wrong number of arguments").fix(format!("arc {usage}")));
        }
        (false, _) => {
            let (computer, [name]) = args::named(context, args.words, &usage)?;
            computer.check_not_moved().map(|()| (Secrets::of(computer.store()), name))?
        }
    };
    Ok((secrets, Secret::name(&name.to_string_lossy())?))
}

/// A refresh token must not cross a network in the clear.
fn check_token_url(text: &str) -> Result<()> {
    let site: Site = text
        .split('?')
        .next()
        .unwrap_or_default()
        .trim_end_matches('/')
        .parse()
        .map_err(Error::input)?;
    match &site {
        Site::At(url)
            if url.scheme == Scheme::Https
                || (url.scheme == Scheme::Http && site.literal().is_some()) =>
        {
            Ok(())
        }
        _ => Err(Error::input("a token URL must start with https://")),
    }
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

//! `serve`, `token` and `sessions`.

use std::net::SocketAddr;
use std::time::SystemTime;

use arc_aos::{Error, Result, ambient};
use arc_owner::hosting::OWN;
use arc_owner::{reports, words};
use arc_server::tokens::{self, Scope, Terms};
use arc_server::{Config, Joining, Role, Transport};
use serde_json::{Value, json};

use crate::args::serving::{Command, Fleet, NewToken, Serve, Sessions, Token};
use crate::context::Context;
use crate::keeper::launcher;
use crate::output;

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve(context, *args),
        Command::Token(Token::Create(args)) => create_token(context, args),
        Command::Token(Token::Ls(args)) => list_tokens(context, args.json),
        Command::Token(Token::Rm { id, json }) => {
            tokens::remove(&context.home, &id)?;
            output::done(json, &json!({"removed": id}))
        }
        Command::Sessions(args) => sessions(context, args),
    }
}

fn serve(context: &Context, args: Serve) -> Result<()> {
    let transport = match (args.tls_cert.zip(args.tls_key), args.behind_proxy) {
        (Some((chain, key)), _) => Transport::Tls { chain, key },
        (None, Some(url)) => Transport::proxied(&url)?,
        (None, None) => Transport::Plain,
    };
    let joining = joining(context, args.fleet, args.listen)?;
    let config = Config {
        // Not the command's own, which could ask for the owner's passphrase.
        home: arc_owner::Home::at(context.home.path())?,
        operator: context.operator()?,
        transport,
        rate: args.rate,
        waking: args.waking.into(),
        warn: output::warn,
    };
    arc_server::serve(config, args.listen, joining, |url| {
        output::either(args.json, &json!({"url": url}), url)
    })
}

fn joining(context: &Context, args: Fleet, listen: SocketAddr) -> Result<Option<Joining>> {
    let Some(store) = args.store else { return Ok(None) };
    let role = match args.only.as_ref().map(|only| only.split_once('/').unwrap_or((OWN, only))) {
        Some((home, name)) => Role::Only(home.into(), words::name(name)?),
        None if args.front => Role::Front,
        None => Role::Any,
    };
    let (s3, peer) = (context.host.keyed_s3()?, args.peer.unwrap_or((listen.ip(), 0).into()));
    args.host_keys.iter().try_for_each(|folder| context.home.adopt_host_keys(folder))?;
    Ok(Some(Joining { store, s3, peer, linger: args.linger, role }))
}

fn create_token(context: &Context, args: NewToken) -> Result<()> {
    let own = || match (context.home.tether(), context.home.operator_did()?) {
        (Some(_), None) => {
            Err(Error::input("this fleet has no owner of its own").fix("add --owner DID"))
        }
        (Some(_), Some(operator)) => Ok(operator),
        (None, _) => context.owner().map(|owner| owner.did),
    };
    let terms = Terms {
        owner: args.owner.map_or_else(own, Ok)?,
        scopes: if args.scope.is_empty() { Scope::USUAL.into() } else { args.scope },
        computers: args.computer,
        expires: args.expires.map(|after| (SystemTime::now() + after).into()),
        label: args.label,
    };
    let (token, key) = tokens::create(&context.home, terms)?;
    let mut report = json!(token);
    report["key"] = key.as_str().into();
    output::either(args.json, &report, &*key)
}

fn list_tokens(context: &Context, as_json: bool) -> Result<()> {
    let all = tokens::list(&context.home)?;
    if as_json {
        return output::json(&all);
    }
    let own = context.home.operator_did()?;
    let row = |token: tokens::Token| {
        let expires = match token.expires {
            Some(end) if end <= ambient::now() => "expired".into(),
            end => end.map_or("never".into(), output::time),
        };
        [
            token.id,
            token.scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(","),
            if token.computers.is_empty() { "all".into() } else { token.computers.join(",") },
            expires,
            if own.as_ref() == Some(&token.owner) { "you".into() } else { token.owner.to_string() },
            token.label.unwrap_or_default(),
        ]
    };
    output::table(
        ["ID", "SCOPES", "COMPUTERS", "EXPIRES", "OWNER", "LABEL"],
        all.into_iter().map(row),
    )
}

fn sessions(context: &Context, args: Sessions) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let there = context.served(Some(computer.name()))?;
    if !args.rm.is_empty() {
        let question = format!("Delete the disk and the messages of {}?", args.rm.join(", "));
        output::confirm(args.yes, &question)?;
        args.rm.iter().try_for_each(|session| match &there {
            Some(there) => there.session(session)?.call::<Value>("DELETE", "", &()).map(drop),
            None => computer.remove_session(session, launcher),
        })?;
    }
    let all =
        there.map_or_else(|| reports::sessions(&computer, launcher), |it| it.get("/sessions"))?;
    if args.json {
        return output::json(&all);
    }
    output::table(["SESSION", "STATE"], all.into_iter().map(|one| [one.name, one.state]))
}

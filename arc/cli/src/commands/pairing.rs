//! `pair` and `unpair`: which browsers may approve and revoke.

use std::collections::{BTreeMap, BTreeSet};

use arc_aos::log::{Custody, History};
use arc_aos::{Error, Result};
use arc_owner::Computer;
use arc_server::Invitation;
use arc_server::tokens::{self, Scope, Terms, Token};
use arc_spec::{Did, Time};
use serde_json::{Value, json};

use super::grants::order;
use crate::args::pairing::{Command, Pair, Unpair};
use crate::context::Context;
use crate::{keeper, output};

/// The fewest characters of a browser's key that may stand for it.
const MIN_KEY: usize = 8;
/// Starts the label of a browser's API key. The browser's own key follows.
const LABEL: &str = "browser ";

/// The computers that a command is about, and how many others could not be read.
struct Chosen {
    computers: Vec<(Computer, History)>,
    failures: usize,
}

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Pair(args) if args.list => list(context, &args),
        Command::Pair(args) => pair(context, &args),
        Command::Unpair(args) => unpair(context, &args),
    }
}

fn pair(context: &Context, args: &Pair) -> Result<()> {
    let chosen = Chosen::of(context, &args.names)?;
    let Some(browser) =
        args.browser.clone().map_or_else(|| invite(context, args), |key| Ok(Some(key)))?
    else {
        let cause = "the browser is signed in, but it cannot sign, so it is not paired";
        return Err(Error::failed(cause).fix("reach the server on HTTPS or on localhost"));
    };
    browser.key().map_err(|error| Error::input(error).fix("copy the key from the console"))?;
    let names = chosen.change(&browser, true)?;
    output::say(format_args!("paired {browser} with {}", output::count(names.len(), "computer")));
    output::done(args.json, &json!({"paired": browser, "computers": names}))
}

/// Prints a link, and signs in the browser that opens it. Returns that browser's own key.
fn invite(context: &Context, args: &Pair) -> Result<Option<Did>> {
    let home = &context.home;
    if home.link().is_some() {
        return Err(Error::input("only a server's own user can make a link")
            .fix("sign in with an API key, and give the console's key to `arc pair --browser`"));
    }
    let url = arc_server::url(home).ok_or_else(|| {
        Error::input("no server runs for this home").fix("start `arc serve` in another terminal")
    })?;
    let (owner, invitation) = (context.owner()?.did, Invitation::new(home)?);
    let link = invitation.link(args.url.as_ref().unwrap_or(&url));
    let minutes = Invitation::LIFETIME.as_secs() / 60;
    output::say(format_args!("open this in your browser within {minutes} minutes; it works once"));
    output::either(args.json, &json!({"link": *link}), &*link)?;
    invitation.wait(|browser| {
        // A browser holds one API key, so any that it had before is of no use to it.
        browser.map(|browser| sign_out(context, browser)).transpose()?;
        let label = Some(format!("{LABEL}{}", browser.map_or("that cannot sign", Did::as_str)));
        let mut scopes = vec![Scope::Read, Scope::Send];
        scopes.extend((!args.no_run).then_some(Scope::Run));
        let terms = Terms { owner, scopes, computers: args.names.clone(), expires: None, label };
        tokens::create(home, terms).map(|(_, key)| key)
    })
}

fn list(context: &Context, args: &Pair) -> Result<()> {
    let browsers = Chosen::of(context, &args.names)?.browsers();
    if args.json {
        let describe = |(browser, (time, names))| json!({"browser": browser, "time": time, "computers": names});
        return output::json(&browsers.into_iter().map(describe).collect::<Value>());
    }
    let row = |(browser, (time, names)): (Did, (Time, Vec<String>))| {
        [browser.to_string(), output::time(time), output::first(names, 8).join(", ")]
    };
    output::table(["BROWSER", "SINCE", "COMPUTERS"], browsers.into_iter().map(row))
}

fn unpair(context: &Context, args: &Unpair) -> Result<()> {
    let (chosen, end) = (Chosen::of(context, &args.names)?, args.browser.trim_start_matches('…'));
    let signed_in = api_keys(context)?.into_iter();
    let signed_in = signed_in.filter_map(|token| token.label?.strip_prefix(LABEL)?.parse().ok());
    let is_meant = |key: &Did| end.len() >= MIN_KEY && key.as_str().ends_with(end);
    let found: BTreeSet<Did> =
        chosen.browsers().into_keys().chain(signed_in).filter(is_meant).collect();
    let [browser] = Vec::from_iter(found).try_into().map_err(|found: Vec<_>| {
        let cause =
            format!("{end} is the end of the key of {}", output::count(found.len(), "browser"));
        Error::input(cause).fix("list them with `arc pair --list`")
    })?;
    // A lost browser is shut out even if some computer takes no order.
    let keys = if args.names.is_empty() { sign_out(context, &browser)? } else { Vec::new() };
    let names = chosen.change(&browser, false)?;
    output::say(format_args!(
        "unpaired {browser} from {}, and revoked {}",
        output::count(names.len(), "computer"),
        output::count(keys.len(), "API key")
    ));
    output::done(args.json, &json!({"unpaired": browser, "computers": names, "keys": keys}))
}

/// Revokes the API keys that links gave `browser`, and returns their IDs.
fn sign_out(context: &Context, browser: &Did) -> Result<Vec<String>> {
    let label = Some(format!("{LABEL}{browser}"));
    let own = api_keys(context)?.into_iter().filter(|token| token.label == label);
    own.map(|token| tokens::remove(&context.home, &token.id).map(|_| token.id)).collect()
}

/// Those of this machine's server, unless another is named.
fn api_keys(context: &Context) -> Result<Vec<Token>> {
    if context.home.link().is_some() { Ok(Vec::new()) } else { tokens::list(&context.home) }
}

impl Chosen {
    /// The computers `names`, or with none, all that run on this host.
    fn of(context: &Context, names: &[String]) -> Result<Self> {
        let open = |name: &String| {
            let computer = context.home.computer(name)?;
            let history = computer.history(keeper::launcher)?;
            let is_meant = !names.is_empty() || history.custody()? == Custody::Held;
            Ok::<_, Error>(is_meant.then_some((computer, history)))
        };
        let mut chosen = Self { computers: Vec::new(), failures: 0 };
        for name in &if names.is_empty() { context.home.names()? } else { names.into() } {
            match open(name) {
                Err(error) if names.is_empty() => chosen.failures += warn(name, error),
                opened => chosen.computers.extend(opened?),
            }
        }
        Ok(chosen)
    }

    /// Each browser, when it was first paired, and with which computers.
    fn browsers(&self) -> BTreeMap<Did, (Time, Vec<String>)> {
        let mut browsers = BTreeMap::new();
        for (computer, history) in &self.computers {
            for pairing in history.state().pairings() {
                let (time, names) =
                    browsers.entry(pairing.by.key.clone()).or_insert((pairing.time, Vec::new()));
                *time = pairing.time.min(*time);
                names.push(computer.name().into());
            }
        }
        browsers
    }

    /// Pairs or unpairs `browser`. One computer that fails does not stop the others.
    fn change(mut self, browser: &Did, paired: bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for (computer, history) in &self.computers {
            if !paired && !history.state().is_paired(browser) {
                continue;
            }
            match order(computer, |signer| signer.pair(browser, paired)) {
                Ok(()) => names.push(computer.name().into()),
                Err(error) if self.computers.len() == 1 => return Err(error),
                Err(error) => self.failures += warn(computer.name(), error),
            }
        }
        if self.failures == 0 {
            return Ok(names);
        }
        let cause = format!("{} did not take the order", output::count(self.failures, "computer"));
        Err(Error::failed(cause).fix("see where it stands with `arc pair --list`"))
    }
}

/// Tells of one failure, and counts it.
fn warn(name: &str, error: Error) -> usize {
    output::warn(&Error { cause: format!("{name}: {}", error.cause), ..error });
    1
}

//! Entries, terms and figures as short text.

use arc_spec::{Action, Budget, Cost, Entry, Meter, Order, Terms, Text, Time};

/// What an entry is about, in a line.
pub(crate) fn summary(entry: &Entry) -> String {
    let request = entry.net.as_ref().map(|net| format!("{} {}", net.method, net.url).trim().into());
    let mut parts = Vec::from_iter(request.or(entry.path.as_ref().map(ToString::to_string)));
    parts.extend(entry.to.iter().map(|to| format!("to {to}")));
    parts.extend(entry.order.as_ref().and_then(|signed| order(&signed.body)));
    let browser = entry.order.as_ref().and_then(|signed| signed.by.as_ref());
    parts.extend(browser.map(|browser| format!("by the browser {}", browser.key)));
    parts.extend(entry.delegated.iter().map(|grant| terms(grant.terms())));
    parts.extend(entry.plea.iter().map(|plea| {
        format!("{} on {}, for {:?}", plea.allow.join(","), plea.target, plea.purpose)
    }));
    match entry.action {
        Action::ComputerCreate => parts.push(format!("by {}", entry.actor)),
        Action::RunStart | Action::RunEnd | Action::RunUndo => parts.extend(entry.run.clone()),
        Action::SandboxStart | Action::SandboxStop | Action::DiskSnapshot | Action::DiskRestore => {
            parts.extend(entry.session.clone())
        }
        _ => {}
    }
    parts.extend(
        entry
            .sender
            .iter()
            .map(|sender| format!("message {} from {sender}", entry.message.unwrap_or(entry.seq))),
    );
    parts.extend(entry.source.as_ref().map(ToString::to_string));
    parts.extend(entry.parent.iter().map(|parent| format!("a sub-agent of {parent}")));
    parts.extend(entry.backend.clone());
    parts.extend(entry.command.as_deref().map(command));
    parts.extend(entry.status.map(|status| format!("status {status}")));
    if let Some(net) = &entry.net {
        parts.extend(net.status.map(|status| format!("status {status}")));
        parts.extend(net.usage.as_ref().and_then(|usage| usage.model.clone()));
        parts.extend(net.unknown.then(|| "effect unknown".into()));
    }
    parts.extend(cost(entry.cost));
    parts.extend(entry.reason.clone());
    parts.extend(entry.count.map(|count| format!("{count} more")));
    parts.extend(entry.via.iter().map(|via| format!("through arc {via}")));
    parts.join(" · ")
}

pub(crate) fn terms(terms: &Terms) -> String {
    let mut parts = vec![terms.allow.names().join(",")];
    parts.extend(terms.hide.patterns().iter().map(|pattern| format!("hiding {pattern}")));
    let asked = terms.ask.names().into_iter().filter(|name| *name != "read");
    parts.extend(asked.map(|name| format!("asks before each {name}")));
    parts.extend(terms.budgets.iter().map(|&Budget { meter, period, limit }| {
        let period = period.map(|seconds| format!(" in {seconds} s")).unwrap_or_default();
        format!("at most {}{period}", amount(meter, limit))
    }));
    parts.extend(terms.expires.map(|end| format!("until {}", time(Time::from_seconds(end)))));
    parts.extend(terms.server.iter().map(|path| format!("only for the server of {path}")));
    parts.extend(terms.purpose.iter().map(|purpose| format!("for {purpose:?}")));
    parts.join(", ")
}

/// Quoted as for a shell, so that one argument cannot pass for several.
pub(crate) fn command(words: &[Text]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    let quoted = words.iter().map(|word| match word.as_str() {
        word if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

pub(crate) fn cost(cost: Cost) -> Option<String> {
    let spent = Meter::ALL.into_iter().filter(|meter| cost[*meter] > 0);
    let amounts: Vec<_> = spent.map(|meter| amount(meter, cost[meter])).collect();
    (!amounts.is_empty()).then(|| amounts.join(", "))
}

pub(crate) fn time(time: Time) -> String {
    format!("{:.0}", time.timestamp())
}

pub(crate) fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn abridge(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn order(order: &Order) -> Option<String> {
    Some(match order {
        Order::Lease(lease) => {
            let gap = if lease.gap { ", after a gap" } else { "" };
            format!("epoch {} on {}{gap}", lease.epoch, lease.host)
        }
        Order::Mount(mount) => mount.source.to_string(),
        Order::Grant(grant) => format!("{} · {}", terms(grant.terms()), grant.id()),
        Order::Revoke(id) => id.to_string(),
        Order::Pair(key) | Order::Unpair(key) => key.to_string(),
        Order::Vault(vault) => {
            format!("{}, for {}", vault.name, count(vault.trust.len() as u64, "TPM"))
        }
        Order::Release(release) => {
            let ground = if release.offer.evidence.is_some() { "a quote" } else { "no evidence" };
            format!("{}, on {ground}", release.vault)
        }
        Order::Settle { began, happened } => {
            format!("entry {began} {}", if *happened { "took effect" } else { "had no effect" })
        }
        _ => return None,
    })
}

fn amount(meter: Meter, amount: u64) -> String {
    match meter {
        Meter::Read => format!("{} read", count(amount, "byte")),
        Meter::Write => format!("{} written", count(amount, "byte")),
        Meter::Calls => count(amount, "call"),
        Meter::Tokens => count(amount, "token"),
        Meter::MicroUsd => format!("${}.{:06}", amount / 1_000_000, amount % 1_000_000),
    }
}

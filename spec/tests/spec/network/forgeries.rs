//! Histories that the host signed correctly, and whose last entry should not have left, or lies.

use arc_spec::Action::*;

use super::sample::Sample;
use super::*;
use crate::forgeries::{Case, Forgery, after};

pub(crate) fn all() -> Vec<Forgery> {
    let s = sample();
    let stages = [
        (&s.open, requests(s)),
        (&s.open, results(s)),
        (&s.open, approvals(s)),
        (&s.open, mounts(&s.open)),
        (&s.open, unmarked(s)),
        (&s.marked, marked(s)),
        (&s.marked, answers(s)),
        (&s.end, afterwards(s)),
    ];
    let place = |(host, cases): (&'static Host, Vec<Case>)| {
        cases
            .into_iter()
            .map(move |(name, reason, entry)| after(host, name, reason, line(&host.place(entry))))
    };
    stages.into_iter().flat_map(place).collect()
}

#[rustfmt::skip]
fn requests(s: &Sample) -> Vec<Case> {
    let (host, g) = (&s.open, s.grants);
    let call = host.request("POST", "/model/messages", g.model);
    let to = |url: &str| with_net(call.clone(), |net| net.url = url.into());
    let secret = |entry, name: Option<&str>| with_net(entry, |net| net.secret = name.map(String::from));
    let misplaced = "its URL is not at its path";
    vec![
        ("another host", misplaced, to("https://paste.test/v1/messages")),
        ("another path", misplaced, to("https://model.test/v1/files")),
        ("outside the prefix", misplaced, to("https://model.test/messages")),
        ("another port", misplaced, to("https://model.test:444/v1/messages")),
        ("without TLS", misplaced, to("http://model.test/v1/messages")),
        ("a URL in another spelling", misplaced, to("https://MODEL.test:443/v1/messages")),
        ("an unresolved URL", "`..` part", to("https://model.test/v1/../messages")),
        ("a tunnel to a web site", misplaced, host.request(Net::TUNNEL, "/paste", g.paste)),
        ("a tunnel called a GET", misplaced, host.request("GET", "/ssh", g.ssh)),
        ("another mount's secret", "not its mount's", secret(call.clone(), Some("MAIL_KEY"))),
        ("a secret left out", "not its mount's", secret(call.clone(), None)),
        ("a secret where none belongs", "not its mount's", secret(host.request("GET", "/paste", g.paste), Some("MODEL_KEY"))),
        ("a read-only POST", "read-only", host.request("POST", "/paste", g.reader)),
        ("a read-only WebSocket", "read-only", host.request(Net::WEBSOCKET, "/paste", g.reader)),
        ("a read-only tunnel", "read-only", host.request(Net::TUNNEL, "/ssh", g.ssh)),
        ("no method", "may lack a method", host.request("", "/paste", g.paste)),
        ("one call too many", "budget spent", host.request("GET", "/paste", g.counted)),
        ("a call not reserved", "reserves one call", Entry { reserved: Cost::default(), ..host.request("GET", "/paste", g.counted) }),
        ("tokens spent", "budget spent", host.request("POST", "/model/messages", g.tokens)),
        ("dollars spent", "budget spent", host.request("POST", "/model/messages", g.dollars)),
        ("a WebSocket round a budget", "cannot be held to a budget", host.request(Net::WEBSOCKET, "/model", g.model)),
        ("a request that never began", "starts as pending", Entry { outcome: Outcome::Ok, reserved: Cost::default(), ..call.clone() }),
        ("a status before the request", "only a result says", with_net(call.clone(), |net| net.status = Some(200))),
        ("a request without its `net`", "every request has one", Entry { net: None, ..call.clone() }),
        ("a site written as a file", "not granted", host.act(FileWrite, "/paste/a", g.paste, 0)),
        ("a request to a folder", "not granted", Entry { path: Some(path("/out")), grant: Some(g.out), ..call }),
    ]
}

#[rustfmt::skip]
fn results(s: &Sample) -> Vec<Case> {
    let done = completed(&s.calling);
    let costing = |meter, amount| {
        let mut entry = done.clone();
        entry.cost[meter] = amount;
        entry
    };
    let unknown = |entry, unknown| with_net(entry, |net| net.unknown = unknown);
    vec![
        ("a result for another URL", "not the change that began", with_net(done.clone(), |net| net.url.push('s'))),
        ("a second result", "not an unsettled change", completed(&s.called)),
        ("a call given back", "reserves one call", s.calling.sequel(Outcome::Pending)),
        ("an answer for no call", "costs one call", costing(Meter::Calls, 0)),
        ("two calls as one request", "costs one call", costing(Meter::Calls, 2)),
        ("fewer tokens than were used", "not those of its usage", costing(Meter::Tokens, 99)),
        ("a lost answer passed over", "`unknown` exactly", unknown(lost(&s.calling), false)),
        ("a 504 passed over", "`unknown` exactly", answered(&s.calling, 504)),
        ("an answer called unknown", "`unknown` exactly", unknown(done.clone(), true)),
        ("a file that costs tokens", "only bytes", Entry { cost: Cost::of(Meter::Tokens, 1), ..s.writing.sequel(Outcome::Ok) }),
    ]
}

#[rustfmt::skip]
fn approvals(s: &Sample) -> Vec<Case> {
    let (host, g, q) = (&s.open, s.grants, &s.questions);
    let send = host.request("POST", "/mail/send", g.mail);
    let good = using(&q.approved, send.clone());
    let by_agent = |entry| Entry { actor: key(AGENT).did(), grant: Some(g.helper), ..entry };
    let (other, differs) = (Some(Digest::of(b"Dear Eve")), "did not approve exactly this");
    let refusal = Entry { outcome: Outcome::Denied, reserved: Cost::default(), ..good.clone() };
    vec![
        ("no approval", "not approved", send.clone()),
        ("no approval, which a parent asks for", "not approved", by_agent(send.clone())),
        ("an approval not yet given", differs, using(&q.waiting, send.clone())),
        ("an approval taken back", differs, using(&q.denied, send.clone())),
        ("an approval used twice", differs, using(&q.used, send.clone())),
        ("another body", differs, Entry { content: other, ..good.clone() }),
        ("no body", differs, Entry { content: None, ..good.clone() }),
        ("another method", differs, using(&q.approved, host.request("DELETE", "/mail/send", g.mail))),
        ("another URL", differs, using(&q.approved, host.request("POST", "/mail/rules", g.mail))),
        ("another idempotency key", differs, with_net(good.clone(), |net| net.idempotency = other)),
        ("another session", differs, Entry { session: Some("side".into()), ..good.clone() }),
        ("another actor", differs, by_agent(good)),
        ("another body in the result", "not the change that began", Entry { content: other, ..answered(&s.sending, 200) }),
        ("an approved WebSocket", "cannot be approved", using(&q.socket, host.request(Net::WEBSOCKET, "/paste", g.paste))),
        ("a refusal with an approval", "uses no approval", refusal),
        ("a question without a body", "fields of a `approval.request`", Entry { content: None, ..question(&send) }),
        ("a question put on the owner", "fields of a `grant.request`", Entry { actor: host.owner(), ..host.plea("x") }),
    ]
}

#[rustfmt::skip]
fn mounts(host: &Host) -> Vec<Case> {
    let mounted = |mount| host.ordered(Order::Mount(mount));
    let options = Options { secret: Some("MODEL_KEY".into()), ..Options::default() };
    vec![
        ("a site in another spelling", "one spelling", mounted(site("a", "https://a.test:443"))),
        ("a site with a query", "no query", mounted(site("a", "https://a.test/b?c"))),
        ("a secret for the whole web", "any host", mounted(Mount { options, ..site("a", "web") })),
        ("writing to the whole web", "can only be read", host.ordered(Order::Grant(host.owners_grant(&writable("/web"))))),
    ]
}

#[rustfmt::skip]
fn unmarked(s: &Sample) -> Vec<Case> {
    let (host, g) = (&s.open, s.grants);
    vec![
        ("a sensitive file read unmarked", "is not marked", host.act(FileRead, "/hr/a", g.hr, 0)),
        ("a sensitive folder listed unmarked", "is not marked", host.act(FileList, "/hr", g.hr, 0)),
        ("a sensitive site read unmarked", "is not marked", host.request("GET", "/crm", g.crm)),
        ("a mark for a plain mount", "no sensitive mount", host.mark("/out")),
    ]
}

#[rustfmt::skip]
fn marked(s: &Sample) -> Vec<Case> {
    let (host, g, stopped) = (&s.marked, s.grants, "computer is marked");
    let raised = |entry: &Entry| Entry { reserved: entry.reserved.plus(written(1)), ..entry.sequel(Outcome::Pending) };
    vec![
        ("a POST while marked", stopped, host.request("POST", "/paste", g.paste)),
        ("a GET while marked", stopped, host.request("GET", "/paste", g.reader)),
        ("an approved POST while marked", stopped, using(&s.questions.approved, host.request("POST", "/mail/send", g.mail))),
        ("a file written while marked", stopped, host.act(FileWrite, "/out/b", g.out, 0)),
        ("an upload raised while marked", stopped, raised(&s.upload)),
        ("a write raised while marked", stopped, raised(&s.writing)),
        ("a second mark", "marked already", host.mark("/crm")),
    ]
}

#[rustfmt::skip]
fn answers(s: &Sample) -> Vec<Case> {
    let (host, q) = (&s.marked, &s.questions);
    let forged = |order: Order| host.state.entry_for(order.sign(&host.did(), host.state.next_serial(), &key(HOST)).unwrap());
    let bare = |order| Entry { order: None, actor: host.did(), ..host.ordered(order) };
    let (approve, unmark) = (Order::Approve(hash(&q.waiting)), Order::Unmark(s.mark));
    let settle = Order::Settle { began: s.unknown.seq, happened: true };
    let mut turned = host.ordered(Order::Deny(hash(&q.waiting))).order.unwrap();
    turned.body = approve.clone();
    let (unsigned, missing) = ("the owner did not sign", "needs the owner's signature");
    vec![
        ("an approval by the host", unsigned, forged(approve.clone())),
        ("an approval by nobody", missing, bare(approve)),
        ("a no turned into a yes", unsigned, host.state.entry_for(*turned)),
        ("an approval of what was used", "no open request", host.ordered(Order::Approve(hash(&q.used)))),
        ("an approval given twice", "no open request", host.ordered(Order::Approve(hash(&q.approved)))),
        ("an unmark by the host", unsigned, forged(unmark.clone())),
        ("an unmark by nobody", missing, bare(unmark.clone())),
        ("an unmark of another mark", "not the computer's mark", host.ordered(Order::Unmark(s.mark - 1))),
        ("an unmark while a sensitive reply is open", "still open", host.ordered(unmark)),
        ("a settlement by the host", unsigned, forged(settle.clone())),
        ("a settlement by nobody", missing, bare(settle)),
        ("a settlement of what is known", "no unknown effect", host.ordered(Order::Settle { began: s.called.seq, happened: true })),
    ]
}

#[rustfmt::skip]
fn afterwards(s: &Sample) -> Vec<Case> {
    let host = &s.end;
    vec![
        ("a sensitive file read after the unmark", "is not marked", host.act(FileRead, "/hr/a", s.grants.hr, 0)),
        ("an effect settled twice", "no unknown effect", host.ordered(Order::Settle { began: s.unknown.seq, happened: true })),
    ]
}

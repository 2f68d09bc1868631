//! What leaves a computer, and a host's words for it.

mod effects;
pub(crate) mod forgeries;
mod marks;
mod questions;
mod sample;
mod why;

use arc_spec::{
    Action, Cost, Digest, Entry, GrantId, Meter, Mount, Net, Options, Order, Outcome, Plea, Terms,
    Text, Usage,
};

pub(crate) use self::sample::sample;
use crate::host::*;

impl Host {
    /// The first entry of a request to the place that is at `at` on the mount of `grant`.
    pub(crate) fn request(&self, method: &str, at: &str, grant: GrantId) -> Entry {
        let top = at.split('/').nth(1).unwrap();
        let mount = &self.state.mount(top).unwrap().mount;
        let url = format!("{}{}", mount.source, &at[1 + top.len()..]);
        let secret = mount.options.secret.clone();
        Entry {
            net: Some(Box::new(Net { method: method.into(), url, secret, ..Net::default() })),
            reserved: Cost::of(Meter::Calls, 1),
            ..self.act(Action::NetRequest, at, grant, 0)
        }
    }

    /// Asks about `request`, has the owner say yes, and returns it as it may then be sent.
    pub(crate) fn approved(&mut self, request: Entry) -> Entry {
        let asked = self.add(question(&request));
        self.order(Order::Approve(hash(&asked)));
        using(&asked, request)
    }

    pub(crate) fn mark(&self, top: &str) -> Entry {
        Entry { path: Some(path(top)), ..self.lifecycle(Action::ComputerMark, SESSION, None) }
    }

    pub(crate) fn plea(&self, purpose: &str) -> Entry {
        let (target, allow) = ("https://pypi.test".into(), vec!["read".into()]);
        let plea = Some(Box::new(Plea { target, allow, purpose: purpose.into() }));
        Entry { plea, ..self.lifecycle(Action::GrantRequest, SESSION, None) }
    }

    /// Attaches `mount`, and grants writing to all of it.
    pub(crate) fn open(&mut self, mount: Mount) -> GrantId {
        let terms: Terms = writable(mount.path.as_str());
        self.order(Order::Mount(mount));
        self.grant(&terms)
    }
}

pub(crate) fn site(name: &str, source: &str) -> Mount {
    Mount { source: Text::from_bytes(source.as_bytes()), ..mount(name) }
}

/// The result of a request that got `status`, with no body either way.
pub(crate) fn answered(request: &Entry, status: u16) -> Entry {
    let result = Entry { cost: Cost::of(Meter::Calls, 1), ..request.sequel(Outcome::Ok) };
    with_net(result, |net| net.status = Some(status))
}

/// The result of a request that was sent, and never answered.
fn lost(request: &Entry) -> Entry {
    let result = Entry { cost: Cost::of(Meter::Calls, 1), ..request.sequel(Outcome::Failed) };
    with_net(result, |net| net.unknown = net.is_effect())
}

/// The result of a call to a model that sent 2 bytes, got 5, and used 100 tokens for $0.0005.
fn completed(request: &Entry) -> Entry {
    let mut result = with_net(answered(request, 200), |net| {
        let model = Some("small-1".into());
        (net.sent, net.received) = (Some(Digest::of(b"hi")), Some(Digest::of(b"hello")));
        net.usage =
            Some(Usage { model, input: 60, output: 10, cache_read: 30, ..Usage::default() });
    });
    (result.cost[Meter::Write], result.cost[Meter::Read]) = (2, 5);
    (result.cost[Meter::Tokens], result.cost[Meter::MicroUsd]) = (100, 500);
    result
}

pub(crate) fn with_net(mut entry: Entry, change: impl FnOnce(&mut Net)) -> Entry {
    change(entry.net.as_mut().unwrap());
    entry
}

pub(crate) fn question(request: &Entry) -> Entry {
    Entry {
        action: Action::ApprovalRequest,
        outcome: Outcome::Ok,
        grant: None,
        reserved: Cost::default(),
        content: Some(Digest::of(b"POST https://mail.test/send\n\nDear Bo")),
        ..request.clone()
    }
}

pub(crate) fn using(asked: &Entry, request: Entry) -> Entry {
    Entry { content: asked.content, approval: Some(asked.seq), ..request }
}

pub(crate) fn hash(entry: &Entry) -> Digest {
    Digest::of(line(entry).as_bytes())
}

pub(crate) fn sensitive(mount: Mount) -> Mount {
    Mount { options: Options { sensitive: true, ..mount.options }, ..mount }
}

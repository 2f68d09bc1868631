//! The valid history of the vectors. It ends with something of each kind to abuse.

use std::sync::LazyLock;

use arc_spec::{Action, Digest, Entry, GrantId, Meter, Order, Outcome, Terms, Text};

use crate::host::*;

#[derive(Clone)]
pub(crate) struct Sample {
    pub(crate) host: Host,
    /// Writes `/repo` but for some patterns, with 100 bytes to write and 1000 a day to read.
    pub(crate) repo: GrantId,
    /// `AGENT`'s part of it: reads `/repo/src`.
    pub(crate) derived: GrantId,
    pub(crate) expired: GrantId,
    pub(crate) revoked: GrantId,
    /// `AGENT`'s part of the revoked one.
    pub(crate) orphan: GrantId,
    /// Had 10 bytes to write, on a mount that ended with its run.
    pub(crate) lapsed: GrantId,
    /// Unsettled, under `lapsed`, with 4 bytes reserved.
    pub(crate) pending: Entry,
    /// Settled, under `repo`, for 40 bytes.
    pub(crate) settled: Entry,
}

pub(crate) fn sample() -> Sample {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(build);
    SAMPLE.clone()
}

fn build() -> Sample {
    let (mut host, agent) = (Host::new(), key(AGENT).did());
    host.mount("repo");
    let repo = host.grant(&Terms {
        hide: hide(&[".env", "build/", "conf/key"]),
        budgets: vec![budget(Meter::Write, 100, None), budget(Meter::Read, 1000, Some(86400))],
        expires: Some(START + 30 * 86400),
        purpose: Some("fix failing tests".into()),
        ..writable("/repo")
    });
    let part = Terms { parent: Some(repo), expires: Some(START + 3600), ..readable("/repo/src") };
    let derived = host.add(host.delegated(&part, HOST, &agent)).grant.unwrap();
    host.mount("docs");
    let expired = host.grant(&Terms { expires: Some(START + 60), ..readable("/docs") });
    let revoked = host.grant(&writable("/docs/drafts"));
    let part = Terms { parent: Some(revoked), ..readable("/docs/drafts") };
    let orphan = host.add(host.delegated(&part, HOST, &agent)).grant.unwrap();
    host.mount_for_run("out", SESSION, "r1");
    let budgets = vec![budget(Meter::Write, 10, None)];
    let lapsed = host.grant(&Terms { budgets, ..writable("/out") });

    host.now += 1;
    let start = host.lifecycle(Action::SandboxStart, SESSION, None);
    host.add(Entry { backend: Some("namespace".into()), image: Some("host".into()), ..start });
    host.add(Entry {
        content: Some(Digest::of(b"a program")),
        executable: Some(Text::from_bytes(b"/usr/bin/make")),
        ..host.lifecycle(Action::RunStart, SESSION, Some("r1"))
    });
    let read = host.act(Action::FileRead, "/docs/caf\\xe9\n.md", expired, 5);
    host.add(Entry { content: Some(Digest::of(b"hello")), ..read });
    host.add(Entry { actor: agent, ..host.act(Action::FileRead, "/repo/src/a.c", derived, 600) });
    host.add(Entry {
        outcome: Outcome::Denied,
        grant: None,
        reason: Some("hidden".into()),
        ..host.act(Action::FileRead, "/repo/.env", repo, 0)
    });
    let settled = host.add(host.act(Action::FileWrite, "/repo/a.o", repo, 64));
    host.add(Entry { cost: written(40), ..settled.sequel(Outcome::Ok) });
    let pending = host.add(host.act(Action::FileWrite, "/out/log", lapsed, 4));

    host.now += 59;
    host.add(Entry { status: Some(0), ..host.lifecycle(Action::RunEnd, SESSION, Some("r1")) });
    host.order(Order::Revoke(revoked));
    Sample { host, repo, derived, expired, revoked, orphan, lapsed, pending, settled }
}

//! The valid history of the network's vectors, and the points in it from which forgeries branch.

use std::sync::LazyLock;

use arc_spec::Allow;

use super::*;

pub(crate) struct Sample {
    /// Before the mark.
    pub(super) open: Host,
    pub(super) marked: Host,
    /// After the owner has settled the unknown effect and lifted the mark.
    pub(crate) end: Host,
    pub(super) grants: Grants,
    /// Its result is in, under `tokens`.
    pub(super) called: Entry,
    /// Unsettled, under `model`.
    pub(super) calling: Entry,
    /// Unsettled, under `paste`, with 4 bytes reserved.
    pub(super) upload: Entry,
    /// An unsettled write under `out`.
    pub(super) writing: Entry,
    /// Approved, and unsettled.
    pub(super) sending: Entry,
    /// The first entry of the effect that is unknown.
    pub(super) unknown: Entry,
    pub(super) questions: Questions,
    pub(super) mark: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Grants {
    /// On the cleared mount `/model`, with dollars to spare.
    pub(super) model: GrantId,
    /// On the same mount, and all spent.
    pub(super) tokens: GrantId,
    pub(super) dollars: GrantId,
    /// Reads `/paste`, and has made its one call.
    pub(super) counted: GrantId,
    pub(super) reader: GrantId,
    pub(super) paste: GrantId,
    /// Writes `/mail` with approval, for a dollar a day.
    pub(super) mail: GrantId,
    /// `AGENT`'s part of it, which does not itself ask.
    pub(super) helper: GrantId,
    /// Reads the tunnel `/ssh`.
    pub(super) ssh: GrantId,
    /// On the sensitive folder `/hr`.
    pub(super) hr: GrantId,
    /// On the sensitive site `/crm`.
    pub(super) crm: GrantId,
    /// On the plain folder `/out`.
    pub(super) out: GrantId,
}

/// Each is about a POST to `/mail/send`, but for `socket`.
pub(super) struct Questions {
    pub(super) used: Entry,
    pub(super) approved: Entry,
    pub(super) waiting: Entry,
    pub(super) denied: Entry,
    /// An approved WebSocket to `/paste`.
    pub(super) socket: Entry,
}

pub(crate) fn sample() -> &'static Sample {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(build);
    &SAMPLE
}

fn build() -> Sample {
    let mut host = Host::new();
    let grants = grant_all(&mut host);
    host.now += 1;
    host.add(host.lifecycle(Action::SandboxStart, SESSION, None));
    let [called, _] = [grants.tokens, grants.dollars].map(|grant| {
        let call = host.add(host.request("POST", "/model/messages", grant));
        host.add(completed(&call));
        call
    });
    let get = host.add(host.request("GET", "/paste/a", grants.counted));
    host.add(answered(&get, 404));
    let unknown = host.add(with_net(host.request("POST", "/paste/new", grants.paste), |net| {
        net.idempotency = Some(Digest::of(b"https://paste.test order-1"));
    }));
    host.add(Entry { reason: Some("the connection was lost".into()), ..lost(&unknown) });

    let send = host.request("POST", "/mail/send", grants.mail);
    let [used, approved, waiting, denied] = [(); 4].map(|()| host.add(question(&send)));
    let socket = host.add(question(&host.request(Net::WEBSOCKET, "/paste", grants.paste)));
    for asked in [&used, &approved, &socket, &denied] {
        host.order(Order::Approve(hash(asked)));
    }
    host.order(Order::Deny(hash(&denied)));
    let sending = host.add(using(&used, send));
    host.add(host.plea("install pytest"));
    let calling = host.add(host.request("POST", "/model/messages", grants.model));
    let upload = host.request("PUT", "/paste/big", grants.paste);
    let upload = host.add(Entry { reserved: upload.reserved.plus(written(4)), ..upload });
    let writing = host.add(host.act(Action::FileWrite, "/out/a", grants.out, 4));
    let open = host.clone();

    let mark = host.add(host.mark("/hr")).seq;
    host.add(host.act(Action::FileRead, "/hr/pay.csv", grants.hr, 9));
    host.add(completed(&calling));
    let lookup = host.add(host.request("GET", "/crm/people", grants.crm));
    let marked = host.clone();

    host.add(answered(&lookup, 200));
    host.order(Order::Settle { began: unknown.seq, happened: false });
    host.order(Order::Unmark(mark));
    let questions = Questions { used, approved, waiting, denied, socket };
    Sample {
        open,
        marked,
        end: host,
        grants,
        called,
        calling,
        upload,
        writing,
        sending,
        unknown,
        questions,
        mark,
    }
}

fn grant_all(host: &mut Host) -> Grants {
    let limited = |terms, meter, limit, period| Terms {
        budgets: vec![budget(meter, limit, period)],
        ..terms
    };
    let secret = |name: &str| Options { secret: Some(name.into()), ..Options::default() };
    let env = [("MODEL_TOKEN".into(), "$MODEL_KEY".into())].into();
    let options = Options { cleared: true, env, ..secret("MODEL_KEY") };
    for mount in [
        Mount { options, ..site("model", "https://model.test/v1") },
        Mount { options: secret("MAIL_KEY"), ..site("mail", "https://mail.test") },
        site("paste", "https://paste.test"),
        site("ssh", "tcp://git.test:22"),
        site("web", "web"),
    ] {
        host.order(Order::Mount(mount));
    }
    let asking = Terms { ask: Allow { write: true, exec: false }, ..writable("/mail") };
    let mail = host.grant(&limited(asking, Meter::MicroUsd, 1_000_000, Some(86400)));
    let part = Terms { parent: Some(mail), ..writable("/mail") };
    Grants {
        mail,
        helper: host.add(host.delegated(&part, HOST, &key(AGENT).did())).grant.unwrap(),
        model: host.grant(&limited(writable("/model"), Meter::MicroUsd, 5_000_000, None)),
        tokens: host.grant(&limited(writable("/model"), Meter::Tokens, 80, None)),
        dollars: host.grant(&limited(writable("/model"), Meter::MicroUsd, 500, Some(3600))),
        counted: host.grant(&limited(readable("/paste"), Meter::Calls, 1, None)),
        reader: host.grant(&readable("/paste")),
        paste: host.grant(&writable("/paste")),
        ssh: host.grant(&readable("/ssh")),
        hr: host.open(sensitive(mount("hr"))),
        crm: host.open(sensitive(site("crm", "https://crm.test"))),
        out: host.open(mount("out")),
    }
}

//! What may be mounted where, and what a new host must supply again.

use arc_spec::Action::{MountBind, RunStart};
use arc_spec::vault::Vault;
use arc_spec::{Digest, Entry, Mount, Mounted, Options, Order, Text};

use crate::host::*;
use crate::network::site;

pub(crate) fn vault(name: &str) -> Vault {
    Vault { name: name.into(), check: Digest::of(name.as_bytes()), key: "k".into(), trust: vec![] }
}

fn for_run(run: &str, mount: Mount) -> Mount {
    Mount { id: run.into(), run: Some(run.into()), ..mount }
}

#[test]
fn a_mount_that_could_mislead_is_refused() {
    let mut host = Host::new();
    let secret = Options { secret: Some("KEY".into()), ..Options::default() };
    for (order, words) in [
        (Order::Mount(mount("")), "beneath the root"),
        (Order::Mount(for_run("r", mount("m"))), "a session exactly if"),
        (Order::Mount(site("m", "https://API.test:443")), "one spelling"),
        (Order::Mount(Mount { options: secret, ..site("m", "web") }), "any host"),
        (Order::Unmount("m".into()), "no mount m"),
    ] {
        host.refuses(host.ordered(order), words);
    }
    host.order(Order::Mount(site("m", "web")));
    host.refuses(host.ordered(Order::Grant(host.owners_grant(&writable("/m")))), "only be read");
}

#[test]
fn two_mounts_share_a_path_only_if_they_agree_and_one_is_for_a_run() {
    let lasting = |mount| Mounted::new(mount, None);
    let brief = |session: &str, mount| Mounted::new(for_run("r", mount), Some(session.into()));
    let other = || site("m", "/srv/other");
    for (a, b, clashes) in [
        (lasting(mount("m")), lasting(mount("m")), true),
        (lasting(mount("m")), brief("a", mount("m")), false),
        (lasting(mount("m")), brief("a", other()), true),
        (brief("a", mount("m")), brief("a", other()), true),
        (brief("a", mount("m")), brief("b", other()), false),
    ] {
        assert_eq!([a.clashes_with(&b), b.clashes_with(&a)], [clashes; 2], "{a:?} and {b:?}");
    }
}

#[test]
fn a_rehearsed_mount_belongs_to_its_session_and_cannot_be_bound() {
    let mut host = Host::new();
    let order = *host.ordered(Order::Mount(for_run("r", mount("m")))).order.unwrap();
    let entry = host.state.clone().rehearse(order, Some(SESSION), host.time()).unwrap();
    host.add(entry);
    host.add(host.lifecycle(RunStart, SESSION, Some("r")));
    host.mount("lasting");
    let source = Some(Text::from_bytes(b"/srv/new"));
    host.refuses(Entry { path: Some(path("/m")), source, ..host.own(MountBind) }, "binds no mount");
}

#[test]
fn a_new_host_binds_whatever_reaches_into_it() {
    let needs = |source| Mounted::new(site("m", source), None).needs_binding();
    for source in ["/srv", "mcp:server", "http://localhost", "https://10.0.0.1"] {
        assert!(needs(source), "{source}");
    }
    for source in ["memory:", "vault:v", "https://api.test", "web"] {
        assert!(!needs(source), "{source}");
    }
}

#[test]
fn a_vault_keeps_its_key_and_is_never_kept_in_the_clear() {
    let mut host = Host::new();
    host.refuses(host.ordered(Order::Mount(site("m", "vault:a"))), "no vault named a");
    let again = Vault { key: "for another owner's key".into(), ..vault("b") };
    for vault in [vault("a"), vault("b"), again.clone()] {
        host.order(Order::Vault(vault));
    }
    assert_eq!(host.state.vaults(), [vault("a"), again]);
    let rekeyed = Vault { check: Digest::of(b""), ..vault("a") };
    host.refuses(host.ordered(Order::Vault(rekeyed)), "keeps its key");

    let options = Options { keep: true, ..Options::default() };
    host.refuses(host.ordered(Order::Mount(Mount { options, ..site("m", "vault:a") })), "clear");
    host.order(Order::Mount(site("m", "vault:a")));
}

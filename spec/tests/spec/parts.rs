//! The parts of its grants that an agent may pass on.

use arc_spec::{Budget, Invalid, Meter, Order, Subject, Terms};

use crate::host::*;
use crate::network::site;

const HOUR: Option<u32> = Some(3600);
const DAY: Option<u32> = Some(86400);

fn derive(host: &Host, wanted: &Terms) -> Result<Terms, Invalid> {
    host.state.derive(Subject { actor: &host.did(), session: SESSION, time: host.time() }, wanted)
}

#[test]
fn a_part_names_a_parent_that_is_in_force_and_ends_with_it() {
    let mut host = Host::new();
    host.mount("m");
    host.grant(&Terms { expires: Some(START + 1), ..readable("/m") });
    let expires = Some(START + 60);
    let parent = Some(host.grant(&Terms { expires, ..readable("/m") }));
    assert_eq!(host.state.grants()[1].issued(), host.time());
    host.now += 1;
    assert_eq!(host.state.next_expiry(host.time()).map(|time| time.seconds()), expires);
    let wanted = Terms { mount: String::new(), ..readable("/m/a") };
    assert_eq!(derive(&host, &wanted), Ok(Terms { expires, parent, ..readable("/m/a") }));
    assert_refused(derive(&host, &writable("/m/a")), "allows only read");
    assert_refused(derive(&host, &readable("/n")), "no grant that covers /n");
}

#[test]
fn a_part_s_budget_is_no_larger_than_one_that_binds_it() {
    let limited = |budget: Budget| Terms { budgets: vec![budget], ..readable("/m") };
    // What the parent has 10 of, what is asked for, and whether the host and a replay take it.
    for (above, (meter, limit, period), derives, replays) in [
        (None, (Meter::Read, 10, None), true, true),
        (None, (Meter::Read, 11, None), false, false),
        (None, (Meter::Read, 11, DAY), false, false),
        (None, (Meter::Write, 11, None), true, true),
        (DAY, (Meter::Read, 11, DAY), false, false),
        (DAY, (Meter::Read, 11, None), true, true),
        (DAY, (Meter::Read, 11, HOUR), false, true),
        (DAY, (Meter::Read, 10, HOUR), true, true),
        (DAY, (Meter::Read, 9, HOUR), true, true),
        (DAY, (Meter::Write, 11, HOUR), true, true),
        (HOUR, (Meter::Read, 11, DAY), true, true),
    ] {
        let mut host = Host::new();
        host.mount("m");
        let parent = Some(host.grant(&limited(budget(Meter::Read, 10, above))));
        let part = Terms { parent, ..limited(budget(meter, limit, period)) };
        let derived = derive(&host, &part).is_ok();
        let replayed = host.try_add(host.delegated(&part, HOST, &key(AGENT).did())).is_ok();
        assert_eq!((derived, replayed), (derives, replays), "{above:?}, {:?}", part.budgets);
    }
}

#[test]
fn a_server_gets_the_whole_of_what_is_held_for_it_and_nothing_else() {
    let mut host = Host::new();
    host.mount("m");
    host.mount_for_run("side", "another session", "r");
    host.order(Order::Mount(site("s", "mcp:server")));
    let lent = |at| Terms { server: Some(path("/s")), ..readable(at) };
    host.grant(&readable("/m"));
    host.grant(&Terms { server: Some(path("/t")), ..readable("/m") });
    host.grant(&lent("/side"));
    host.grant(&Terms { expires: Some(START), ..lent("/m/old") });
    let budgets = vec![budget(Meter::Read, 1, None)];
    let parent = Some(host.grant(&Terms { hide: hide(&["a"]), budgets, ..lent("/m") }));
    let whole = Terms { parent, ..lent("/m") };
    host.add(host.delegated(&whole, HOST, &key(AGENT).did()));

    let subject = Subject { actor: &host.did(), session: SESSION, time: host.time() };
    assert_eq!(host.state.held_for(subject, &path("/s")), [whole]);
}

#[test]
fn a_grant_shows_all_of_a_folder_only_if_no_pattern_could_hide_a_file_there() {
    let terms = Terms { hide: hide(&["private/", "/t/1.json"]), ..readable("/m") };
    let grant = Host::new().owners_grant(&terms);
    let shown = ["/m/u", "/m/t", "/m/private", "/n"].map(|at| grant.shows_all(&path(at), ".json"));
    assert_eq!(shown, [true, false, false, false]);
    assert!(!grant.is_uniform() && Host::new().owners_grant(&readable("/m")).is_uniform());
}

//! What a marked computer may still do. What it may not is among the forgeries.

use super::*;

#[test]
fn a_mark_leaves_reading_files_and_what_is_cleared_or_sensitive() {
    let (s, mut host) = (sample(), sample().marked.clone());
    assert_eq!(host.state.mark().map(|mark| (mark.seq, mark.path.as_str())), Some((s.mark, "/hr")));
    host.add(host.act(Action::FileRead, "/out/a", s.grants.out, 1));
    host.add(host.act(Action::FileWrite, "/hr/notes", s.grants.hr, 1));
    host.add(host.request("POST", "/crm/people", s.grants.crm));
    host.add(host.request("POST", "/model/messages", s.grants.model));
    host.add(Entry { cost: written(4), ..s.writing.sequel(Outcome::Ok) });
    host.add(lost(&s.upload));
}

#[test]
fn a_mark_outlasts_its_mount_and_binds_every_session() {
    let (s, mut host) = (sample(), sample().marked.clone());
    host.order(Order::Unmount("hr".into()));
    host.add(host.lifecycle(Action::SandboxStop, SESSION, None));
    let get = host.request("GET", "/paste", s.grants.reader);
    host.refuses(Entry { session: Some("side".into()), ..get }, "computer is marked");
}

#[test]
fn an_unmark_holds_until_the_next_mark() {
    let (s, mut host) = (sample(), sample().end.clone());
    let post = host.request("POST", "/paste", s.grants.paste);
    host.add(post.clone());
    host.add(host.mark("/crm"));
    host.refuses(post, "computer is marked");
    host.refuses(host.ordered(Order::Unmark(s.mark)), "not the computer's mark");
}

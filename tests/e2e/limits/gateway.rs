//! What a client or an upstream can ask too much of the gateway.

use super::{check_inside, endless};
use crate::lab::Lab;
use crate::network::upstream::{Upstream, reply};

const JSON: &str = "content-type: application/json\r\n\r\n";
const EVENTS: &str = "content-type: text/event-stream\r\n\r\n";

#[test]
fn a_request_or_a_reply_is_refused_and_the_keeper_lives_on() {
    let upstream = Upstream::new(|seen, out| match seen.line.split_once(' ').unwrap().1 {
        "/head" => endless(out, "a: ", "a"),
        "/headers" => endless(out, "", "a: a\r\n"),
        "/never" => {}
        "/v1/messages?json" => endless(out, &format!(r#"{JSON}{{"usage":["#), "0,"),
        "/v1/messages?deep" => endless(out, JSON, "["),
        "/v1/messages?event" => endless(out, &format!("{EVENTS}data: "), "a"),
        "/file" => endless(out, "\r\n", "a"),
        _ => reply(out, 200, "", "ok"),
    });
    let (lab, to) = (Lab::in_memory(), upstream.flag());
    lab.host(&format!(
        "arc create c; arc mount c /api http://api.test {to} --allow write,exec --keep
        arc mount c /ask http://ask.test {to} --allow write --ask write
        arc mount c /model http://model.test {to} --allow write --budget tokens=1000000"
    ))
    .ok();
    // curl looks each name up on a thread of its own.
    let at_once = |what| {
        let curl = "curl -sSf --no-progress-meter -Z --parallel-immediate --parallel-max 300";
        format!("ulimit -d unlimited; ! {curl} --fail-early {what}")
    };
    let [asks, connections] = ["-d a ask.test/[1-65]", "api.test/never#[1-257]"].map(at_once);
    let streamed =
        |kind| format!("curl -sN -d '{{}}' api.test/v1/messages?{kind} | head -c 40M | wc -c >&2");
    let [json, deep, event] = ["json", "deep", "event"].map(streamed);
    let rows = [
        (r"curl -sSf api.test/$(text 66000)", 22, "414"),
        (r"curl -sSf -H a:$(text 66000) api.test", 22, "431"),
        (r"many 129 'h%d: a' | curl -sSf -H @- api.test", 22, "431"),
        (r"many 9999 'h%d: a' | curl -sSf -H @- api.test", 22, "431"),
        (r"curl -sSf -X $(text 33) api.test", 22, "400"),
        (r"curl -sSf api.test/head", 22, "502"),
        (r"curl -sSf api.test/headers", 22, "502"),
        (r"curl -sSf -T /dev/zero ask.test", 22, "413"),
        (r"curl -sSf -X POST -T /dev/zero model.test/v1/messages", 22, "413"),
        (r"crumbs | curl -sSf -X POST -T - model.test/v1/messages >&2", 0, "ok"),
        (r"crumbs | /world/api/.request", 1, "more than 250000 values"),
        (r"cat /world/api/file", 1, "File too large"),
        (&json, 0, "41943040"),
        (&deep, 0, "41943040"),
        (&event, 0, "41943040"),
        (&asks, 0, "403"),
        (&connections, 0, "aborted"),
    ];
    check_inside(&lab, 120, &rows);
}

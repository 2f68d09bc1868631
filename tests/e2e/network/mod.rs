//! The gateway, from a real sandbox to servers on loopback. `tests/agents` adds TLS and real clients.

mod approvals;
mod budgets;
mod effects;
mod files;
mod marks;
mod reach;
mod secrets;
pub(crate) mod upstream;
mod why;

use serde_json::Value;

use self::upstream::Upstream;
use crate::lab::Lab;

const KEY: &str = "sk-made-up-0123456789";
/// What an Anthropic model answers, at 120 tokens.
const MESSAGE: &str = r#"{"type":"message","model":"scripted-1","content":[],"usage":{"input_tokens":70,"output_tokens":20,"cache_read_input_tokens":30}}"#;
/// Calls that model from a sandbox.
const CALL: &str = r#"curl -s api.test/v1/messages -d '{"model":"scripted-1","max_tokens":100}'"#;

/// A lab whose computer `c` has `upstream` as `http://api.test` at `/api`, and that grant's ID.
fn mounted(upstream: &Upstream, terms: &str) -> (Lab, String) {
    let lab = Lab::with_computer();
    let grant = lab.arc(&format!("mount c /api http://api.test {} {terms}", upstream.flag())).ok();
    (lab, grant)
}

fn model() -> Upstream {
    Upstream::new(|_, out| upstream::reply(out, 200, "content-type: application/json\r\n", MESSAGE))
}

/// The status and the `error` of a request, made with these arguments of curl, that is refused.
#[track_caller]
fn refusal(lab: &Lab, arguments: &str) -> (u16, Value) {
    let answer = lab.run("c", &format!("curl -s -w '\\n%{{http_code}}' {arguments}")).ok();
    let (body, status) = answer.rsplit_once('\n').unwrap();
    let body: Value = serde_json::from_str(body).unwrap_or_else(|_| panic!("no refusal: {answer}"));
    assert!(body["error"]["message"].is_string(), "{body}");
    (status.parse().unwrap(), body["error"].clone())
}

/// Checks that a request gets 403, with this type.
#[track_caller]
fn refused(lab: &Lab, arguments: &str, kind: &str) {
    let (status, error) = refusal(lab, arguments);
    assert_eq!((status, &error["type"]), (403, &kind.into()), "{error}");
}

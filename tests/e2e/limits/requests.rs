//! What a client of `arc serve` can ask too much of.

use super::{CAPPED, capped, check};
use crate::lab::Lab;
use crate::server::Server;

#[test]
fn a_client_is_refused_and_the_server_lives_on() {
    let lab = Lab::with_computer();
    let mut serve = lab.command("bash");
    serve.args(["-ec", &format!("{CAPPED}exec arc serve --listen 127.0.0.1:0")]);
    let server = Server::of(serve, lab.arc("token create").ok());
    let rows = [
        (r"api /v1/computers/c/log?last=10001", 22, "at most 10000"),
        (r"api /v1/computers/c/sessions/main/messages?limit=1001", 22, "at most 1000"),
        (r"api /v1/computers/c/sessions/main/messages/1?wait=301s", 22, "5m or less"),
        (r"api /v1/computers/c/proof?why=$(seq -s, 17)", 22, "at most 16"),
        (
            r"api /v1/computers/c/orders -H content-type:application/json -X POST -T /dev/zero",
            22,
            "too large",
        ),
        (r"api /v1/bundles -X POST -T /dev/zero", 22, "not an arc bundle"),
        (r"api /v2/sandboxes?limit=101", 22, "1 to 100 items"),
        (
            r#"api /sandboxes --json '{"templateID": "c", "metadata": {"a": "'$(text 33000)'"}}'"#,
            22,
            "over 32768 bytes",
        ),
        (
            r#"echo '{"templateID": "c", "envVars": {"A": "'$(text 263000)'"}}' | api /sandboxes --json @-"#,
            22,
            "over 262144 bytes",
        ),
    ];
    let Server { url, key, .. } = &server;
    let api = format!(
        r#"api() {{ curl -sS --fail-with-body -m 60 -H 'x-api-key: {key}' "{url}$@" >&2; }}"#
    );
    check(&rows, |script| capped(&lab, &format!("{api}; {script}")));
    server.ok(&lab, "GET /v1/computers/c", None);
}

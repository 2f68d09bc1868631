//! Servers behind a mount that send too much.

use serde_json::{Value, json};

use super::{check_inside, endless};
use crate::databases::Shop;
use crate::lab::Lab;
use crate::network::upstream::{Upstream, reply};

#[test]
fn postgres() {
    let schema = "CREATE TABLE big (id int PRIMARY KEY, a text);
        INSERT INTO big VALUES (1, repeat('a', 70000000))";
    let Some(shop) = Shop::postgres(schema) else { return };
    shop.lab.arc(&format!("mount c /db {} --allow write,exec", shop.source())).ok();
    let rows = [
        (
            r#"/world/db/query "select repeat('a', 9999) from generate_series(1, 1999)""#,
            1,
            "16 MiB",
        ),
        (r"/world/db/query 'select generate_series(1, 1e12)'", 1, "ask for less"),
        (
            r#"/world/db/query "select $(many 999 'null a%d,') 1 from generate_series(1, 9999)""#,
            1,
            "ask for less",
        ),
        (r#"/world/db/query "select repeat('a', 99000000)""#, 1, "too large"),
        (
            r#"/world/db/query "select ('[' || repeat('0,', 7000000) || '0]')::json" | wc -c >&2"#,
            0,
            "1400",
        ),
        (
            r#"/world/db/query "select (repeat('[', 9000) || repeat(']', 9000))::json" | wc -c >&2"#,
            0,
            "180",
        ),
        (r"crumbs | /world/db/query", 1, "more than 250000 values"),
        (
            r"crumbs | cat >/world/db/big/2.json || { cat /world/.self/errors >&2; false; }",
            1,
            "250000 values",
        ),
        (r"cat /world/db/big/1.json || { cat /world/.self/errors >&2; false; }", 1, "too large"),
    ];
    check_inside(&shop.lab, 120, &rows);
}

#[test]
fn a_bucket() {
    let upstream = Upstream::new(|seen, out| {
        let more =
            "<IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>";
        match &seen.line {
            line if line.contains("/empty") => {
                reply(out, 200, "", &format!("<ListBucketResult>{more}</ListBucketResult>"));
            }
            line if line.contains("/deep") => reply(out, 200, "", &"<a>".repeat(2 << 20)),
            line if line.starts_with("HEAD") => reply(out, 200, "", ""),
            _ => endless(out, "\r\n<ListBucketResult>", "<Contents><Key>f</Key></Contents>"),
        }
    });
    let (lab, port) = (Lab::in_memory(), upstream.port);
    lab.host(&format!(
        "arc create c; for name in empty deep endless; do
            arc mount c /$name s3://$name?endpoint=http://127.0.0.1:{port} --allow write
        done"
    ))
    .ok();
    let why = |script| format!("{script} || {{ cat /world/.self/errors >&2; false; }}");
    let scripts =
        ["ls /world/empty", "ls /world/deep", "ls /world/endless", "cat /world/endless/f"].map(why);
    let said = ["does not end", "no listing", "over", "too large"];
    let rows: Vec<_> = scripts.iter().zip(said).map(|(it, said)| (it.as_str(), 1, said)).collect();
    check_inside(&lab, 120, &rows);
}

#[test]
fn an_mcp_server() {
    let lab = Lab::new();
    lab.write("../server/greedy.py", include_str!("../../mcp/greedy.py"));
    let server = lab.host("chmod +x ../server/greedy.py; realpath ../server/greedy.py").ok();
    lab.host(&format!("arc create c; arc mount c /s mcp:{server} --allow exec")).ok();
    let rows = [
        (r"ls /world/s/resources || { cat /world/.self/errors >&2; false; }", 1, "20000 names"),
        (r"ls /world/s/prompts || { cat /world/.self/errors >&2; false; }", 1, "1000 pages"),
        (r"/world/s/tools/endless {}", 1, "more than 16777216 bytes"),
        (r"/world/s/tools/deep {}", 1, "answer has more than 100 levels"),
        (r"/world/s/tools/crumbs {}", 1, "answer has more than 250000 values"),
        (r"crumbs | /world/s/tools/plain", 1, "more than 250000 values"),
        (r"/world/s/tools/asks {}", 1, "more than 64 requests"),
        (r"/world/s/tools/plain --help | wc -c >&2", 0, "65"),
        (r"/world/s/tools/plain {} >&2", 0, "fine"),
    ];
    check_inside(&lab, 120, &rows);
}

#[test]
fn an_mcp_server_over_http() {
    let upstream = Upstream::new(|seen, out| {
        let asked: Value = serde_json::from_str(&seen.body).unwrap_or_default();
        let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
        let (kind, start) = match seen.line.ends_with("/events") {
            true => ("content-type: text/event-stream\r\n", "data: "),
            false => ("content-type: application/json\r\n", ""),
        };
        let result = match asked["params"]["name"].as_str().or(asked["method"].as_str()) {
            _ if asked["id"].is_null() => return reply(out, 202, "", ""),
            Some("initialize") => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "greedy", "version": "1"},
            }),
            Some("tools/list") => json!({"tools": (["endless", "crumbs"].map(tool))}),
            Some("endless") => return endless(out, &format!("{kind}\r\n{start}"), "a"),
            Some("crumbs") => json!({"a": vec![0; 250_000]}),
            _ => json!({}),
        };
        let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": result});
        reply(out, 200, kind, &format!("{start}{answer}\n\n"));
    });
    let (lab, port) = (Lab::in_memory(), upstream.port);
    lab.host(&format!(
        "arc create c; for way in json events; do
            arc mount c /$way mcp+http://127.0.0.1:{port}/$way --allow exec
        done"
    ))
    .ok();
    let rows = [
        (r"/world/json/tools/endless {}", 1, "16777216 bytes"),
        (r"/world/json/tools/crumbs {}", 1, "more than 250000 values"),
        (r"/world/events/tools/endless {}", 1, "16777216 bytes"),
        (r"/world/events/tools/crumbs {}", 1, "more than 250000 values"),
    ];
    check_inside(&lab, 120, &rows);
}

//! Reading one row from a sandbox, in a table of a thousand rows and in one of a million.
//!
//! The tables take turns, and no row is read twice, so no cache of arc's or the kernel's has it.

#[path = "../../e2e/databases/server.rs"]
mod server;

use self::server::{PASSWORD, Server, VERSIONS};
use crate::Lab;
use crate::report::Row;

const ROUNDS: usize = 900;
/// Differences under a quarter are noise.
const TARGET: f64 = 1.25;
const TABLES: [(&str, usize); 2] = [("thousand", 1000), ("million", 1_000_000)];
/// Prints the microseconds of each read, for each table. The stride is coprime to both sizes.
const READER: &str = "
import json, sys, time
folder, rounds, *sizes = sys.argv[1:]
samples = {size: [] for size in sizes}
for turn in range(int(rounds)):
    for size in sizes[::1 if turn % 2 else -1]:
        name, count = size.split('=')
        key = turn * 104729 % int(count) + 1
        start = time.perf_counter()
        with open(f'{folder}/{name}/{key}.json', 'rb') as file:
            row = file.read()
        samples[size].append((time.perf_counter() - start) * 1e6)
        assert json.loads(row)['id'] == key
print(json.dumps(list(samples.values())))";

pub(crate) fn run(lab: &Lab) {
    let fill = |(name, count)| {
        format!(
            "CREATE TABLE {name} (id INTEGER PRIMARY KEY, item TEXT);
            INSERT INTO {name} WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
                SELECT i, 'item ' || i FROM n; ANALYZE {name};"
        )
    };
    let (schema, server) = (TABLES.map(fill).concat(), Server::start(VERSIONS.as_ref()));
    server.sql(&schema);
    assert!(lab.command("sqlite3", "shop.db").arg(&schema).status().unwrap().success());
    lab.run(&lab.arc, "create c");
    let store = format!("echo {PASSWORD} | \"$0\" secret set c PGPASSWORD");
    assert!(lab.command("sh", "-c").arg(store).arg(&lab.arc).status().unwrap().success());
    lab.run(&lab.arc, "mount c /SQLite sqlite:shop.db");
    lab.run(&lab.arc, &format!("mount c /PostgreSQL {} --secret PGPASSWORD", server.url()));

    for database in ["SQLite", "PostgreSQL"] {
        let mut reader = lab.command(&lab.arc, "run c -- python3 -c");
        reader.args([READER, &format!("/world/{database}"), &ROUNDS.to_string()]);
        let output =
            reader.args(TABLES.map(|(name, count)| format!("{name}={count}"))).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let [small, large]: [Vec<f64>; 2] = serde_json::from_slice(&output.stdout).unwrap();
        let work = format!("a row of {database}");
        let small = lab.report.add(Row::new(&work, "a thousand", "µs", &small));
        lab.report.add(Row::new(&work, "a million", "µs", &large).beside(&small).at_most(TARGET));
    }
}

//! PostgreSQL's `query`, its types, and the way to its server.

use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::json;

use super::Shop;
use super::server::PASSWORD;
use crate::lab::eventually;

const SCHEMA: &str = "
    CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, item text);
    CREATE TABLE staff (pin text PRIMARY KEY);
    CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1';
    INSERT INTO orders (item) VALUES ('tea'), ('jam');";

#[test]
fn a_query_takes_the_whole_database_and_a_read_only_one_changes_nothing() {
    let Some(shop) = Shop::postgres(SCHEMA) else { return };
    let server = shop.server.as_ref().unwrap();
    let tool = "/db/query --allow exec";
    shop.enter("--allow exec --hide staff", &[]).is_refused("SELECT 1", "whole database");
    shop.enter("--allow none", &[tool, "/db/orders"]).is_refused("SELECT 1", "whole database");

    // The role is given every right, so that only arc stands in the way.
    server.host("psql -c 'ALTER ROLE agent SUPERUSER'");
    let mut shell = shop.enter("--allow exec", &["/db/staff --allow write"]);
    for (sql, reason) in [
        ("DELETE FROM orders", "read-only"),
        ("DELETE FROM orders RETURNING id", "read-only"),
        ("WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone", "read-only"),
        ("SELECT wipe()", "read-only"),
        ("SELECT nextval('orders_id_seq')", "read-only"),
        ("SELECT set_config('transaction_read_only', 'off', false), wipe()", "before any query"),
        ("COMMIT; DELETE FROM orders", "multiple commands"),
        ("SET TRANSACTION READ WRITE", "read-only"),
        ("DO 'BEGIN COMMIT; DELETE FROM orders; END'", "read-only"),
        (&format!("COPY orders TO '{}/copy'", server.folder.path().display()), "read-only"),
    ] {
        shell.is_refused(sql, reason);
    }
    // Some versions let these through, and then they are rolled back.
    shell.query("SELECT set_config('transaction_read_only', NULL, false), wipe()");
    shell.query("SELECT lo_create(0)");
    shell.answer("SELECT set_config('default_transaction_read_only', 'off', false)");
    assert_eq!(shell.answer("SHOW default_transaction_read_only")["rows"], json!([["on"]]));
    assert_eq!(
        shop.sql("SELECT count(*), (SELECT count(*) FROM pg_largeobject_metadata) FROM orders"),
        "2|0"
    );
    drop(shell);

    let mut shell = shop.enter("--allow write,exec", &[]);
    assert_eq!(shell.answer("UPDATE orders SET item = 'ham'")["changed"], 2);
    assert_eq!(shell.answer("SELECT * FROM orders")["changed"], 0);
    shell.is_refused("SELECT repeat('x', 100000000)", "too large");
    shell.is_refused("COPY staff FROM STDIN", "unexpected");
    shell.is_refused("INSERT INTO staff VALUES ('1'), ('1')", "unique");
    assert_eq!(shop.sql("SELECT DISTINCT item, (SELECT count(*) FROM staff) FROM orders"), "ham|0");
    shop.lab.verify();
}

#[test]
fn types_schemas_and_partitions_round_trip() {
    let schema = "CREATE SCHEMA hr; CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE hr.days (at timestamptz, code varchar(3), n numeric, tags text[], doc jsonb, mood mood,
            id uuid, yes bool, x float8, PRIMARY KEY (at, code));
        CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (9);
        CREATE TABLE base (id int NOT NULL UNIQUE); CREATE TABLE heir () INHERITS (base);
        INSERT INTO parts VALUES (1); INSERT INTO base VALUES (1); INSERT INTO heir VALUES (2);
        ALTER DATABASE shop SET TimeZone = 'Asia/Tokyo'";
    let Some(shop) = Shop::postgres(schema) else { return };
    let mut shell = shop.enter("--allow write,exec", &[]);
    assert_eq!(shell.names(""), ["base", "heir", "hr.days", "parts", "query"]);
    assert_eq!([shell.names("parts"), shell.names("base")], [["1.json"], ["1.json"]]);
    let text = r#"{"at": "2030-01-02T03:04:05+00:00", "code": "abc", "n": 12345678901234567890.123456789,
        "tags": ["a\"\\,", null], "doc": {"a": [1]}, "mood": "ok", "id": "00000000-0000-0000-0000-000000000001",
        "yes": true, "x": "NaN"}"#;
    let path = "hr.days/2030-01-02 03:04:05+00,abc.json";
    assert!(shell.put(path, text));
    let row = shell.get(path);
    assert_eq!(row, serde_json::from_str::<serde_json::Value>(text).unwrap());
    assert_eq!(
        shell.ask("ls hr.days/'2030-01-02 03:04:05+00,abcd.json' hr.days/x,y.json 2>&-"),
        ""
    );

    let names = ["at", "code", "n", "tags", "doc", "mood", "id", "yes", "x"];
    let values = json!(names.map(|name| &row[name]));
    let sql = format!(
        "SELECT * FROM hr.days WHERE ({}) = ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        names.join(", ")
    );
    assert_eq!(shell.rows(&sql, values.clone()), json!([values]));
    let values = json!([{"base64": "AP8="}, null, i64::MAX]);
    assert_eq!(shell.rows("SELECT $1::bytea, $2::date, $3::int8", values.clone()), json!([values]));
    assert_eq!(
        shell.rows("SELECT generate_series(1, 2500) / 2.0", json!([]))[2499][0].as_f64(),
        Some(1250.0)
    );
}

#[test]
fn the_server_is_verified_and_the_password_stays_outside() {
    let Some(shop) = Shop::postgres(SCHEMA) else { return };
    let (lab, server) = (&shop.lab, shop.server.as_ref().unwrap());
    for url in
        ["postgres://agent:hunter2@db.test/shop", "postgresql://agent@db.test/?password=hunter2"]
    {
        assert!(
            !lab.arc(&format!("mount c /db {url}")).fails(2, "--secret").err.contains("hunter2")
        );
    }
    lab.arc("mount c /db postgres://agent@db.test/shop?sslmode=prefer").fails(2, "verify-full");
    lab.arc("mount c /db postgres://db.test/shop").fails(2, "USER@HOST");

    let (port, ca) = (server.port, server.folder.path().join("server.pem"));
    let (ca, dial) = (format!("--ca {}", ca.display()), format!("--connect-to 127.0.0.1:{port}"));
    for (source, said) in [
        (format!("db.test/shop {dial} {ca} --secret PGPASSWORD"), "[true]"),
        (format!("localhost:{port}/shop {ca} --secret PGPASSWORD"), "[true]"),
        (format!("db.test/shop?sslmode=disable {dial} --secret PGPASSWORD"), "[false]"),
        (format!("other.test/shop {dial} {ca} --secret PGPASSWORD"), "not valid for name"),
        (format!("localhost:{port}/shop?sslmode=require --secret PGPASSWORD"), "--ca"),
        (format!("db.localhost:{port}/shop?sslmode=disable --secret PGPASSWORD"), "not public"),
        (format!("localhost:{port}/shop"), "--secret"),
        (format!("localhost:{port}/shop --secret UNSET"), "UNSET is not set"),
    ] {
        lab.arc(&format!("mount c /db postgres://agent@{source} --allow exec")).ok();
        let ask = "/world/db/query 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'";
        let done =
            lab.run("c", &format!("{ask} 2>&1 || env; cat /world/README.md /world/.self/*")).ok();
        assert!(done.contains(said) && !done.contains(PASSWORD), "{source} gave {done:.400}");
        lab.arc("unmount c /db").ok();
    }
    lab.host(&format!("grep -r {PASSWORD} $ARC_HOME")).fails(1, "");
}

#[test]
fn a_slow_or_dead_server_times_out_alone_and_recovers() {
    let Some(shop) = Shop::postgres(SCHEMA) else { return };
    let server = shop.server.as_ref().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mount =
        format!("mount c /silent postgres://agent@{} --allow exec", silent.local_addr().unwrap());
    shop.lab.arc(&mount).ok();
    let mut shell = shop.enter("--allow exec", &[]);
    let writing = shop.lab.arc("grant c /db --allow write --json").json();
    let count = |test| shop.sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE {test}"));

    shell.ask("./query 'DELETE FROM orders WHERE pg_sleep(200) IS NOT NULL' &");
    eventually("the query runs", || count("wait_event = 'PgSleep'") == "1");
    shell.ask("kill $!; wait");
    eventually("the server stops it", || count("wait_event = 'PgSleep'") == "0");

    let mut locker = server.psql().stdin(Stdio::piped()).spawn().unwrap();
    writeln!(locker.stdin.as_ref().unwrap(), "BEGIN; LOCK orders;").unwrap();
    eventually("the table is locked", || {
        count("state = 'idle in transaction' AND query ~ 'LOCK'") == "1"
    });
    shell.ask("cat orders/1.json >/tmp/slow 2>&1 & /world/silent/query 'SELECT 1' 2>/tmp/dead &");
    eventually("the read waits", || count("wait_event_type = 'Lock'") == "1");
    assert!(shell.put("staff/1.json", "{}"));
    assert_eq!(shell.ask("cat /tmp/slow"), "");
    let said = shell.ask("wait; cat /tmp/slow /tmp/dead");
    assert!(said.contains("timed out") && said.contains("no answer in 10 seconds"), "{said}");
    eventually("the server stops the read", || count("wait_event_type = 'Lock'") == "0");

    shell.ask("./query 'DELETE FROM orders' 2>/tmp/late &");
    eventually("the query waits", || count("wait_event_type = 'Lock'") == "1");
    shop.lab.arc(&format!("revoke c {}", writing["grant"].as_str().unwrap())).ok();
    locker.wait().unwrap();
    assert!(shell.ask("wait; cat /tmp/late").contains("ended while the query ran"));

    server.host("pg_ctl stop -m fast");
    shell.is_refused("SELECT 1", "Could not connect");
    server.host("pg_ctl -l log start");
    assert_eq!(shell.get("orders/2.json")["item"], "jam");
}

//! SQLite's `query`, its loose types, and its file.

use serde_json::json;

use super::Shop;
use crate::lab::{Lab, eventually};

const SCHEMA: &str = "
    CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT);
    CREATE TABLE staff (id INTEGER PRIMARY KEY AUTOINCREMENT, pin TEXT UNIQUE);
    CREATE TABLE audited (n);
    CREATE TRIGGER audit AFTER INSERT ON audited BEGIN DELETE FROM staff; END;
    CREATE VIEW pins AS SELECT pin FROM staff;
    CREATE VIEW items AS SELECT item FROM orders;
    CREATE VIRTUAL TABLE notes USING fts5(body);
    CREATE VIRTUAL TABLE found USING fts5(pin, content=staff);
    INSERT INTO orders (item) VALUES ('tea'), ('jam');
    INSERT INTO staff (pin) VALUES ('4711');
    INSERT INTO notes VALUES ('green tea');";
const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

#[test]
fn a_query_takes_parameters_and_is_one_transaction() {
    let Some(shop) = Shop::sqlite(SCHEMA) else { return };
    let mut shell = shop.enter("--allow write,exec", &[]);
    assert!(shell.ask("./query --help").contains("This is SQLite"));
    let values = json!([i64::MIN, 1.5, "'; --", null, {"base64": "AP8="}]);
    assert_eq!(shell.rows("SELECT ?, ?, ?, ?, ?", values.clone()), json!([values]));
    assert_eq!(
        shell.rows("SELECT item FROM orders WHERE id = :id", json!({"id": 2})),
        json!([["jam"]])
    );
    assert_eq!(
        shell.answer("INSERT INTO orders (item) VALUES ('ham') RETURNING id;"),
        json!({"columns": ["id"], "rows": [[3]], "changed": 1})
    );
    shell.answer("CREATE TABLE made (n CHECK (n < 3))");
    shell.answer("ALTER TABLE made ADD COLUMN m NOT NULL DEFAULT 0");
    for (input, reason) in [
        ("INSERT OR FAIL INTO made (n) VALUES (1), (2), (3)", "CHECK constraint"),
        ("INSERT INTO made (n) VALUES (1); SELECT 1", "exactly one statement"),
        ("SELECT ?", "has 1 parameters"),
        (r#"{"sql": "SELECT ?", "params": [9223372036854775808]}"#, "beyond 64 bits"),
        (r#"{"sql": "#, "the input is not like"),
        ("COMMIT", "its own transaction"),
        ("ATTACH 'other.db' AS other", "no other file"),
        (&format!("VACUUM INTO '{}'", shop.lab.path("copy").display()), "VACUUM"),
        ("PRAGMA writable_schema = ON", "only the pragmas"),
        ("SELECT file FROM pragma_database_list", "only the pragmas"),
        ("SELECT load_extension('x')", "function is off"),
        (&format!("{ENDLESS} SELECT zeroblob(1e6) FROM n"), "over 16 MiB"),
        (&format!("{ENDLESS} SELECT 1 FROM n ORDER BY zeroblob(1e7) || i"), "MiB of memory"),
    ] {
        shell.is_refused(input, reason);
    }
    assert_eq!(shop.sql("SELECT count(*) FROM made"), "0");
    assert_eq!(shop.lab.host("ls . data").ok(), ".:\ndata\n\ndata:\nshop.db");
}

#[test]
fn a_query_has_only_the_tables_that_are_wholly_granted() {
    let Some(shop) = Shop::sqlite(SCHEMA) else { return };
    let mut shell = shop.enter("--allow write,exec --hide staff", &[]);
    assert_eq!(shell.rows("SELECT count(*) FROM Items, json_each('[1]')", json!([])), json!([[2]]));
    assert_eq!(shell.rows("SELECT * FROM notes('tea')", json!([])), json!([["green tea"]]));
    assert_eq!(shell.answer("INSERT INTO orders (item) VALUES ('ham')")["changed"], 1);
    shell.answer("INSERT INTO notes VALUES ('black tea')");
    for sql in [
        "SELECT * FROM staff",
        "SELECT missing FROM main.STAFF",
        "SELECT 1 FROM (SELECT '4711' pin) NATURAL JOIN staff",
        "INSERT INTO orders SELECT * FROM staff",
        "DELETE FROM staff",
    ] {
        let absent = sql.replace("staff", "stuff").replace("STAFF", "STUFF");
        let said = shell.query(&absent).replace("stuff", "staff").replace("STUFF", "STAFF");
        assert!(said.contains("no such table"), "{said}");
        assert_eq!(shell.query(sql), said);
    }
    for (sql, reason) in [
        ("SELECT * FROM pins", "no such table"),
        ("SELECT * FROM found", "do not wholly show"),
        ("INSERT INTO audited VALUES (1)", "through a trigger"),
        ("SELECT name FROM orders, sqlite_schema", "do not wholly show"),
        ("SELECT name FROM orders, dbstat", "do not wholly show"),
        ("SELECT name FROM orders, pragma_table_list", "do not wholly show"),
        ("SELECT 1 FROM (SELECT 'staff' name) NATURAL JOIN sqlite_schema", "do not wholly show"),
        ("SELECT 1 FROM (SELECT 'staff' name) NATURAL JOIN dbstat", "do not wholly show"),
        (
            "INSERT INTO orders (item) SELECT 1 FROM (SELECT 'staff' name) NATURAL JOIN sqlite_sequence",
            "do not wholly show",
        ),
        ("DELETE FROM sqlite_sequence", "whole database"),
        ("CREATE TEMP VIEW v AS SELECT 1", "whole database"),
        ("DROP TABLE orders", "whole database"),
    ] {
        shell.is_refused(sql, reason);
    }
    for sql in ["SELECT name FROM sqlite_master", "PRAGMA table_list", "SELECT name FROM dbstat"] {
        let said = shell.answer(sql).to_string();
        assert!(
            said.contains("orders") && !said.contains("staff") && !said.contains("pins"),
            "{said}"
        );
    }
    assert_eq!(shell.answer("PRAGMA table_info(staff)")["rows"], json!([]));
    assert_eq!(shop.sql("SELECT count(*) FROM staff"), "1");
}

#[test]
fn a_query_keeps_to_the_terms_of_each_tables_grant() {
    let Some(shop) = Shop::sqlite(SCHEMA) else { return };
    let (read, write) = ("SELECT * FROM orders", "UPDATE orders SET item = item");
    let tool = "/db/query --allow exec";
    for (terms, grants, reads, writes) in [
        ("exec", &[][..], true, false),
        ("write", &[], false, false),
        ("write,exec --hide staff/1.json --hide *.pem", &[], true, true),
        ("write,exec --hide orders/1.json", &[], false, false),
        ("write,exec --hide 1*", &[], false, false),
        ("write,exec --budget read=1MB", &[], true, true),
        ("write,exec --budget write=1MB", &[], true, false),
        ("write --budget read=1MB", &[tool], false, false),
        ("exec --budget read=1MB", &["/db/orders --allow write"], true, false),
        ("read", &[tool, "/db/orders --allow write"], true, true),
        ("none", &[tool, "/db/orders/1.json --allow write"], false, false),
    ] {
        let mut shell = shop.enter(&format!("--allow {terms}"), grants);
        let works = [read, write].map(|sql| shell.query(sql).contains("\"rows\""));
        assert_eq!(works, [reads, writes], "{terms} with {grants:?}");
    }
    let mut shell = shop.enter("--allow write,exec", &[]);
    let mut ask = |sql| {
        shell.ask(&format!(
            "arc spawn --grant /db/orders:read --grant /db/query:exec -- /world/db/query '{sql}' </dev/null"
        ))
    };
    assert!(ask(read).contains("jam"));
    assert!(ask(write).contains("do not let `query` change"));
    assert!(ask("SELECT * FROM staff").contains("no such table"));
    shop.lab.verify();
}

#[test]
fn an_interrupted_query_lets_go_and_changes_nothing() {
    let Some(shop) = Shop::sqlite(SCHEMA) else { return };
    let mut shell = shop.enter("--allow write,exec", &[]);
    shell.ask(&format!("./query '{ENDLESS} INSERT INTO audited SELECT i FROM n WHERE i < 9' &"));
    let is_free = || shop.lab.host("sqlite3 data/shop.db 'BEGIN IMMEDIATE'").status == 0;
    eventually("the query has the database locked", || !is_free());
    shell.ask("kill $!; wait");
    eventually("the lock is free", is_free);
    assert_eq!(shop.sql("SELECT count(*) FROM audited"), "0");
}

#[test]
fn loose_types_and_collations_give_no_row_a_second_name() {
    let schema = "CREATE TABLE any (k PRIMARY KEY, v);
        INSERT INTO any VALUES (1, 9e999), ('1', CAST(x'ff' AS TEXT)), (1.5, 1.0), (x'31', ''), (NULL, 1), (NULL, 2);
        CREATE TABLE users (name TEXT COLLATE NOCASE PRIMARY KEY, mail UNIQUE ON CONFLICT REPLACE) WITHOUT ROWID;
        INSERT INTO users VALUES ('root', 'r');
        CREATE TABLE cased (k TEXT COLLATE NOCASE, v, PRIMARY KEY (k COLLATE BINARY));
        INSERT INTO cased VALUES ('a', 1), ('A', 2);
        PRAGMA journal_mode = WAL";
    let Some(shop) = Shop::sqlite(schema) else { return };
    let mut shell = shop.enter("--allow write --hide root.json", &[]);
    let names = ["%31.json", "1.5.json", "1.json", "~31.json", "~null,5.json", "~null,6.json"];
    assert_eq!(shell.names("any"), names);
    let dump = || shop.sql("SELECT typeof(k), hex(k), typeof(v), hex(v) FROM any ORDER BY k, v");
    let before = dump();
    shell.ask("cp any/* /tmp");
    shop.sql("UPDATE any SET v = NULL");
    assert_eq!(shell.ask("cp /tmp/*.json any"), "");
    assert_eq!(dump(), before);

    assert!(shell.ask("cat users/ROOT.json").contains("No such file"));
    assert!(!shell.put("users/ROOT.json", r#"{"mail": "x"}"#));
    assert!(!shell.put("users/eve.json", r#"{"mail": "r"}"#));
    assert_eq!(shell.ask("rm cased/a.json"), "");
    assert_eq!(shop.sql("SELECT * FROM users, cased"), "root|r|A|2");
}

#[test]
fn the_file_is_found_with_the_care_that_a_folder_gets() {
    let Some(shop) = Shop::sqlite(SCHEMA) else { return };
    let lab: &Lab = &shop.lab;
    lab.host(
        "mkdir ../private; cp data/shop.db ../private; cp data/shop.db $ARC_HOME; seq 999 >text",
    )
    .ok();
    lab.arc("mount c /db sqlite:missing.db").fails(2, "name a file that exists");
    lab.arc("mount c /db sqlite:text").fails(2, "not a database");
    lab.arc("mount c /db sqlite:../arc/shop.db").fails(2, "arc's own state");
    lab.arc("mount c /db sqlite:data/shop.db --secret KEY").fails(2, "this is a file");
    assert_eq!(
        lab.run(
            "c --read sqlite:data/shop.db",
            "cd /world/shop; ./query 'SELECT 1' >&2; ! ./query 'DELETE FROM orders'; ls orders"
        )
        .ok(),
        "1.json\n2.json"
    );

    let mut shell = shop.enter("--allow exec", &[]);
    for (swap, mend) in [
        ("mv data real; ln -s ../private data", "rm data; mv real data"),
        ("mv data/shop.db real; ln -s ../../private/shop.db data", "mv real data/shop.db"),
    ] {
        lab.host(swap).ok();
        let said = shell.query("SELECT * FROM staff");
        assert!(said.contains("is not a plain file") && !said.contains("project"), "{said}");
        lab.host(mend).ok();
        shell.answer("SELECT * FROM staff");
    }
}

#[test]
fn a_database_in_a_sensitive_folder_is_sensitive() {
    let lab = Lab::with_computer();
    lab.write("data/shop.db", "");
    lab.arc("mount c /data data --sensitive").ok();
    let said = lab.arc("mount c /db sqlite:data/shop.db").err;
    assert!(said.contains("so it is sensitive too"), "{said}");
}

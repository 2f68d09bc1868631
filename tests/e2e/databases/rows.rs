//! What holds of rows as files in both databases.

use serde_json::json;

use super::Shop;

/// `BLOB` is replaced for PostgreSQL.
const SCHEMA: &str = r#"
    CREATE TABLE things (id BIGINT PRIMARY KEY, name TEXT NOT NULL UNIQUE, price FLOAT CHECK (price > 0),
        photo BLOB, note TEXT DEFAULT 'none', twice BIGINT GENERATED ALWAYS AS (id / 2) STORED);
    CREATE TABLE words (word TEXT PRIMARY KEY, n INTEGER);
    CREATE TABLE pairs (a TEXT, b INTEGER, c BLOB, n INTEGER, PRIMARY KEY (b, a, c));
    CREATE TABLE loose (n INTEGER);
    CREATE TABLE query (id INTEGER PRIMARY KEY, thing BIGINT REFERENCES things);
    CREATE TABLE "../a ""b""" (id INTEGER PRIMARY KEY);
    CREATE VIEW cheap AS SELECT name FROM things;
    CREATE TABLE many (a INTEGER, b TEXT, PRIMARY KEY (a, b));
    INSERT INTO many WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
        SELECT i % 3, 'k' || i FROM n;
    CREATE TABLE heap AS SELECT * FROM many;
    INSERT INTO things (id, name) VALUES (1, 'one'), (2, 'two');
    INSERT INTO loose VALUES (7), (7);"#;

#[test]
fn sqlite_rows_are_files() {
    Shop::sqlite(SCHEMA).iter().for_each(check);
}

#[test]
fn postgres_rows_are_files() {
    Shop::postgres(&SCHEMA.replace("BLOB", "bytea")).iter().for_each(check);
}

fn check(shop: &Shop) {
    tables_are_folders_that_list_in_pages(shop);
    values_round_trip(shop);
    every_key_has_one_name(shop);
    bad_rows_change_nothing(shop);
    hidden_rows_have_no_other_name(shop);
    shop.lab.verify();
}

fn tables_are_folders_that_list_in_pages(shop: &Shop) {
    let mut shell = shop.enter("--allow write", &[]);
    let odd = "%2E%2E%2Fa \"b\"";
    let all =
        [odd, "%71uery", "cheap", "heap", "loose", "many", "pairs", "query", "things", "words"];
    assert_eq!(shell.names(""), all);
    assert!(shell.put(&format!("{odd}/1.json"), "{}") && shell.put("%71uery/1.json", "{}"));
    assert_eq!(shop.sql(r#"SELECT * FROM query, "../a ""b""""#), "1||1");
    assert_eq!(shell.get("pairs/.schema.json")["key"], json!(["b", "a", "c"]));
    assert_eq!(shell.get("cheap/.schema.json")["columns"][0]["name"], "name");
    assert_eq!(shell.ask("ls -A cheap"), ".schema.json");
    for table in ["many", "heap"] {
        assert_eq!(
            shell.ask(&format!("ls {table} | wc -l; ls {table} | uniq | wc -l")),
            "2500\n2500"
        );
    }
    assert!(shell.ask("cat /world/README.md").contains("`.schema.json`"));
}

fn values_round_trip(shop: &Shop) {
    let mut shell = shop.enter("--allow write", &[]);
    for id in [i64::MAX, i64::MIN] {
        let row = json!({"id": id, "name": format!("é\n\"{id}"), "price": 0.1 + 0.2,
            "photo": {"base64": "AP8="}, "note": null, "twice": id / 2});
        assert!(shell.put(&format!("things/{id}.json"), &row.to_string()));
        assert_eq!(shell.get(&format!("things/{id}.json")), row);
    }
    assert_eq!(
        shop.sql("SELECT max(id), sum(length(photo)) FROM things"),
        format!("{}|4", i64::MAX)
    );
    assert!(shell.put("things/3.json", r#"{"name": "three"}"#));
    assert!(shell.put("things/3.json", r#"{"price": 2.5}"#));
    assert_eq!(shop.sql("SELECT name, price, note FROM things WHERE id = 3"), "three|2.5|none");
    assert_eq!(shell.ask("sed -i s/three/drei/ things/3.json"), "");
    assert_eq!(shell.ask("tar c things | tar xO things/3.json | grep -c drei"), "1");
    assert_eq!(shell.ask("rm things/3.json; test -e things/3.json; echo $?"), "1");

    let loose = shell.names("loose");
    assert!(shell.put(&format!("loose/{}", loose[0]), r#"{"n": 8}"#));
    assert_eq!(shell.get(&format!("loose/{}", loose[1])), json!({"n": 7}));
    assert_eq!(shell.ask(&format!("rm loose/{}", loose[1])), "");
    assert_eq!(shop.sql("SELECT n FROM loose"), "8");
}

fn every_key_has_one_name(shop: &Shop) {
    let mut shell = shop.enter("--allow write", &[]);
    let mut words = vec![
        ("a/b.c", "a%2Fb.c.json"),
        ("..", "%2E..json"),
        (".schema", "%2Eschema.json"),
        ("", "~empty.json"),
        ("~empty", "%7Eempty.json"),
        ("日本 語", "日本 語.json"),
        ("50%,\n\\", "50%25%2C%0A%5C.json"),
        ("007", "007.json"),
        ("7", "7.json"),
    ];
    for (word, name) in &words {
        let row = json!({"word": word, "n": 1});
        assert!(shell.put(&format!("words/{name}"), &row.to_string()), "{name}");
        assert_eq!(shell.get(&format!("words/{name}")), row);
    }
    words.sort_by_key(|(_, name)| *name);
    assert_eq!(shell.names("words"), words.iter().map(|(_, name)| *name).collect::<Vec<_>>());
    assert!(shell.put("pairs/-1,x%2Cy,~00ff.json", r#"{"n": 1}"#));
    let pair = json!({"a": "x,y", "b": -1, "c": {"base64": "AP8="}, "n": 1});
    assert_eq!(shell.get("pairs/-1,x%2Cy,~00ff.json"), pair);

    let long = "é".repeat(300);
    shop.sql(&format!(
        "DELETE FROM words; INSERT INTO words VALUES ('{long}a', 1), ('{long}b', 2)"
    ));
    let names = shell.names("words");
    drop(shell);
    // A new keeper has not seen those names.
    let mut shell = shop.enter("--allow write", &[]);
    let path = format!("words/{}", names[0]);
    let row = shell.get(&path);
    assert_eq!(shell.ask(&format!("rm {path}; ls words")), names[1]);
    assert!(shell.put(&path, &row.to_string()));
    assert_eq!(shop.sql("SELECT length(word), n FROM words ORDER BY n"), "301|1\n301|2");
}

fn bad_rows_change_nothing(shop: &Shop) {
    let mut shell = shop.enter("--allow write", &[]);
    let dump = || shop.sql("SELECT * FROM things ORDER BY id") + &shop.sql("SELECT * FROM query");
    let before = dump();
    for (path, text, reason) in [
        ("things/1.json", r#"{"name": "#, "one json object"),
        ("things/1.json", "[]", "one json object"),
        ("things/1.json", r#"{"nome": "x"}"#, "no column"),
        ("things/1.json", r#"{"name": "two"}"#, "unique"),
        ("things/1.json", r#"{"name": null}"#, "null"),
        ("things/1.json", r#"{"name": "x", "price": -1}"#, "check"),
        ("things/1.json", r#"{"id": 9, "name": "x"}"#, "cannot change"),
        ("things/8.json", r#"{"id": 9, "name": "x"}"#, "is named 9.json"),
        ("things/08.json", r#"{"name": "x"}"#, "not the name of a key"),
        ("things/8", r#"{"name": "x"}"#, "named key.json"),
        ("%71uery/1.json", r#"{"thing": 77}"#, "foreign key"),
        ("things/.schema.json", "{}", "only rows"),
        ("cheap/1.json", "{}", "not files"),
    ] {
        assert!(!shell.put(path, text), "{path} took {text}");
        let said = shell.ask("tail -n 1 /world/.self/errors");
        assert!(said.to_lowercase().contains(reason), "{path} with {text}: {said}");
    }
    // A shell ignores what `close` says.
    for text in ["nonsense", r#"{"name": "two"}"#] {
        assert_eq!(shell.ask(&format!("echo '{text}' 2>&- >things/1.json; echo $?")), "1");
    }
    assert_eq!(shell.ask("mv things/1.json things/9.json 2>&-; echo $?"), "1");
    assert_eq!(dump(), before);
    shop.sql(
        "CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id INTEGER PRIMARY KEY);
        CREATE TABLE c (a INTEGER REFERENCES a); INSERT INTO a VALUES (1), (2); INSERT INTO c VALUES (1)",
    );
    // The first row cannot be deleted, so it is not copied either.
    assert!(shell.ask("mv a/1.json a/2.json b").contains("Input/output error"));
    assert_eq!(shop.sql("SELECT * FROM a, b"), "1|2");
    assert_eq!(shell.get("things/1.json")["name"], "one");
}

fn hidden_rows_have_no_other_name(shop: &Shop) {
    let mut shell = shop.enter("--allow write --hide things/1.json --hide words", &[]);
    for name in ["1", "01", "+1", "%31", "1.0", "1e0", " 1", "~null,1"] {
        let path = format!("things/{name}.json");
        assert!(shell.ask(&format!("cat '{path}'")).contains("No such file"), "{name}");
        assert!(!shell.put(&path, r#"{"name": "taken"}"#), "{name}");
    }
    assert!(!shell.put("things/5.json", r#"{"id": 1, "name": "taken"}"#));
    assert_eq!(shell.ask("ls -d Words %77ords public.words 2>&- | wc -l"), "0");
    assert_eq!(shop.sql("SELECT name FROM things WHERE id IN (1, 5)"), "one");
}

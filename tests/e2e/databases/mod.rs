//! SQLite and PostgreSQL as folders of rows, and their `query`.

mod postgres;
mod rows;
mod server;
mod sqlite;

use serde_json::{Value, json};

use self::server::{PASSWORD, Server, VERSIONS};
use crate::lab::{Done, Lab, Shell};
use crate::tools::{from_system, tool};

/// A database, and a lab whose computer `c` can mount it.
pub(crate) struct Shop {
    pub lab: Lab,
    server: Option<Server>,
}

impl Shop {
    pub(crate) fn sqlite(schema: &str) -> Option<Self> {
        from_system("sqlite3")?;
        let shop = Self { lab: Lab::with_computer(), server: None };
        shop.lab.write("data/shop.db", "");
        shop.sql(schema);
        Some(shop)
    }

    pub(crate) fn postgres(schema: &str) -> Option<Self> {
        let server = Some(Server::start(&tool(VERSIONS)?));
        let shop = Self { lab: Lab::with_computer(), server };
        shop.lab.host(&format!("echo {PASSWORD} | arc secret set c PGPASSWORD")).ok();
        shop.sql(schema);
        Some(shop)
    }

    /// What `arc mount` is told after the path.
    pub(crate) fn source(&self) -> String {
        let url =
            self.server.as_ref().map(|server| format!("{} --secret PGPASSWORD", server.url()));
        url.unwrap_or("sqlite:data/shop.db".into())
    }

    /// Runs statements with the database's own client.
    fn sql(&self, sql: &str) -> String {
        match &self.server {
            Some(server) => server.sql(sql),
            None => Done::of(self.lab.command("sqlite3").args(["data/shop.db", sql])).ok(),
        }
    }

    /// Mounts it at `/db` in place of any mount before, and starts a shell there. Each of `grants`
    /// is a path and its terms.
    fn enter(&self, terms: &str, grants: &[&str]) -> Shell {
        self.lab.arc("unmount c /db");
        self.lab.arc(&format!("mount c /db {} {terms}", self.source())).ok();
        for grant in grants {
            self.lab.arc(&format!("grant c {grant}")).ok();
        }
        self.lab.shell("c --workdir /world/db")
    }
}

impl Shell {
    /// What `query` says to this input, on either stream.
    fn query(&mut self, input: &str) -> String {
        self.ask(&format!("/world/db/query <<'END'\n{input}\nEND"))
    }

    #[track_caller]
    fn answer(&mut self, input: &str) -> Value {
        let said = self.query(input);
        serde_json::from_str(&said).unwrap_or_else(|_| panic!("{input} gave {said}"))
    }

    #[track_caller]
    fn rows(&mut self, sql: &str, params: Value) -> Value {
        self.answer(&json!({"sql": sql, "params": params}).to_string())["rows"].take()
    }

    #[track_caller]
    fn is_refused(&mut self, input: &str, reason: &str) {
        let said = self.query(input);
        assert!(said.contains(reason) && !said.contains("\"rows\""), "{input} gave {said}");
    }

    /// Writes a file with a program that checks its close. Returns whether that worked.
    fn put(&mut self, path: &str, text: &str) -> bool {
        self.ask(&format!("dd status=none of='{path}' 2>&- <<'END'\n{text}\nEND\necho $?")) == "0"
    }

    #[track_caller]
    fn get(&mut self, path: &str) -> Value {
        let text = self.ask(&format!("cat './{path}'"));
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("{path} gave {text}"))
    }

    /// The names in a folder, in the order of their bytes.
    fn names(&mut self, folder: &str) -> Vec<String> {
        let mut names: Vec<_> =
            self.ask(&format!("ls './{folder}'")).lines().map(String::from).collect();
        names.sort();
        names
    }
}

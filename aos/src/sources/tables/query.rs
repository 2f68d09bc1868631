//! What `query` is given, and what it answers.

use serde::Deserialize;
use serde_json::Value;

use super::Cell;
use crate::worlds::MAX_TOOL_BYTES;

/// One statement.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::sources) struct Query {
    pub sql: String,
    /// A list, or an object for parameters that have names.
    #[serde(default)]
    pub params: Value,
}

/// A result as JSON, with a row on each line.
pub(in crate::sources) struct Answer {
    text: String,
    has_rows: bool,
}

impl Query {
    pub(super) fn read(input: Vec<u8>) -> Result<Self, String> {
        let sql = String::from_utf8(input).map_err(|_| "the input is not UTF-8")?;
        let query: Self = if sql.trim_start().starts_with('{') {
            crate::sources::json::parse(sql.as_bytes()).map_err(|error| {
                format!(r#"the input is not like {{"sql": "...", "params": [...]}}: {error}"#)
            })?
        } else {
            Self { sql, params: Value::Null }
        };
        if query.sql.trim().is_empty() || query.sql.contains('\0') {
            return Err("give one SQL statement, with no NUL in it".into());
        }
        Ok(query)
    }

    /// The values for a statement that has `count` parameters.
    pub(in crate::sources) fn list(&self, count: usize) -> Result<&[Value], String> {
        let given = match &self.params {
            Value::Null => &[],
            Value::Array(values) => values.as_slice(),
            _ => return Err("`params` must be a list".into()),
        };
        if given.len() != count {
            return Err(format!(
                "the statement has {count} parameters, and `params` {}",
                given.len()
            ));
        }
        Ok(given)
    }
}

impl Answer {
    pub(in crate::sources) fn new<'a>(columns: impl Iterator<Item = &'a str>) -> Self {
        let text = format!(r#"{{"columns":{},"rows":["#, columns.collect::<Value>());
        Self { text, has_rows: false }
    }

    pub(in crate::sources) fn add(
        &mut self,
        row: impl IntoIterator<Item = Cell>,
    ) -> Result<(), String> {
        self.text.push_str(if self.has_rows { ",\n[" } else { "\n[" });
        self.has_rows = true;
        for (index, cell) in row.into_iter().enumerate() {
            self.text.push_str(if index == 0 { "" } else { "," });
            self.text.push_str(&cell.json());
            Self::check_size(self.text.len())?;
        }
        self.text.push(']');
        Self::check_size(self.text.len())
    }

    pub(in crate::sources) fn finish(self, changed: u64) -> Vec<u8> {
        let gap = if self.has_rows { "\n" } else { "" };
        format!("{}{gap}],\"changed\":{changed}}}\n", self.text).into_bytes()
    }

    /// Leaves room for the end, so that nothing is committed whose answer is then refused.
    pub(in crate::sources) fn check_size(bytes: usize) -> Result<(), String> {
        if bytes > MAX_TOOL_BYTES - 64 {
            let most = MAX_TOOL_BYTES >> 20;
            return Err(format!("the answer is over {most} MiB; ask for less, as with LIMIT"));
        }
        Ok(())
    }
}

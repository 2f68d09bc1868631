//! A database's values, and their JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const BLOB: &str = "base64";
/// SQLite lets text hold any bytes.
const RAW_TEXT: &str = "text_base64";

/// One value.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::sources) enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
    /// A value that its server has spelled as JSON.
    Json(String),
}

impl Cell {
    pub(in crate::sources) fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    /// Its text, if it is text.
    pub(in crate::sources) fn as_str(&self) -> Option<&str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    /// The plain value that `value` spells.
    pub(in crate::sources) fn of(value: &Value) -> Result<Self, String> {
        let bytes = |value: &Value| {
            let decoded = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            decoded.ok_or("that is not base64")
        };
        let only =
            |name| value.get(name).filter(|_| value.as_object().is_some_and(|o| o.len() == 1));
        Ok(match (value, only(BLOB), only(RAW_TEXT)) {
            (Value::Null, ..) => Self::Null,
            (Value::Bool(truth), ..) => Self::Integer((*truth).into()),
            (Value::String(text), ..) => Self::text(text),
            (Value::Number(number), ..) => match number.to_string() {
                text if text.contains(['.', 'e', 'E']) => {
                    Self::Real(text.parse().map_err(|_| "that is not a number")?)
                }
                text => Self::Integer(text.parse().map_err(|_| "that is beyond 64 bits")?),
            },
            (_, Some(blob), _) => Self::Blob(bytes(blob)?),
            (_, _, Some(text)) => Self::Text(bytes(text)?),
            _ => return Err(r#"give a string, a number, null or {"base64": "..."}"#.into()),
        })
    }

    pub(in crate::sources) fn json(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Integer(number) => number.to_string(),
            // JSON has no infinity. This is how SQLite spells it, and it reads back as one.
            Self::Real(number) if number.is_infinite() => format!("{}e999", number.signum() * 9.0),
            Self::Real(number) => Value::from(*number).to_string(),
            Self::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => Value::from(text).to_string(),
                Err(_) => json!({RAW_TEXT: BASE64_STANDARD.encode(bytes)}).to_string(),
            },
            Self::Blob(bytes) => json!({BLOB: BASE64_STANDARD.encode(bytes)}).to_string(),
            Self::Json(text) => text.clone(),
        }
    }

    /// Whether `value` is what this reads as.
    pub(super) fn is(&self, value: &Value) -> bool {
        crate::sources::json::parse::<Value>(self.json().as_bytes()).is_ok_and(|own| own == *value)
    }
}

//! The one name of each table and each row.

use std::fmt::Write;

use percent_encoding::percent_decode_str;

use super::{Cell, KeyPart};

pub(super) const ENDING: &str = ".json";
/// No key's name starts with a dot.
pub(super) const SCHEMA: &str = ".schema.json";
pub(super) const QUERY: &str = "query";
/// The most bytes before the ending, so that a name has at most 255.
const MAX_STEM: usize = 250;
/// What is kept of a longer one, before [`CUT`] and a hash.
const KEPT: usize = 200;
const CUT: &str = "~~";

/// The folder of a table. Only outside the usual schema does it have a `schema`.
pub(in crate::sources) fn folder(schema: Option<&str>, table: &str) -> String {
    let part = |name: &str| text(name.as_bytes(), name == QUERY).replace('.', "%2E");
    shorten(schema.map_or(String::new(), |schema| part(schema) + ".") + &part(table))
}

/// The file of the row with this key.
pub(super) fn file(parts: &[KeyPart], key: &[Cell]) -> String {
    let spell = |(index, cell): (usize, &Cell)| match cell {
        Cell::Null => "~null".into(),
        Cell::Integer(number) => number.to_string(),
        Cell::Real(number) => format!("{number:?}"),
        Cell::Blob(bytes) => format!("~{}", hex::encode(bytes)),
        Cell::Json(json) => text(json.as_bytes(), false),
        Cell::Text(bytes) => {
            let has_numbers = parts.get(index).is_some_and(|part| !part.is_text);
            text(bytes, has_numbers && str::from_utf8(bytes).ok().and_then(number).is_some())
        }
    };
    shorten(key.iter().enumerate().map(spell).collect::<Vec<_>>().join(",")) + ENDING
}

/// The key whose file is `name`, unless that is no key's, or [was cut](is_cut).
pub(super) fn key(parts: &[KeyPart], name: &str) -> Option<Vec<Cell>> {
    let read = |(index, spelled): (usize, &str)| {
        let is_null_row = name.starts_with("~null,");
        let has_numbers = is_null_row || !parts.get(index)?.is_text;
        Some(match spelled.strip_prefix('~') {
            Some("null") => Cell::Null,
            Some("empty") => Cell::text(""),
            Some(digits) => Cell::Blob(hex::decode(digits).ok()?),
            None => number(spelled)
                .filter(|_| has_numbers)
                .unwrap_or_else(|| Cell::Text(percent_decode_str(spelled).collect())),
        })
    };
    let spelled = name.strip_suffix(ENDING)?.split(',');
    let key: Vec<Cell> = spelled.enumerate().map(read).collect::<Option<_>>()?;
    let fits = matches!(key[..], [Cell::Null, Cell::Integer(_)])
        || (key.len() == parts.len() && !key.contains(&Cell::Null));
    (fits && file(parts, &key) == name).then_some(key)
}

/// Whether `name` has the form of one that holds only the start of its key.
pub(super) fn is_cut(name: &str) -> bool {
    let cut = name.strip_suffix(ENDING).and_then(|stem| stem.rsplit_once(CUT));
    cut.is_some_and(|(start, hash)| start.len() > KEPT - 4 && hash.len() == 32)
}

fn number(spelled: &str) -> Option<Cell> {
    let whole = spelled.parse().ok().filter(|number: &i64| number.to_string() == spelled);
    let real = spelled.parse().ok().filter(|it: &f64| !it.is_nan() && format!("{it:?}") == spelled);
    whole.map(Cell::Integer).or(real.map(Cell::Real))
}

/// Escapes as in a URL, but only what must be. Text that `is_taken` has its first letter escaped.
fn text(bytes: &[u8], is_taken: bool) -> String {
    let mut name = String::new();
    let escape = |name: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(name, "%{byte:02X}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || "%/\\,~".contains(c) || (name.is_empty() && (is_taken || c == '.'))
            {
                escape(&mut name, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                name.push(c);
            }
        }
        escape(&mut name, chunk.invalid());
    }
    if name.is_empty() { "~empty".into() } else { name }
}

fn shorten(stem: String) -> String {
    if stem.len() <= MAX_STEM {
        return stem;
    }
    let hash = blake3::hash(stem.as_bytes()).to_hex();
    format!("{}{CUT}{hash:.32}", &stem[..stem.floor_char_boundary(KEPT)])
}

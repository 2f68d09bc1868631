//! Reads a TOML file that a person typed, and says on which line it is wrong.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::words;

const MAX_FILE: usize = 1 << 20;
/// What a file with no `version` has too, now and later.
const VERSION: &str = "1";
/// What mail and word processors put for a space and for quotes.
const TYPESET: [char; 5] = ['\u{a0}', '‘', '’', '“', '”'];

pub(crate) struct TomlFile {
    path: PathBuf,
    text: String,
}

/// A list of strings, or one that stands for a list of one.
#[derive(Debug, Clone, Default)]
pub(crate) struct List(pub Vec<String>);

/// A string, or a number that stands for its digits.
#[derive(Debug, Clone)]
pub(crate) struct Word(pub String);

/// `KEY=VALUE` strings, as a list or as a table.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pairs(pub Vec<String>);

/// The text of a small file that a person typed, with Unix line ends and no byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_long_text(path, MAX_FILE)
}

/// The same, of up to `most` bytes.
pub fn read_long_text(path: &Path, most: usize) -> Result<String> {
    let wrong = |cause: &str| Error::input(format!("{} {cause}", path.display()));
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    read.cannot("read", path.display()).map_err(Error::of_input)?;
    if bytes.len() > most {
        return Err(wrong(&format!("is larger than {} MiB", most >> 20)));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => {
            let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err(wrong("is not UTF-8 text").fix("save it as UTF-8")),
    }
}

impl TomlFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), text: read_text(path)? })
    }

    pub(crate) fn built_in(name: &str, text: &str) -> Self {
        Self { path: name.into(), text: text.into() }
    }

    pub(crate) fn into_text(self) -> String {
        self.text
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let placed = |error: toml::de::Error| {
            self.at(error.span().unwrap_or(0..0), explain(error.message()))
        };
        let mut table = toml::de::DeTable::parse(&self.text).map_err(|error| {
            let before = self.text.get(..error.span().map_or(0, |span| span.start));
            let start = before.and_then(|it| it.rfind('\n')).map_or(0, |end| end + 1);
            match self.text[start..].lines().next().is_some_and(|line| line.contains(TYPESET)) {
                true => {
                    placed(error).fix("that line has a curly quote or a no-break space: retype it")
                }
                false => placed(error),
            }
        })?;
        // It comes first, since another version's keys would be unknown.
        let version = table.get_mut().remove("version").map(|version| version.span());
        if let Some(span) = version.filter(|span| self.text.get(span.clone()) != Some(VERSION)) {
            let error = Error::input(format!("this arc reads only `version = {VERSION}`"));
            return Err(self.at(span, error.fix("if the file is for a later one, upgrade arc")));
        }
        T::deserialize(toml::de::Deserializer::from(table)).map_err(placed)
    }

    /// Checks one value, and puts its line in the error.
    pub(crate) fn check<T, U>(
        &self,
        value: &Spanned<T>,
        check: impl FnOnce(&T) -> Result<U>,
    ) -> Result<U> {
        check(value.get_ref()).map_err(|error| self.at(value.span(), error))
    }

    /// As [`Self::check`], for a key that may be left out.
    pub(crate) fn optional<T, U>(
        &self,
        value: &Option<Spanned<T>>,
        check: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<U>> {
        value.as_ref().map(|value| self.check(value, check)).transpose()
    }

    fn at(&self, span: Range<usize>, error: Error) -> Error {
        let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        Error { cause: format!("{}, line {line}: {}", self.path.display(), error.cause), ..error }
    }
}

/// A path as typed in a file, where no shell expands `~`.
pub(crate) fn expand(path: &str, user_home: Option<&Path>) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), user_home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Serde lists the keys that it knows, in backticks, after one that it does not.
fn explain(message: &str) -> Error {
    let Some((key, known)) =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"))
    else {
        return Error::input(message.replace("missing field", "missing key"));
    };
    let fix = words::nearest(key, known.split('`').skip(1).step_by(2))
        .map(|near| format!("the nearest known key is `{near}`"));
    Error { fix, ..Error::input(format!("unknown key `{key}`")) }
}

fn word(value: toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text),
        toml::Value::Integer(_) | toml::Value::Float(_) | toml::Value::Boolean(_) => {
            Some(value.to_string())
        }
        _ => None,
    }
}

fn list(value: toml::Value) -> Option<Vec<String>> {
    match value {
        toml::Value::Array(items) => items.into_iter().map(word).collect(),
        one => Some(vec![word(one)?]),
    }
}

fn convert<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &str,
    convert: impl FnOnce(toml::Value) -> Option<T>,
) -> Result<T, D::Error> {
    convert(toml::Value::deserialize(input)?)
        .ok_or_else(|| serde::de::Error::custom(format!("expected {expected}")))
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        convert(input, "a string or a number", word).map(Self)
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        convert(input, "a list of strings", list).map(Self)
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let pairs = |value| match value {
            toml::Value::Table(table) => {
                let lists = table.into_iter().map(|(key, values)| {
                    Some(list(values)?.into_iter().map(move |value| format!("{key}={value}")))
                });
                Some(lists.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
            }
            other => list(other),
        };
        convert(input, "a table of strings, or a list of KEY=VALUE", pairs).map(Self)
    }
}

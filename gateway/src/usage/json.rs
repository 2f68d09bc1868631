//! Picks a few values out of a JSON text that arrives in pieces, in constant memory.
//!
//! A reply may be endless, and its usage comes last, so it cannot be kept and parsed whole. The
//! scanner follows the structure, which is why nothing inside a string can pass for a field.

/// Stands in a path for any element of an array.
pub(super) const ELEMENT: &str = "[]";

/// Values that are nested deeper than this are passed over.
const MAX_DEPTH: usize = 4;
const MAX_TEXT: usize = 128;

/// What a scanner fills in.
pub(super) trait Fields {
    /// The keys that matter. In a path, any other is the empty string.
    const KEYS: &[&str];

    fn found(&mut self, path: &[&str], value: Value<'_>);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value<'a> {
    Count(u64),
    /// Empty if it is long, or holds anything but printable ASCII.
    Text(&'a str),
    Null,
    /// An array or an object begins.
    Nested,
    Other,
}

#[derive(Debug, Default)]
pub(super) struct Scanner {
    state: State,
    path: Vec<&'static str>,
    /// Brackets that are open below `MAX_DEPTH`.
    buried: u64,
    /// The string or bare word being read, cut one byte past `MAX_TEXT`.
    text: Vec<u8>,
    in_key: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Value,
    FirstElement,
    FirstKey,
    Key,
    Colon,
    Text,
    Escape,
    Unicode {
        left: u8,
        code: u32,
    },
    Word,
    Buried,
    After,
    Broken,
}

impl Scanner {
    pub(super) fn feed<F: Fields>(&mut self, mut bytes: &[u8], fields: &mut F) {
        while self.state != State::Broken {
            if self.state == State::Text {
                let plain = bytes.iter().position(|byte| matches!(byte, b'"' | b'\\'));
                let (text, rest) = bytes.split_at(plain.unwrap_or(bytes.len()));
                self.keep(text);
                bytes = rest;
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            self.state = self.step(byte, fields);
            bytes = rest;
        }
    }

    /// Whether the text so far is exactly one whole value.
    pub(super) fn is_whole(&self) -> bool {
        self.state == State::After && self.path.is_empty()
    }

    /// Gets ready for another text, and keeps its buffers.
    pub(super) fn reset(&mut self) {
        self.state = State::Value;
        self.path.clear();
        self.buried = 0;
    }

    fn step<F: Fields>(&mut self, byte: u8, fields: &mut F) -> State {
        match (self.state, byte) {
            (State::Text, b'\\') => State::Escape,
            (State::Text, _) => self.end_text(fields),
            (State::Escape, b'u') => State::Unicode { left: 4, code: 0 },
            (State::Escape, _) => {
                self.keep(&[if matches!(byte, b'"' | b'\\' | b'/') { byte } else { 0 }]);
                State::Text
            }
            (State::Unicode { left, code }, _) => match char::from(byte).to_digit(16) {
                Some(digit) if left > 1 => {
                    State::Unicode { left: left - 1, code: code * 16 + digit }
                }
                Some(digit) => {
                    self.keep(&[u8::try_from(code * 16 + digit).unwrap_or(0)]);
                    State::Text
                }
                None => State::Broken,
            },
            (State::Word, _) if is_word(byte) => {
                self.keep(&[byte]);
                State::Word
            }
            (State::Word, _) => {
                fields.found(&self.path, self.word());
                self.state = State::After;
                self.step(byte, fields)
            }
            (state, b' ' | b'\t' | b'\r' | b'\n') => state,
            (State::Buried, _) => self.pass_over(byte),
            (State::FirstElement, b']') | (State::FirstKey, b'}') => self.close(),
            (State::Value | State::FirstElement, _) => self.begin_value(byte, fields),
            (State::Key | State::FirstKey, b'"') => self.begin_text(true),
            (State::Colon, b':') => State::Value,
            (State::After, _) => match (self.path.last().map(|key| *key == ELEMENT), byte) {
                (Some(true), b',') => State::Value,
                (Some(false), b',') => State::Key,
                (Some(true), b']') | (Some(false), b'}') => self.close(),
                _ => State::Broken,
            },
            _ => State::Broken,
        }
    }

    fn begin_value<F: Fields>(&mut self, byte: u8, fields: &mut F) -> State {
        match byte {
            b'"' => self.begin_text(false),
            b'{' | b'[' => {
                fields.found(&self.path, Value::Nested);
                if self.path.len() == MAX_DEPTH {
                    return self.pass_over(byte);
                }
                self.path.push(if byte == b'[' { ELEMENT } else { "" });
                if byte == b'[' { State::FirstElement } else { State::FirstKey }
            }
            _ if is_word(byte) => {
                self.text.clear();
                self.keep(&[byte]);
                State::Word
            }
            _ => State::Broken,
        }
    }

    fn pass_over(&mut self, byte: u8) -> State {
        match byte {
            b'"' => return self.begin_text(false),
            b'{' | b'[' => self.buried += 1,
            b'}' | b']' => self.buried -= 1,
            _ => {}
        }
        if self.buried == 0 { State::After } else { State::Buried }
    }

    fn close(&mut self) -> State {
        self.path.pop();
        State::After
    }

    fn begin_text(&mut self, in_key: bool) -> State {
        self.text.clear();
        self.in_key = in_key;
        State::Text
    }

    fn end_text<F: Fields>(&mut self, fields: &mut F) -> State {
        if self.buried > 0 {
            return State::Buried;
        }
        if !self.in_key {
            fields.found(&self.path, Value::Text(self.printable()));
            return State::After;
        }
        if let Some(last) = self.path.last_mut() {
            *last = F::KEYS.iter().find(|key| key.as_bytes() == self.text).unwrap_or(&"");
        }
        State::Colon
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_TEXT + 1 - self.text.len();
        self.text.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn printable(&self) -> &str {
        let fit = self.text.len() <= MAX_TEXT && self.text.iter().all(|b| matches!(b, b' '..=b'~'));
        if fit { str::from_utf8(&self.text).unwrap_or("") } else { "" }
    }

    fn word(&self) -> Value<'static> {
        match self.printable() {
            "null" => Value::Null,
            word => word.parse().map_or(Value::Other, Value::Count),
        }
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

//! A terminal's screen, kept here so that the page gets rows of styled text and no escape codes.

use std::num::NonZeroU16;

use arc_guest::protocol::TerminalSize;
use serde::Serialize;
use serde_json::{Value, json};
use vt100::{Callbacks, Cell, Color, Parser};

const SCROLLBACK: usize = 1000;
const MAX_SIZE: TerminalSize = TerminalSize { rows: 150, columns: 400 };
/// The emulator needs room to wrap a wide character.
const MIN_SIZE: u16 = 4;
/// The most bytes of answers to a program's questions that wait to be sent.
const MAX_ANSWERS: usize = 1024;
/// The parser holds an unfinished string whole, so one that grows past this is cancelled.
const MAX_STRING: usize = 1 << 20;
const ESCAPE: u8 = 0x1b;
const CANCEL: u8 = 0x18;

pub(super) struct Screen {
    parser: Parser<Answers>,
    /// The rows as the page has them.
    sent: Vec<Vec<Span>>,
    since_escape: usize,
}

/// Text, its two colours, and letters for its other marks.
#[derive(PartialEq, Serialize)]
struct Span(String, Value, Value, String);

#[derive(Default)]
struct Answers(Vec<u8>);

/// The nearest size that a screen can have.
pub(super) fn fit(rows: u16, columns: u16) -> TerminalSize {
    TerminalSize {
        rows: rows.clamp(MIN_SIZE, MAX_SIZE.rows),
        columns: columns.clamp(MIN_SIZE, MAX_SIZE.columns),
    }
}

impl Screen {
    pub(super) fn new(size: TerminalSize) -> Self {
        let (rows, columns) = sides(size);
        let parser = Parser::new_with_callbacks(rows, columns, SCROLLBACK, Answers::default());
        Self { parser, sent: Vec::new(), since_escape: 0 }
    }

    /// Takes a program's output, and returns what a terminal would answer.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.parser.process(bytes);
        self.since_escape =
            if bytes.contains(&ESCAPE) { 0 } else { self.since_escape + bytes.len() };
        if self.since_escape > MAX_STRING {
            self.parser.process(&[CANCEL]);
            self.since_escape = 0;
        }
        std::mem::take(&mut self.parser.callbacks_mut().0)
    }

    pub(super) fn resize(&mut self, size: TerminalSize) {
        let (rows, columns) = sides(size);
        self.parser.set_size(rows, columns);
    }

    /// Looks further back by so many rows, or less far if that is negative.
    pub(super) fn scroll(&mut self, rows: isize) {
        let screen = self.parser.screen_mut();
        screen.set_scrollback(screen.scrollback().saturating_add_signed(rows));
    }

    /// The rows that have changed since the last call, and the modes that keys depend on.
    pub(super) fn news(&mut self) -> Value {
        let screen = self.parser.screen();
        let rows: Vec<_> = (0..screen.size().0.get()).map(|row| spans(screen, row)).collect();
        let changed = rows.iter().enumerate().filter(|(at, row)| self.sent.get(*at) != Some(row));
        let news = json!({
            "type": "screen",
            "rows": rows.len(),
            "changed": changed.collect::<Vec<_>>(),
            "back": screen.scrollback(),
            "application_cursor": screen.application_cursor(),
            "bracketed_paste": screen.bracketed_paste(),
        });
        self.sent = rows;
        news
    }
}

impl Callbacks for Answers {
    /// Line editors ask where the cursor is, and wait until they are told.
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        letter: char,
    ) {
        let (row, column) = screen.cursor_position();
        let answer = match (prefix, parameters, letter) {
            (None, [[6]], 'n') => format!("\x1b[{};{}R", row + 1, column + 1),
            (None, [[5]], 'n') => "\x1b[0n".into(),
            (None, [] | [[0]], 'c') => "\x1b[?1;2c".into(),
            _ => return,
        };
        if self.0.len() < MAX_ANSWERS {
            self.0.extend(answer.bytes());
        }
    }
}

fn sides(size: TerminalSize) -> (NonZeroU16, NonZeroU16) {
    let side = |length| NonZeroU16::new(length).unwrap_or(NonZeroU16::MIN);
    (side(size.rows), side(size.columns))
}

fn spans(screen: &vt100::Screen, row: u16) -> Vec<Span> {
    let (columns, (cursor_row, cursor_column)) = (screen.size().1.get(), screen.cursor_position());
    let has_cursor = row == cursor_row && !screen.hide_cursor() && screen.scrollback() == 0;
    let cursor = has_cursor.then(|| cursor_column.min(columns - 1));
    let mut spans: Vec<Span> = Vec::new();
    for column in 0..columns {
        let Some(cell) = screen.cell(row, column).filter(|cell| !cell.is_wide_continuation())
        else {
            continue;
        };
        let span = span(cell, cursor == Some(column));
        match spans.last_mut() {
            Some(last)
                if (&last.1, &last.2, &last.3) == (&span.1, &span.2, &span.3)
                    && !cell.is_wide() =>
            {
                last.0.push_str(&span.0)
            }
            _ => spans.push(span),
        }
    }
    if let Some(Span(text, _, Value::Null, _)) = spans.last_mut().filter(|last| last.3.is_empty()) {
        text.truncate(text.trim_end_matches(' ').len());
    }
    spans
}

fn span(cell: &Cell, is_cursor: bool) -> Span {
    let marks = [
        ('b', cell.bold()),
        ('d', cell.dim()),
        ('i', cell.italic()),
        ('u', cell.underline()),
        ('r', cell.inverse()),
        ('w', cell.is_wide()),
        ('c', is_cursor),
    ];
    let colour = |colour| match colour {
        Color::Default => Value::Null,
        Color::Idx(index) => json!(index),
        Color::Rgb(red, green, blue) => json!(format!("#{red:02x}{green:02x}{blue:02x}")),
    };
    let text = if cell.has_contents() { cell.contents() } else { " " };
    let marks = marks.into_iter().filter(|(_, is_set)| *is_set).map(|(letter, _)| letter);
    Span(text.into(), colour(cell.fgcolor()), colour(cell.bgcolor()), marks.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rows_that_changed_are_sent_and_questions_are_answered() {
        let mut screen = Screen::new(fit(4, 10));
        assert_eq!(screen.news()["changed"].as_array().unwrap().len(), 4);
        assert_eq!(screen.write(b"a\x1b[1;31mb\x1b[m\x1b]0;title\x07\x1b[6n"), b"\x1b[1;3R");
        let row = json!([
            ["a", null, null, ""],
            ["b", 1, null, "b"],
            [" ", null, null, "c"],
            ["", null, null, ""]
        ]);
        assert_eq!(screen.news()["changed"], json!([[0, row]]));
    }

    #[test]
    fn a_string_that_never_ends_is_cancelled() {
        let mut screen = Screen::new(fit(4, 10));
        screen.write(b"\x1b]0;");
        screen.write(&vec![b'x'; MAX_STRING + 1]);
        screen.write(b"after");
        assert_eq!(screen.parser.screen().contents(), "after");
    }

    /// A panic in the emulator would end the server.
    #[test]
    fn random_output_and_resizing_leave_a_screen_of_the_right_size() {
        let text =
            ["a", "wide 日本語", "日", "e\u{301}", "\u{301}", "\r", "\n", "\t", "\x08", "\x1b7"];
        let modes =
            ["\x1b8", "\x1bM", "\x1bc", "\x1b[?6h", "\x1b[?6l", "\x1b[?1049h", "\x1b[?1049l"];
        let (modes, letters) =
            ([&modes[..], &["\x1b[?47h", "\x1b[?47l"]].concat(), b"@ABCDEFGHJKLMPSTXdrn");
        let mut dice = blake3::Hasher::new().finalize_xof();
        let (mut screen, mut size) = (Screen::new(fit(0, 0)), fit(0, 0));
        for _ in 0..200_000 {
            let mut roll = [0; 4];
            dice.fill(&mut roll);
            let [kind, pick, one, two] = roll;
            let (pick, one, two) = (usize::from(pick), u16::from(one % 12), u16::from(two % 12));
            let letter = char::from(letters[pick % letters.len()]);
            match kind % 16 {
                0 => {
                    size = fit(one, two);
                    screen.resize(size);
                }
                1 => screen.scroll(isize::from(one.cast_signed()) - 6),
                2 => assert_eq!(screen.news()["rows"], size.rows),
                3 => drop(screen.write(modes[pick % modes.len()].as_bytes())),
                4..9 => drop(screen.write(format!("\x1b[{one};{two}{letter}").as_bytes())),
                _ => drop(screen.write(text[pick % text.len()].as_bytes())),
            }
        }
    }
}

//! Finds the data of server-sent events in a stream that is split anywhere, and keeps none of it.

const DATA: &[u8] = b"data:";

pub(super) enum Piece<'a> {
    /// More of the current event's data.
    Data(&'a [u8]),
    /// The current event is over.
    End,
}

#[derive(Debug, Default)]
pub(super) struct Events {
    line: Line,
    after_return: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Empty,
    /// This much of `DATA` has been seen.
    Name(usize),
    Data,
    Other,
}

impl Events {
    pub(super) fn feed(&mut self, bytes: &[u8], mut take: impl FnMut(Piece<'_>)) {
        for part in bytes.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let after_return = std::mem::replace(&mut self.after_return, part.ends_with(b"\r"));
            match part {
                b"\n" if after_return => {}
                [text @ .., b'\r' | b'\n'] => {
                    self.extend(text, &mut take);
                    match std::mem::take(&mut self.line) {
                        Line::Empty => take(Piece::End),
                        Line::Data => take(Piece::Data(b"\n")),
                        Line::Name(_) | Line::Other => {}
                    }
                }
                text => self.extend(text, &mut take),
            }
        }
    }

    fn extend(&mut self, mut text: &[u8], take: &mut impl FnMut(Piece<'_>)) {
        while let Some((byte, rest)) = text.split_first() {
            let seen = match self.line {
                Line::Empty => 0,
                Line::Name(seen) => seen,
                Line::Data => return take(Piece::Data(text)),
                Line::Other => return,
            };
            self.line = match DATA.get(seen) == Some(byte) {
                true if seen + 1 == DATA.len() => Line::Data,
                true => Line::Name(seen + 1),
                false => Line::Other,
            };
            text = rest;
        }
    }
}

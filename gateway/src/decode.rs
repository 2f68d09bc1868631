//! Undoing a reply's compression, a bounded piece at a time.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderName};

use crate::headers::tokens;
use crate::{Refusal, limits};

pub(crate) struct Decoder {
    format: Format,
    started: bool,
}

enum Format {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Decoder {
    /// The decoder that a reply needs, if any. The headers then describe the decoded body.
    pub(crate) fn for_reply(headers: &mut HeaderMap) -> Result<Option<Self>, Refusal> {
        let codings =
            |name| tokens(headers, &name).filter(|it| it != "identity").collect::<Vec<_>>();
        let inner = ["grpc-encoding", "connect-content-encoding"].map(HeaderName::from_static);
        if inner.into_iter().any(|name| !codings(name).is_empty()) {
            return Err(illegible());
        }
        let format = match codings(CONTENT_ENCODING).join(",").as_str() {
            "" => return Ok(None),
            "gzip" | "x-gzip" => Format::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Format::Deflate(Box::new(ZlibDecoder::new(Vec::new()))),
            _ => return Err(illegible()),
        };
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        Ok(Some(Self { format, started: false }))
    }

    /// Decodes from the front of `input`, and leaves the rest if that gives enough for one turn.
    pub(crate) fn step(&mut self, input: &mut Bytes) -> Result<Bytes, Refusal> {
        while !input.is_empty() && self.output().len() < limits::SLICE {
            self.started = true;
            // Deflate expands about a thousand times at most, which bounds each write's output.
            match self.writer().write(&input[..input.len().min(1024)]) {
                Ok(0) | Err(_) => return Err(damaged()),
                Ok(taken) => input.advance(taken),
            }
        }
        self.writer().flush().map_err(|_| damaged())?;
        Ok(std::mem::take(self.output()).into())
    }

    /// Checks the end of the stream, and returns anything that was still inside.
    pub(crate) fn finish(mut self) -> Result<Bytes, Refusal> {
        let finished: io::Result<()> = match &mut self.format {
            _ if !self.started => Ok(()),
            Format::Gzip(decoder) => decoder.try_finish(),
            Format::Deflate(decoder) => decoder.try_finish(),
        };
        finished.map_err(|_| damaged())?;
        Ok(std::mem::take(self.output()).into())
    }

    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.format {
            Format::Gzip(decoder) => decoder,
            Format::Deflate(decoder) => decoder,
        }
    }

    fn output(&mut self) -> &mut Vec<u8> {
        match &mut self.format {
            Format::Gzip(decoder) => decoder.get_mut(),
            Format::Deflate(decoder) => decoder.get_mut(),
        }
    }
}

pub(crate) fn illegible() -> Refusal {
    let message = "The upstream answered in an encoding that the gateway cannot check.";
    Refusal::own(502, "reply_illegible", message)
}

fn damaged() -> Refusal {
    Refusal::upstream("The upstream's compressed reply is damaged.")
}

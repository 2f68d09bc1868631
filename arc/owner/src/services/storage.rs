//! How storage sources are typed.

use arc_aos::{Error, Result};
use arc_spec::{SourceKind, Text};

use crate::Attachment;

pub(super) fn find(_: SourceKind, typed: &str) -> Result<Text> {
    if typed == "memory:" {
        return Ok(Text::from_bytes(typed.as_bytes()));
    }
    Err(Error::input(format!("this version of arc cannot mount {typed}")))
}

pub(super) fn name(_: &str) -> &str {
    "storage"
}

pub(super) fn check(_: SourceKind, _: &Attachment) -> Result<()> {
    Ok(())
}

//! How mcp sources are typed.

use std::path::Path;

use arc_aos::{Error, Result};
use arc_spec::{SourceKind, Text};

use crate::{Attachment, Home};

pub(super) fn find(_: SourceKind, typed: &str, _: &Path, _: &Home) -> Result<Text> {
    Err(Error::input(format!("this version of arc cannot mount {typed}")))
}

pub(super) fn name(_: &str) -> &str {
    "mcp"
}

pub(super) fn check(_: SourceKind, _: &Attachment) -> Result<()> {
    Ok(())
}

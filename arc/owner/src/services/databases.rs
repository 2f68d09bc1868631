//! How databases are typed.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arc_aos::{PostgresUrl, Result};
use arc_spec::{SourceKind, Text};

use crate::attachment::refuse;
use crate::source::canonical;
use crate::{Attachment, Home};

const SQLITE: &str = "sqlite:";

pub(super) fn find(_: SourceKind, typed: &str, base: &Path, home: &Home) -> Result<Text> {
    let Some(file) = typed.strip_prefix(SQLITE) else {
        return Ok(Text::from_bytes(typed.parse::<PostgresUrl>()?.to_string().as_bytes()));
    };
    let fix = "name a file that exists, as in sqlite:app.db; an empty file is an empty database";
    let file = canonical(Path::new(file), base, home, fix)?;
    arc_aos::check_sqlite(&file, home.path())?;
    Ok(Text::from_bytes(&[SQLITE.as_bytes(), file.as_os_str().as_bytes()].concat()))
}

/// The file's name without its extension, or the database's.
pub(super) fn name(source: &str) -> &str {
    let name = match source.strip_prefix(SQLITE) {
        Some(file) => Path::new(file).file_stem().and_then(|stem| stem.to_str()),
        None => source.rsplit('/').next().and_then(|last| last.split('?').next()),
    };
    name.unwrap_or("db")
}

pub(super) fn check(kind: SourceKind, attachment: &Attachment) -> Result<()> {
    let Attachment { source, options, .. } = attachment;
    let is_dialled =
        options.secret.is_some() || options.ca.is_some() || options.connect_to.is_some();
    let url = source.text().as_str().parse::<PostgresUrl>().ok();
    let unfit = [
        (
            kind == SourceKind::Sqlite && is_dialled,
            "--secret, --ca and --connect-to are for a server, and this is a file",
        ),
        (
            options.ca.is_some() && url.is_some_and(|url| !url.uses_tls(options)),
            "--ca is for TLS, which sslmode=disable turns off",
        ),
    ];
    refuse(source, &unfit)
}

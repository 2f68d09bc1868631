//! How storage sources are typed.

use arc_aos::{Bucket, Error, Result, Volume};
use arc_spec::{SourceKind, Text, vault};

use crate::Attachment;
use crate::attachment::refuse;

pub(super) fn find(kind: SourceKind, typed: &str) -> Result<Text> {
    let spelled = match kind {
        SourceKind::Volume => Volume::of(typed)?.to_string(),
        SourceKind::S3 => Bucket::of(typed)?.to_string(),
        SourceKind::Vault => vault::name(typed).map(|_| typed.into()).map_err(Error::input)?,
        _ if typed == "memory:" => typed.into(),
        _ => return Err(Error::input("memory has no name").fix("write `memory:`")),
    };
    Ok(Text::from_bytes(spelled.as_bytes()))
}

/// A volume's name, or the last part of a bucket's prefix.
pub(super) fn name(source: &str) -> &str {
    let place = source.split('?').next().unwrap_or(source);
    place.rsplit(['/', ':']).find(|name| !name.is_empty()).unwrap_or("storage")
}

pub(super) fn check(kind: SourceKind, attachment: &Attachment) -> Result<()> {
    let options = &attachment.options;
    let dials = options.secret.is_some() || options.ca.is_some() || options.connect_to.is_some();
    let why = "--secret, --ca and --connect-to are for a server, and this is on the host";
    refuse(
        &attachment.source,
        &[
            (dials && kind != SourceKind::S3, why),
            (
                options.keep && kind == SourceKind::Vault,
                "--keep would store its files in the clear",
            ),
        ],
    )
}

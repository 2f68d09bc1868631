//! Reads a reply to `ListObjectsV2`. A key that can be no file's name must not spoil its page, as it
//! would with `object_store`.

use std::hash::{DefaultHasher, Hasher};
use std::time::{Duration, SystemTime};

use arc_afs::records::About;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;

/// One page of a listing.
pub(super) struct Listing {
    /// Whole keys, in order. A folder's ends with a slash.
    pub keys: Vec<(String, About)>,
    /// What asks for the next page, if there is one.
    pub next: Option<String>,
}

impl Listing {
    pub(super) fn read(xml: &str) -> Option<Self> {
        xml.contains("<ListBucketResult").then_some(())?;
        let is_encoded = field(xml, "EncodingType") == Some("url");
        let key = |text: &str| match unescape(text)? {
            text if !is_encoded => Some(text),
            text => Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into()),
        };
        let files = fields(xml, "Contents").filter_map(|it| {
            let modified = field(it, "LastModified").and_then(|time| time.parse().ok());
            let tag = field(it, "ETag").and_then(unescape);
            let about = file(field(it, "Size")?.parse().ok()?, modified, tag.as_deref());
            Some((key(field(it, "Key")?)?, about))
        });
        let folders = fields(xml, "CommonPrefixes")
            .filter_map(|it| Some((key(field(it, "Prefix")?)?, About::Folder)));
        let mut keys: Vec<_> = files.chain(folders).collect();
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        let next = match field(xml, "IsTruncated") {
            Some("true") => Some(unescape(field(xml, "NextContinuationToken")?)?),
            _ => None,
        };
        Some(Self { keys, next })
    }
}

/// An object as a file. A head gives only whole seconds, so the fraction comes from the ETag, to
/// tell apart two versions from one second.
pub(super) fn file(size: u64, modified: Option<Timestamp>, tag: Option<&str>) -> About {
    let mut hasher = DefaultHasher::new();
    hasher.write(tag.unwrap_or_default().trim_matches('"').as_bytes());
    let fraction = Duration::from_nanos(hasher.finish() % 1_000_000);
    let seconds = modified.and_then(|time| u64::try_from(time.as_second()).ok());
    let since = Duration::from_secs(seconds.unwrap_or(0)) + fraction;
    About::File {
        size: Some(size),
        modified: Some(SystemTime::UNIX_EPOCH + since),
        executable: false,
    }
}

/// What is inside the first element of this name.
pub(super) fn field<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    fields(xml, name).next()
}

fn fields<'a>(mut xml: &'a str, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    std::iter::from_fn(move || {
        let inside;
        (inside, xml) = xml.split_once(&open)?.1.split_once(&close)?;
        Some(inside)
    })
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('&');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (entity, rest) = piece.split_once(';')?;
        plain.push(match entity {
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            "quot" => '"',
            "apos" => '\'',
            _ => char::from_u32(match entity.strip_prefix("#x") {
                Some(digits) => u32::from_str_radix(digits, 16).ok()?,
                None => entity.strip_prefix('#')?.parse().ok()?,
            })?,
        });
        plain.push_str(rest);
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_in_either_encoding_and_a_bad_one_spoils_no_other() {
        let keys = |encoding: &str| {
            let object = |key| format!("<Contents><Key>{key}</Key><Size>1</Size></Contents>");
            let objects = ["b+%2B", "&bad;", "a&amp;&#x9;&#34;", "%ff"].map(object).concat();
            let folder = "<CommonPrefixes><Prefix>aa/</Prefix></CommonPrefixes>";
            let xml = format!("<ListBucketResult>{objects}{folder}{encoding}</ListBucketResult>");
            Listing::read(&xml).unwrap().keys.into_iter().map(|(key, _)| key).collect::<Vec<_>>()
        };
        assert_eq!(keys(""), ["%ff", "a&\t\"", "aa/", "b+%2B"]);
        assert_eq!(keys("<EncodingType>url</EncodingType>"), ["a&\t\"", "aa/", "b +"]);
        assert!(Listing::read("<html>Sign in</html>").is_none());
        assert!(Listing::read("<ListBucketResult><IsTruncated>true</IsTruncated>").is_none());
    }
}

//! The subset of the POSIX pax format that bundles use, with GNU's sparse files and attributes.
//!
//! The `tar` crate holds extended headers of any size in memory and has no pax sparse files.

use std::collections::BTreeMap;
use std::ops::Range;

use super::stream::Stream;
use crate::error::{Error, Result};
use crate::tree::{Entry, Kind, Meta, as_path, at_most, is_zero};

pub(super) const BLOCK: usize = 512;
pub(super) const MAX_EXTENTS: usize = 1 << 16;

const MAX_RECORDS: u64 = 1 << 20;
const ATTRIBUTE: &[u8] = b"SCHILY.xattr.";
const NANOS: u32 = 1_000_000_000;

const NAME: Range<usize> = 0..100;
const MODE: Range<usize> = 100..108;
const USER: Range<usize> = 108..116;
const GROUP: Range<usize> = 116..124;
const SIZE: Range<usize> = 124..136;
const TIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
const TYPE: usize = 156;
const LINK: Range<usize> = 157..257;
const MAGIC: Range<usize> = 257..265;
const DEVICE: [Range<usize>; 2] = [329..337, 337..345];
const PREFIX: usize = 345;
const USTAR: &[u8] = b"ustar\x0000";
/// The largest number in the size and time fields.
const MAX_OCTAL: u64 = (1 << 33) - 1;

/// All that comes before an entry's content.
pub(super) struct Header {
    /// With paths from the top of the tar.
    pub(super) entry: Entry,
    /// Every tar ignores this record, so it is what marks the start of a part.
    pub(super) comment: Option<Vec<u8>>,
    /// The ranges of a file whose bytes follow. The rest is holes.
    pub(super) extents: Vec<Range<u64>>,
}

impl Header {
    /// The bytes of content that follow, before their padding.
    pub(super) fn stored(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let Entry { path, kind, meta } = &self.entry;
        let mut records = Vec::new();
        let mut add = |key: &[u8], value: &[u8]| put_record(&mut records, key, value);
        let (flag, link): (u8, &[u8]) = match kind {
            Kind::File(_) => (b'0', b""),
            Kind::HardLink(target) => (b'1', target),
            Kind::Symlink(target) => (b'2', target),
            Kind::Whiteout => (b'3', b""),
            Kind::Folder => (b'5', b""),
            Kind::Fifo => (b'6', b""),
        };
        if let Some(comment) = &self.comment {
            add(b"comment", comment);
        }
        let (mut name, mut map) = (path.as_slice(), Vec::new());
        if self.stored() < kind.length() {
            add(b"GNU.sparse.major", b"1");
            add(b"GNU.sparse.minor", b"0");
            add(b"GNU.sparse.name", path);
            add(b"GNU.sparse.realsize", kind.length().to_string().as_bytes());
            (name, map) = (b"GNUSparseFile.0/file", encode_map(&self.extents, kind.length()));
        } else if path.len() > NAME.len() {
            add(b"path", path);
        }
        if link.len() > LINK.len() {
            add(b"linkpath", link);
        }
        let size = map.len() as u64 + self.stored();
        if size > MAX_OCTAL {
            add(b"size", size.to_string().as_bytes());
        }
        let seconds = u64::try_from(meta.seconds).ok().filter(|seconds| *seconds <= MAX_OCTAL);
        if meta.nanos != 0 || seconds.is_none() {
            add(b"mtime", encode_time(meta).as_bytes());
        }
        for (name, value) in &meta.attributes {
            let name = replace(&replace(name, b"%", b"%25"), b"=", b"%3D");
            add(&[ATTRIBUTE, &name].concat(), value);
        }
        if !records.is_empty() {
            out.extend(block(b'x', b"PaxHeader", b"", 0o600, records.len() as u64, 0));
            records.resize(records.len().next_multiple_of(BLOCK), 0);
            out.extend(records);
        }
        out.extend(block(flag, name, link, meta.mode, size, seconds.unwrap_or(0)));
        out.extend(map);
    }

    pub(super) fn read(stream: &mut Stream) -> Result<Self> {
        let mut block = read_block(stream)?;
        let mut records = Records::new();
        if block[TYPE] == b'x' {
            let length = octal(&block[SIZE])?;
            if length > MAX_RECORDS {
                return Err(Error::Limit("an entry's header is over 1 MiB".into()));
            }
            records = parse_records(&stream.exactly(at_most(length, usize::MAX))?)?;
            skip_padding(stream, length)?;
            block = read_block(stream)?;
        }
        let mut take = |key: &str| records.remove(key.as_bytes());
        let mut path = take("path").unwrap_or_else(|| text(&block[NAME]));
        let link = take("linkpath").unwrap_or_else(|| text(&block[LINK]));
        let size = take("size").map_or_else(|| octal(&block[SIZE]), |size| decimal(&size))?;
        let (seconds, nanos) = match take("mtime") {
            Some(time) => parse_time(&time).ok_or_else(malformed)?,
            None => (octal(&block[TIME])?.cast_signed(), 0),
        };
        let mut extents = Vec::new();
        let kind = match (block[TYPE], size) {
            (b'0', _) => match take("GNU.sparse.realsize") {
                Some(length) => {
                    let version = [take("GNU.sparse.major"), take("GNU.sparse.minor")];
                    if version != [Some(b"1".to_vec()), Some(b"0".to_vec())] {
                        return Err(malformed());
                    }
                    path = take("GNU.sparse.name").ok_or_else(malformed)?;
                    let length = decimal(&length)?;
                    extents = read_map(stream, size, length)?;
                    Kind::File(length)
                }
                None => {
                    extents.push(0..size);
                    Kind::File(size)
                }
            },
            (b'1', 0) => Kind::HardLink(link),
            (b'2', 0) => Kind::Symlink(link),
            (b'3', 0) if DEVICE.map(|field| octal(&block[field]).ok()) == [Some(0); 2] => {
                Kind::Whiteout
            }
            (b'5', 0) => Kind::Folder,
            (b'6', 0) => Kind::Fifo,
            _ => {
                let path = as_path(&path);
                return Err(Error::damaged(format!("{path:?} is a device, or of no known kind")));
            }
        };
        let comment = take("comment");
        let mut attributes = Vec::new();
        for (key, value) in records {
            let name = key.strip_prefix(ATTRIBUTE).ok_or_else(malformed)?;
            attributes.push((replace(&replace(name, b"%3D", b"="), b"%25", b"%"), value));
        }
        let mode = u32::try_from(octal(&block[MODE])?).map_err(|_| malformed())?;
        let meta = Meta { mode, seconds, nanos, attributes };
        Ok(Self { entry: Entry { path, kind, meta }, comment, extents })
    }
}

/// The zeros that follow `length` bytes of content.
pub(super) fn padding(length: u64) -> usize {
    at_most(length.wrapping_neg() % BLOCK as u64, BLOCK)
}

pub(super) fn skip_padding(stream: &mut Stream, length: u64) -> Result<()> {
    if is_zero(&stream.exactly(padding(length))?) { Ok(()) } else { Err(malformed()) }
}

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

fn block(flag: u8, name: &[u8], link: &[u8], mode: u32, size: u64, time: u64) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    for (field, text) in [(NAME, name), (LINK, link), (MAGIC, USTAR)] {
        let length = text.len().min(field.len());
        block[field][..length].copy_from_slice(&text[..length]);
    }
    block[TYPE] = flag;
    let size = if size > MAX_OCTAL { 0 } else { size };
    for (field, number) in [(MODE, mode.into()), (USER, 0), (GROUP, 0), (SIZE, size), (TIME, time)]
    {
        put_octal(&mut block[field], number);
    }
    if flag == b'3' {
        DEVICE.into_iter().for_each(|field| put_octal(&mut block[field], 0));
    }
    let sum = checksum(&block);
    put_octal(&mut block[CHECKSUM], sum);
    block
}

fn read_block(stream: &mut Stream) -> Result<Vec<u8>> {
    let block = stream.exactly(BLOCK)?;
    if is_zero(&block) {
        return Err(Error::damaged("it ends without its signed manifest"));
    }
    if &block[MAGIC] != USTAR || block[PREFIX] != 0 || octal(&block[CHECKSUM])? != checksum(&block)
    {
        return Err(malformed());
    }
    Ok(block)
}

fn checksum(block: &[u8]) -> u64 {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
    sum(block) - sum(&block[CHECKSUM]) + sum(&[b' '; 8])
}

fn put_octal(field: &mut [u8], mut number: u64) {
    for digit in field.iter_mut().rev().skip(1) {
        *digit = b'0' + (number & 7) as u8;
        number >>= 3;
    }
}

fn octal(field: &[u8]) -> Result<u64> {
    let digits = str::from_utf8(field).map_err(|_| malformed())?.trim_end_matches(['\0', ' ']);
    u64::from_str_radix(digits, 8).map_err(|_| malformed())
}

fn decimal(digits: &[u8]) -> Result<u64> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'));
    digits.and_then(|digits| digits.parse().ok()).ok_or_else(malformed)
}

fn text(field: &[u8]) -> Vec<u8> {
    field[..memchr::memchr(0, field).unwrap_or(field.len())].to_vec()
}

/// A record is `LENGTH KEY=VALUE\n`, where the length counts its own digits.
fn put_record(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let rest = key.len() + value.len() + 3;
    let digits = |number: usize| number.ilog10() as usize + 1;
    let length = rest + digits(rest + digits(rest));
    out.extend([length.to_string().as_bytes(), b" ", key, b"=", value, b"\n"].concat());
}

fn parse_records(mut bytes: &[u8]) -> Result<Records> {
    let mut records = Records::new();
    while !bytes.is_empty() {
        let space = memchr::memchr(b' ', bytes).ok_or_else(malformed)?;
        let length = at_most(decimal(&bytes[..space])?, usize::MAX);
        let record = bytes.get(space + 1..length).and_then(|record| record.strip_suffix(b"\n"));
        let record = record.ok_or_else(malformed)?;
        let equals = memchr::memchr(b'=', record).ok_or_else(malformed)?;
        if records.insert(record[..equals].to_vec(), record[equals + 1..].to_vec()).is_some() {
            return Err(malformed());
        }
        bytes = &bytes[length..];
    }
    Ok(records)
}

/// A pax time is a signed decimal, so before 1970 its fraction counts backwards.
fn encode_time(meta: &Meta) -> String {
    let time = i128::from(meta.seconds) * i128::from(NANOS) + i128::from(meta.nanos);
    let (sign, size) = (if time < 0 { "-" } else { "" }, time.unsigned_abs());
    format!("{sign}{}.{:09}", size / u128::from(NANOS), size % u128::from(NANOS))
}

fn parse_time(text: &[u8]) -> Option<(i64, u32)> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |text| (-1, text));
    let (whole, fraction) = text.split_at(memchr::memchr(b'.', text)?);
    let nanos = decimal(fraction.get(1..).filter(|digits| digits.len() == 9)?).ok()?;
    let second = i128::from(NANOS);
    let time = sign * (i128::from(decimal(whole).ok()?) * second + i128::from(nanos));
    Some((time.div_euclid(second).try_into().ok()?, time.rem_euclid(second).try_into().ok()?))
}

fn encode_map(extents: &[Range<u64>], length: u64) -> Vec<u8> {
    // GNU tar takes the file's length from a last, empty extent.
    let mut map = format!("{}\n", extents.len() + 1);
    for extent in extents.iter().chain([&(length..length)]) {
        map += &format!("{}\n{}\n", extent.start, extent.end - extent.start);
    }
    let mut map = map.into_bytes();
    map.resize(map.len().next_multiple_of(BLOCK), 0);
    map
}

/// Reads the map that starts the `size` stored bytes of a sparse file of `length` bytes.
fn read_map(stream: &mut Stream, size: u64, length: u64) -> Result<Vec<Range<u64>>> {
    let mut read = 0;
    let mut number = || {
        let mut digits = Vec::new();
        loop {
            read += 1;
            match stream.some(1)? {
                b"\n" => return decimal(&digits),
                digit if digits.len() < 20 => digits.extend(digit),
                _ => return Err(malformed()),
            }
        }
    };
    let count = number()?;
    if count > MAX_EXTENTS as u64 + 1 {
        return Err(Error::Limit("a sparse file has too many extents".into()));
    }
    let (mut extents, mut end, mut stored) = (Vec::new(), 0, 0);
    for _ in 0..count {
        let (start, bytes) = (number()?, number()?);
        let next = start.checked_add(bytes).filter(|next| start >= end && *next <= length);
        end = next.ok_or_else(malformed)?;
        stored += bytes;
        extents.push(start..end);
    }
    skip_padding(stream, read)?;
    if size.checked_sub(stored) != Some(read + padding(read) as u64) {
        return Err(malformed());
    }
    Ok(extents)
}

fn replace(mut bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some(at) = memchr::memmem::find(bytes, from) {
        out.extend([&bytes[..at], to].concat());
        bytes = &bytes[at + from.len()..];
    }
    out.extend(bytes);
    out
}

fn malformed() -> Error {
    Error::damaged("an entry's header is malformed")
}

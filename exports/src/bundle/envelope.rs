//! The age and zstd layers around the tar, and what each of their failures means.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use age::DecryptError;
use age::stream::StreamWriter;
use zstd::stream::raw::CParameter;

use super::keys::{Key, Lock, parse_identity, parse_recipient};
use super::{STREAM, Sink};
use crate::error::{At, Error, Result};

const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const AGE_NONCE: usize = 16;
const AGE_TAG: u64 = 16;
const AGE_CHUNK: u64 = (64 << 10) + AGE_TAG;
const MAX_AGE_HEADER: u64 = 64 << 10;
const MAX_RECIPIENTS: usize = 32;

/// This takes 64 MiB, the most that keeps arc under 128. Fixed, so that any host can open the file.
const WORK_FACTOR: u8 = 16;
const MAX_WORK_FACTOR: u8 = 20;

const ZSTD_MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();
const ZSTD_SKIPPABLE: [u8; 4] = 0x184D_2A50_u32.to_le_bytes();
const MAX_WINDOW_LOG: u32 = 25;

/// age fails alike on a last chunk that was cut and one that was altered. Padding the plaintext
/// to a multiple of this lets the file's length tell them apart.
const PADDING: u16 = 4096;

/// Puts a bundle under another lock, as it streams by. Its manifest's signature still holds.
pub fn relock(input: impl Read, key: &Key, out: impl Write + Send, lock: &Lock) -> Result<()> {
    let (mut sealer, mut written) = (Box::new(Sealer::new(Box::new(out), lock, 2)?), Ok(()));
    Sealed::new(input)?.open(key, |block| {
        written = sealer.write(&block);
        written.is_ok()
    })?;
    written.and_then(|()| sealer.finish())
}

/// Compresses and encrypts what fits in memory.
pub(crate) fn seal(plain: &[u8], lock: &Lock) -> Result<Vec<u8>> {
    let mut sealed = Vec::with_capacity(plain.len() + plain.len() / 256 + (128 << 10));
    let mut sealer = Box::new(Sealer::new(Box::new(&mut sealed), lock, 0)?);
    sealer.write(plain)?;
    sealer.finish()?;
    Ok(sealed)
}

/// The reverse of [`seal`], for at most `most` bytes.
pub(crate) fn unseal(sealed: &[u8], key: &Key, most: usize) -> Result<Vec<u8>> {
    let (mut plain, mut fits) = (Vec::with_capacity(most), true);
    Sealed::new(sealed)?.open(key, |block| {
        fits = plain.len() + block.len() <= most;
        plain.extend_from_slice(if fits { &block } else { &[] });
        fits
    })?;
    if fits { Ok(plain) } else { Err(Error::damaged("it is too long")) }
}

/// Compresses on worker threads, if it has any, and encrypts on the caller's.
pub(super) struct Sealer<'a>(zstd::Encoder<'static, Counted<'a>>);

impl<'a> Sealer<'a> {
    pub(super) fn new(
        out: Box<dyn Write + Send + 'a>,
        lock: &Lock,
        workers: usize,
    ) -> Result<Self> {
        // age puts a failure to write its header in words of its own, so that waits in a buffer.
        let out: Box<dyn Write + Send + 'a> = Box::new(io::BufWriter::with_capacity(64 << 10, out));
        let out = encryptor(lock)?.wrap_output(out).at(STREAM)?;
        let mut zstd = zstd::Encoder::new(Counted { out, written: 0 }, 3).at("zstd")?;
        // These two bound the memory.
        zstd.multithread(u32::try_from(workers.min(4)).unwrap_or(1)).at("zstd")?;
        zstd.set_parameter(CParameter::JobSize(4 << 20)).at("zstd")?;
        Ok(Self(zstd))
    }
}

impl Sink for Sealer<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).at(STREAM)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Counted { mut out, written } = self.0.finish().at(STREAM)?;
        let padding = u32::try_from((written + 8).wrapping_neg() % u64::from(PADDING)).unwrap_or(0);
        let frame = [&ZSTD_SKIPPABLE[..], &padding.to_le_bytes(), &vec![0; padding as usize]];
        out.write_all(&frame.concat()).at(STREAM)?;
        out.finish().and_then(|mut out| out.flush()).at(STREAM)
    }
}

/// A bundle whose age header has been read.
pub(super) struct Sealed<R> {
    /// With the payload's nonce.
    header: Vec<u8>,
    input: BufReader<R>,
    pub(super) has_passphrase: bool,
}

impl<R: Read> Sealed<R> {
    /// Reads the header here, since age would read one of any length.
    pub(super) fn new(input: R) -> Result<Self> {
        let mut input = BufReader::new(input);
        let mut header = Vec::new();
        (&mut input).take(AGE_MAGIC.len() as u64).read_to_end(&mut header).at(STREAM)?;
        if header.is_empty() || !AGE_MAGIC.starts_with(&header) {
            return Err(Error::NotABundle);
        }
        let mut limited = (&mut input).take(MAX_AGE_HEADER);
        loop {
            let start = header.len();
            if limited.read_until(b'\n', &mut header).at(STREAM)? == 0 {
                return Err(if limited.limit() == 0 { bad_header() } else { Error::CutShort });
            }
            if !header[start..].iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
                return Err(bad_header());
            }
            if header[start..].starts_with(b"---") {
                break;
            }
        }
        if (&mut input).take(AGE_NONCE as u64).read_to_end(&mut header).at(STREAM)? < AGE_NONCE {
            return Err(Error::CutShort);
        }
        let parsed = age::Decryptor::new_buffered(header.as_slice()).map_err(|_| bad_header())?;
        Ok(Self { has_passphrase: parsed.is_scrypt(), header, input })
    }

    /// Hands `deliver` the tar in blocks, until it returns false or the whole file is authentic.
    pub(super) fn open(self, key: &Key, mut deliver: impl FnMut(Vec<u8>) -> bool) -> Result<()> {
        let watch = Watch::default();
        let payload = BufReader::new(Watched { input: self.input, watch: &watch });
        // Unbuffered, age parses the header again after every few bytes.
        let decryptor = age::Decryptor::new_buffered(self.header.as_slice().chain(payload))
            .map_err(|_| bad_header())?;
        let mut plain = Plain { input: decrypt(decryptor, key)?, watch: &watch };
        let failure = |error: io::Error| {
            watch.failure.take().unwrap_or_else(|| match error.kind() {
                ErrorKind::UnexpectedEof => Error::CutShort,
                _ => Error::damaged(format!("it does not decompress: {error}")),
            })
        };

        let mut magic = Vec::new();
        (&mut plain).take(4).read_to_end(&mut magic).map_err(failure)?;
        if magic != ZSTD_MAGIC {
            return Err(Error::NotABundle);
        }
        let mut tar = zstd::Decoder::new(magic.as_slice().chain(plain)).at("zstd")?;
        tar.window_log_max(MAX_WINDOW_LOG).at("zstd")?;
        loop {
            let mut block = vec![0; 128 << 10];
            let length = tar.read(&mut block).map_err(failure)?;
            block.truncate(length);
            if length == 0 || !deliver(block) {
                return Ok(());
            }
        }
    }
}

fn encryptor(lock: &Lock) -> Result<age::Encryptor> {
    let recipients: Vec<Box<dyn age::Recipient>> = match lock {
        Lock::Recipients(all) if (1..=MAX_RECIPIENTS).contains(&all.len()) => all
            .iter()
            .map(|text| Ok(Box::new(parse_recipient(text)?) as _))
            .collect::<Result<_>>()?,
        Lock::Recipients(_) => {
            return Err(Error::Invalid("there must be 1 to 32 recipients".into()));
        }
        Lock::Passphrase(text) if text.is_empty() => {
            return Err(Error::Invalid("the passphrase is empty".into()));
        }
        Lock::Passphrase(text) => {
            let mut recipient = age::scrypt::Recipient::new(text.as_str().into());
            recipient.set_work_factor(WORK_FACTOR);
            vec![Box::new(recipient)]
        }
    };
    age::Encryptor::with_recipients(recipients.iter().map(AsRef::as_ref))
        .map_err(|error| Error::Invalid(error.to_string()))
}

fn decrypt<R: Read>(decryptor: age::Decryptor<R>, key: &Key) -> Result<impl Read + use<R>> {
    let identities: Vec<Box<dyn age::Identity>> = match key {
        Key::Identities(all) => all
            .iter()
            .map(|text| Ok(Box::new(parse_identity(text)?) as _))
            .collect::<Result<_>>()?,
        Key::Passphrase(text) => {
            let mut identity = age::scrypt::Identity::new(text.as_str().into());
            identity.set_max_work_factor(MAX_WORK_FACTOR);
            vec![Box::new(identity)]
        }
    };
    decryptor.decrypt(identities.iter().map(AsRef::as_ref)).map_err(|error| match error {
        DecryptError::NoMatchingKeys => Error::NotForTheseKeys,
        DecryptError::DecryptionFailed => Error::WrongPassphrase,
        DecryptError::ExcessiveWork { required, .. } => {
            Error::Limit(format!("the scrypt work factor is {required}, over {MAX_WORK_FACTOR}"))
        }
        _ => bad_header(),
    })
}

fn bad_header() -> Error {
    Error::damaged("its encryption header is wrong")
}

struct Counted<'a> {
    out: StreamWriter<Box<dyn Write + Send + 'a>>,
    written: u64,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|written| self.written += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// What the lower layers saw, since all three report through one `io::Error`.
#[derive(Default)]
struct Watch {
    payload: Cell<u64>,
    ended: Cell<bool>,
    /// The lowest layer's failure.
    failure: RefCell<Option<Error>>,
}

impl Watch {
    fn fail(&self, failure: Error) -> io::Error {
        self.failure.borrow_mut().get_or_insert(failure);
        ErrorKind::Other.into()
    }
}

/// The caller's stream, after the header.
struct Watched<'a, R> {
    input: R,
    watch: &'a Watch,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.input.read(buffer) {
            Ok(length) => {
                self.watch.payload.update(|payload| payload + length as u64);
                self.watch.ended.set(length == 0);
                Ok(length)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(error) => Err(self.watch.fail(Error::Io { path: STREAM.into(), error })),
        }
    }
}

/// The decrypted stream.
struct Plain<'a, R> {
    input: R,
    watch: &'a Watch,
}

impl<R: Read> Read for Plain<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).map_err(|_| {
            let last = self.watch.payload.get() % AGE_CHUNK;
            let whole = last > AGE_TAG && (last - AGE_TAG).is_multiple_of(PADDING.into());
            self.watch.fail(if self.watch.ended.get() && !whole {
                Error::CutShort
            } else {
                Error::damaged("it fails its encryption's check")
            })
        })
    }
}

//! Checks a request before fuser sees it. fuser believes a kernel's lengths, and panics on false
//! ones. The layouts are those of `linux/fuse.h`.

/// The most bytes in one read or write, so that a message fits a socket's usual buffer.
pub(super) const MAX_TRANSFER: u32 = 128 << 10;
/// The longest message, in either direction.
pub(super) const MAX_MESSAGE: usize = MAX_TRANSFER as usize + 4096;

const HEADER: usize = 40;
const WRITE_ARGUMENTS: usize = 40;

const FORGET: u32 = 2;
const READ: u32 = 15;
const WRITE: u32 = 16;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const NOTIFY_REPLY: u32 = 41;
const BATCH_FORGET: u32 = 42;
const READDIRPLUS: u32 = 44;
/// The other requests that the adapter serves. fuser refuses one that is too short.
const PLAIN: [u32; 22] =
    [1, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 17, 18, 20, 25, 27, 29, 30, 35, 43, 45];

/// A request that is well formed, with the number that its answer must carry.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Request {
    Init(u64),
    Served(u64),
    /// It is served, and has no answer.
    Forget,
    Unsupported(u64),
    /// It has no answer, and names another request.
    Interrupt(u64),
    /// The answer to a [`question`].
    Echo(u64),
}

pub(super) fn check(message: &[u8]) -> Option<Request> {
    let body = message.get(HEADER..).filter(|_| message.len() <= MAX_MESSAGE)?;
    let (opcode, unique) = (word(message, 4)?, unique(message)?);
    let (fits, request) = match opcode {
        FORGET => (body.len() == 8, Request::Forget),
        BATCH_FORGET => (body.len() as u64 == 8 + 16 * u64::from(word(body, 0)?), Request::Forget),
        INTERRUPT => {
            (body.len() == 8, Request::Interrupt(u64::from_ne_bytes(*body.first_chunk()?)))
        }
        NOTIFY_REPLY => (true, Request::Echo(unique)),
        // Its answer would pass for a notification.
        _ if unique == 0 => return None,
        INIT => (word(body, 0)? == 7, Request::Init(unique)),
        READ | READDIRPLUS => (word(body, 16)? <= MAX_TRANSFER, Request::Served(unique)),
        WRITE => {
            let length = body.len().checked_sub(WRITE_ARGUMENTS)?;
            (word(body, 16)? as usize == length, Request::Served(unique))
        }
        _ if PLAIN.contains(&opcode) => (true, Request::Served(unique)),
        _ => (true, Request::Unsupported(unique)),
    };
    (fits && word(message, 0)? as usize == message.len()).then_some(request)
}

/// The number of a request or of its answer. A notification's is 0.
pub(super) fn unique(message: &[u8]) -> Option<u64> {
    message.get(8..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

pub(super) fn unsupported(unique: u64) -> Vec<u8> {
    [&16u32.to_ne_bytes()[..], &(-libc::ENOSYS).to_ne_bytes(), &unique.to_ne_bytes()].concat()
}

/// Asks for no bytes of the root's cache. The guest answers once the kernel has taken all before.
pub(super) fn question(number: u64) -> Vec<u8> {
    const NOTIFY_RETRIEVE: u32 = 5;
    let header = [48, NOTIFY_RETRIEVE].map(u32::to_ne_bytes);
    [header.as_flattened(), [0, number, 1, 0, 0].map(u64::to_ne_bytes).as_flattened()].concat()
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

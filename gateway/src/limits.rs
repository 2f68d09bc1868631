//! Every limit. `docs/limits.md` repeats them.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Connections from one sandbox.
pub(crate) const CONNECTIONS: usize = 512;
/// Requests, WebSockets and tunnels in flight, with those that wait for admission.
pub(crate) const EXCHANGES: u32 = 256;
pub(crate) const WEBSOCKETS: usize = 32;
pub(crate) const MESSAGE: usize = 16 * MIB;
/// The largest message so far from each side of each open WebSocket, added up.
pub(crate) const MESSAGES_TOTAL: usize = 64 * MIB;

/// A request's target and headers.
pub(crate) const HEAD: usize = 64 * KIB;
pub(crate) const HEADERS: usize = 128;
/// The parser takes more than the gateway allows, so that most refusals can be explained.
pub(crate) const PARSED_HEAD: u32 = 128 << 10;
pub(crate) const PARSED_HEADERS: usize = 256;

pub(crate) const BUFFERED_BODY: usize = 32 * MIB;
pub(crate) const BUFFERED_TOTAL: usize = 128 * MIB;
pub(crate) const BUFFERING: Duration = Duration::from_secs(60);
/// How long the rest of a request is read and dropped once it has had its reply.
pub(crate) const DISCARDING: Duration = Duration::from_secs(5);
/// Roughly the most that is worked on before other connections get a turn.
pub(crate) const SLICE: usize = 64 * KIB;

pub(crate) const CLIENT_STREAMS: u32 = 128;
pub(crate) const CLIENT_WINDOW: u32 = 256 << 10;
pub(crate) const UPSTREAM_STREAMS: u32 = 32;
pub(crate) const UPSTREAM_WINDOW: u32 = 1 << 20;

pub(crate) const HANDSHAKE: Duration = Duration::from_secs(30);
/// For an HTTP/1 request's head, counted from the reply before it.
pub(crate) const NEXT_HEAD: Duration = Duration::from_secs(120);
pub(crate) const DIALLING: Duration = Duration::from_secs(30);
/// How long one address is tried alone.
pub(crate) const HEAD_START: Duration = Duration::from_millis(250);
/// A host behind a proxy often has no resolver that answers.
pub(crate) const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// A model may think for many minutes before its first byte.
pub(crate) const QUIET: Duration = Duration::from_secs(30 * 60);

/// The wait for the answer to a change whose client has left.
pub(crate) const ORPHAN: Duration = Duration::from_secs(30);
/// The wait for the usage at the end of a reply that nobody reads, or for a last close frame.
pub(crate) const LAST_WORDS: Duration = Duration::from_secs(1);
pub(crate) const DRAINING: Duration = Duration::from_secs(2);

pub(crate) const POOLED: usize = 64;
/// HTTP/1 cannot tell whether a request crossed the server's close. So this stays below the
/// shortest keep-alive in common use, gunicorn's two seconds.
pub(crate) const IDLE_HTTP1: Duration = Duration::from_millis(1500);
pub(crate) const IDLE_HTTP2: Duration = Duration::from_secs(45);
/// Tries for a request that is known not to have been taken.
pub(crate) const ATTEMPTS: usize = 3;

/// Entries in each cache of TLS settings.
pub(crate) const CERTIFICATES: usize = 256;
/// What is read of a file of roots. A system's is under 1 MiB.
pub(crate) const ROOTS: u64 = 16 << 20;
pub(crate) const RENEWAL: Duration = Duration::from_secs(20);
pub(crate) const TOKEN_REPLY: usize = 64 * KIB;

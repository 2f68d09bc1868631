//! What the `arc` command in a sandbox and its keeper say to each other, in frames on a stream of
//! their own. The call lasts for as long as that stream, so a caller that dies interrupts it.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::protocol::Stream;

/// The most bytes in a call's arguments, with one more for each.
pub const MAX_WORDS: usize = 256 << 10;
/// More than any frame from a caller whose arguments fit.
pub const MAX_FRAME: usize = 2 * MAX_WORDS;

/// From the command, which the keeper does not trust.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromCaller {
    /// Its arguments. They come first.
    Words(Vec<ByteBuf>),
    /// Bytes of its standard input, within its credit.
    Input(ByteBuf),
    /// Its standard input has ended.
    InputEnd,
    /// The answer to [`ToCaller::Confirm`].
    Confirmed,
    /// The leader of its process session, which is a run's first process unless it has left that.
    /// It may come before the arguments.
    Leader(u32),
}

/// From the keeper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToCaller {
    /// Send up to this many more bytes of input. Until the first of these, none is read.
    Credit(u32),
    /// Print this.
    Output(Stream, ByteBuf),
    /// Exit with this status.
    Exit(u8),
    /// Say that all before this has been printed.
    Confirm,
}

/// Whether a call's arguments are within [`MAX_WORDS`].
pub fn fit(arguments: &[ByteBuf]) -> bool {
    arguments.iter().map(|word| word.len() + 1).sum::<usize>() <= MAX_WORDS
}

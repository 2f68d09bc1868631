//! The flags of the commands about history.

use std::ffi::OsString;
use std::path::PathBuf;

use arc_owner::words;
use arc_spec::witness::WitnessKey;
use arc_spec::{Did, Outcome, PublicKey, Time};
use clap::Args;

use super::parser;

#[derive(Args)]
pub(crate) struct Log {
    /// The computer
    pub name: Option<String>,
    /// Keep printing as entries are added
    #[arg(long, short)]
    pub follow: bool,
    /// Only from this RFC 3339 time, or from this long ago, such as 10m
    #[arg(long, value_name = "T", value_parser = parser(words::since))]
    pub since: Option<Time>,
    /// Only at or beneath this path
    #[arg(long, value_name = "/PATH")]
    pub path: Option<OsString>,
    /// Only this action, such as file.write, or this family, such as file
    #[arg(long, value_name = "A", value_parser = parser(words::action))]
    pub action: Vec<String>,
    /// Only this outcome: ok, denied, failed or pending
    #[arg(long, value_name = "O")]
    pub outcome: Vec<Outcome>,
    /// Only this session's
    #[arg(long, value_name = "S")]
    pub session: Option<String>,
    /// Only this run's, by its ID or the start of it
    #[arg(long, value_name = "RUN")]
    pub run: Option<String>,
    /// Print the stored entries, byte for byte, one a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Why {
    /// The computer, and an entry's number or a path in the world
    #[arg(value_name = "NAME SEQ", required = true)]
    pub words: Vec<OsString>,
    /// In place of NAME: answer from this proof, with no home and no keys
    #[arg(long, value_name = "FILE")]
    pub proof: Option<PathBuf>,
    /// Also show what was read and sent, where the mount has --keep
    #[arg(long)]
    pub payloads: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Prove {
    /// The computer
    pub name: Option<String>,
    /// Prove these entries alone, and reveal no others
    pub seq: Vec<u64>,
    /// Prove all that `arc why` needs to explain this entry
    #[arg(long, value_name = "SEQ")]
    pub why: Vec<u64>,
    /// Add the payloads that were kept for the entries
    #[arg(long)]
    pub disclose: bool,
    /// Where to write the proof, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Verify {
    /// The proof or the credential, or - for standard input
    pub file: PathBuf,
    /// Fail unless the computer belongs to this owner
    #[arg(long, value_name = "DID")]
    pub owner: Option<Did>,
    /// Fail unless the history extends this checkpoint
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Vec<PathBuf>,
    /// Fail unless the owner's key is this one, and no earlier one
    #[arg(long, value_name = "KEY")]
    pub owner_key: Option<PublicKey>,
    /// Fail unless the witness with this key has cosigned it
    #[arg(long, value_name = "KEY")]
    pub witness: Vec<WitnessKey>,
    /// Go online, and fail unless the history extends all that this witness has seen
    #[arg(long, value_name = "URL", requires = "witness")]
    pub witness_url: Vec<String>,
    /// Fail unless the credential is for this file
    #[arg(long = "file", value_name = "FILE", id = "signed")]
    pub signed: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

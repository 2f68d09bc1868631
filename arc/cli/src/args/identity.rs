//! The flags of `id`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Args)]
pub(crate) struct Id {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the age identities that open your bundles
    AgeKey,
    /// Write your identity, without the recovery key, encrypted to a passphrase
    Export {
        /// Where to write it, or - for standard output
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Make an exported identity this home's
    Import {
        /// What `arc id export` wrote, or - for standard input
        file: PathBuf,
    },
    /// Encrypt your everyday key where it rests
    Lock(Lock),
    /// Replace your everyday key. It takes the recovery key
    Rotate(Recovery),
    /// Get your identity back on an empty machine, with a new everyday key
    Recover {
        /// The recovery key's file
        #[arg(value_name = "KEY")]
        key: PathBuf,
        /// Take over the computer in this bundle, or each that has a backup at this URL
        #[arg(value_name = "FILE")]
        from: Vec<PathBuf>,
    },
    /// Move your DID to a domain, and write the files to serve there
    Publish(Publish),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Lock {
    /// To a passphrase, from ARC_KEY_PASSPHRASE or the terminal
    #[arg(long)]
    pub passphrase: bool,
    /// To this age identity file, which may be a plugin's
    #[arg(long, value_name = "FILE")]
    pub identity: Option<PathBuf>,
    /// Take the lock off
    #[arg(long)]
    pub off: bool,
}

#[derive(Args)]
pub(crate) struct Recovery {
    /// The recovery key's file, if you have moved it out of this home
    #[arg(long, value_name = "FILE")]
    pub recovery_key: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Publish {
    /// Such as example.com, or example.com/people/me
    pub domain: String,
    /// The folder that stands for the site's root
    #[arg(long, short, value_name = "DIR", default_value = "site")]
    pub output: PathBuf,
    /// Also publish this computer's DID
    #[arg(long, value_name = "NAME")]
    pub computer: Vec<String>,
    #[command(flatten)]
    pub recovery: Recovery,
}

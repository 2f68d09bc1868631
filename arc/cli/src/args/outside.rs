//! The flags of the commands about secrets, and about what waits for the owner.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::world::Limits;

#[derive(Subcommand)]
pub(crate) enum Secret {
    /// Store a secret, read from standard input. It applies at once
    #[command(override_usage = "arc secret set [OPTIONS] [NAME] <KEY>")]
    Set(SetSecret),
    /// List the names of secrets
    Ls(ListSecrets),
    /// Delete a secret
    #[command(override_usage = "arc secret rm [OPTIONS] [NAME] <KEY>")]
    Rm(Key),
}

#[derive(Args)]
pub(crate) struct Key {
    /// The computer, and the secret's name
    #[arg(value_name = "NAME KEY", required = true)]
    pub words: Vec<OsString>,
    /// In place of NAME: for any of your computers that is granted it
    #[arg(long)]
    pub all: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct SetSecret {
    #[command(flatten)]
    pub key: Key,
    /// The secret is an OAuth refresh token, which is exchanged here for access tokens
    #[arg(long, value_name = "URL", requires = "client_id")]
    pub token_url: Option<String>,
    /// The OAuth client's identifier
    #[arg(long, value_name = "ID", requires = "token_url")]
    pub client_id: Option<String>,
    /// A file that holds the OAuth client's secret
    #[arg(long, value_name = "FILE", requires = "token_url")]
    pub client_secret_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct ListSecrets {
    /// The computer
    pub name: Option<String>,
    /// In place of NAME: only those that any of your computers may be granted
    #[arg(long, conflicts_with = "name")]
    pub all: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Request {
    /// The computer, and the request's ID. The ID may be left out if only one waits
    #[arg(value_name = "NAME ID")]
    pub words: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Approve {
    #[command(flatten)]
    pub request: Request,
    /// On a terminal, do not ask first
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Args)]
pub(crate) struct Effects {
    /// The computer
    pub name: Option<String>,
    /// Settle this one as having taken effect. A repeat of its key is still refused
    #[arg(long, value_name = "SEQ")]
    pub happened: Vec<u64>,
    /// Settle this one as having had none. A repeat of its key is then sent
    #[arg(long, value_name = "SEQ")]
    pub failed: Vec<u64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Presets {
    /// Print this one's file
    pub preset: Option<String>,
    /// Print JSON
    #[arg(long, conflicts_with = "preset")]
    pub json: bool,
}

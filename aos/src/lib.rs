//! The running computer: its log, the monitor that guards it, and the keeper that holds its sandboxes.
//!
//! A sleeping computer is a [`Store`] of files, which [`log::History`] reads. To change it or run
//! anything, a [`client::Connection`] starts its [`keeper`] and asks that.

pub mod ambient;
pub mod backend;
pub mod bell;
pub mod client;
pub mod control;
mod error;
pub mod files;
pub mod keeper;
mod kept;
pub mod log;
pub mod mail;
mod monitor;
mod outside;
pub mod secrets;
mod sources;
pub mod spare;
mod store;
pub mod tether;
pub mod vault;
pub mod visit;
pub mod witnesses;
pub mod words;
mod worlds;

pub use error::{Context, Error, ErrorKind, Result};
pub use outside::{BUILT_IN_PRICES, check_prices};
pub use sources::{
    Bucket, PostgresUrl, ServerCommand, Volume, check_sqlite, copy_notes, copy_vaults, reaches_host,
};
pub use store::Store;
pub use worlds::{
    Glance, NO_RUN, Shown, Staged, budget_kind, check_source, describe_cost, describe_grant,
};

//! A C2SP `tlog-witness` server. It cosigns a checkpoint only if that extends all that it cosigned
//! before, so a host cannot show two histories. `spec/witnesses.md` gives the rules.

mod http;
mod ledger;

pub use http::serve;
pub use ledger::{Ledger, key};

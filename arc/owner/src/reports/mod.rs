//! What is said about a computer. A command's `--json` and the API's route give the same.

mod computer;
pub mod diff;
mod grants;
mod requests;
mod timeline;
pub mod why;
pub mod wire;

pub(crate) use self::computer::activity;
pub use self::computer::{Head, Session, Shown, ShownMount, checkpoint, removal, runs, sessions};
pub use self::grants::{grants, run_of};
pub use self::requests::{asked, headline, request, requests};
pub use self::timeline::{Filter, detail, parse};

//! The one process that is always on: the HTTP API, the console, timers and webhooks.
//!
//! It holds no sandbox and writes no log, and all that it must keep is in files, so it can be
//! restarted under running computers. It signs no order: authority comes signed from its owner.

mod api;
mod app;
mod auth;
mod console;
mod e2b;
mod failure;
mod guard;
mod listen;
mod live;
mod metrics;
mod node;
mod remote;
mod routes;
mod socket;
pub mod tokens;
mod wake;
mod watcher;

pub use app::Config;
use arc_owner::reports::wire;
pub use console::Invitation;
pub use listen::{Transport, serve, url};
pub use node::{Joining, Role};
pub use wake::{Waking, hook_path};

//! The commands other than `run` and `attach`, grouped by what they are about.

pub(crate) mod apply;
pub(crate) mod backends;
pub(crate) mod backups;
pub(crate) mod computers;
pub(crate) mod copy;
pub(crate) mod doctor;
pub(crate) mod grants;
pub(crate) mod history;
pub(crate) mod identity;
pub(crate) mod kernel;
pub(crate) mod lifecycle;
pub(crate) mod log;
pub(crate) mod mcp;
pub(crate) mod moving;
pub(crate) mod presets;
pub(crate) mod requests;
pub(crate) mod review;
pub(crate) mod secrets;
pub(crate) mod serving;
pub(crate) mod sleep;
pub(crate) mod snapshots;
pub(crate) mod verify;
pub(crate) mod volumes;
pub(crate) mod why;
pub(crate) mod witness;
pub(crate) mod world;

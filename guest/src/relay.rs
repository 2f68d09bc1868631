//! What travels on a virtual machine's one byte stream.

/// The argument that makes the guest program one of a virtual machine's parts.
pub const SUBCOMMAND: &str = "vm";

//! The one suite that every backend must pass.

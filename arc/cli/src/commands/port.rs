//! Forwards host ports into a sandbox.

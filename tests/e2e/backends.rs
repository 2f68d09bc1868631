//! The backend suite, on each backend.

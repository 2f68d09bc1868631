//! A home's images.

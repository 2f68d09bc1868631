//! The world: providers projected through a gate, and served over FUSE

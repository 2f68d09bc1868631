//! A computer for an AI agent that belongs to its owner
fn main() {}

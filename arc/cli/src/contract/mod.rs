//! Finds out, by trying, what survives each change in a computer's life.

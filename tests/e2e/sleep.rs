//! Pausing, hibernating and waking.

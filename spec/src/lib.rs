//! What a history means: identity, grants, entries and their replay

//! Images and recipes.

//! OCI images: pulled or loaded, checked, and unpacked as layers.

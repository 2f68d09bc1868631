//! The owner's side: keys, computers, orders and manifests

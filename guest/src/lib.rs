//! The first process of every sandbox, and the protocol that it speaks

pub mod protocol;

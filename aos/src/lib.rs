//! The running computer: keeper, monitor, log and backends

pub mod backend;

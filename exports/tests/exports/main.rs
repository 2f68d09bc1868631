//! The store, the bundle and backups, through their public calls.

mod backup;
mod bad_backups;
mod bad_bundles;
mod bundle;
mod crashes;
mod layers;
mod store;
mod trees;
mod vectors;

/// Asserts that a result is an error of this shape.
macro_rules! refused {
    ($result:expr, $($pattern:tt)+) => {
        match $result {
            Err(error) => assert!(matches!(&error, $($pattern)+), "wrong error: {error:?}"),
            Ok(_) => panic!("accepted, but expected {}", stringify!($($pattern)+)),
        }
    };
}
pub(crate) use refused;

//! The `s3` source.

use std::sync::Arc;

use super::{Opening, Source};
use crate::{Error, Result};

pub(super) const GUIDE: &str = "";

pub(super) fn open(_: Opening) -> Result<Arc<dyn Source>> {
    Err(Error::failed("this version of arc cannot serve it"))
}

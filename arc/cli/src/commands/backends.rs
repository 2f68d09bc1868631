//! The commands about backends and images.

use arc_aos::Result;

use crate::args::backends::Command;

pub(crate) fn run(command: Command) -> Result<()> {
    match command {}
}

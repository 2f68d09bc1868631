//! The commands about sleep, ports and the state contract.

use arc_aos::Result;

use crate::args::sleep::Command;

pub(crate) fn run(command: Command) -> Result<()> {
    match command {}
}

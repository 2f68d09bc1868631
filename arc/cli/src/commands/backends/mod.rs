//! The commands about backends and images.

mod images;

use arc_aos::Result;

use crate::args::backends::{Backend, Command, Image};
use crate::context::Context;

pub(crate) fn run(command: Command) -> Result<()> {
    let context = &Context::new()?;
    match command {
        Command::Contract(args) => crate::suite::contract(&args),
        Command::Image(Image::Pull(args)) => images::pull(context, args),
        Command::Image(Image::Ls(args)) => images::list(context, args),
        Command::Image(Image::Rm(args)) => images::remove(context, args),
        Command::Backend(Backend::Check(args)) => crate::suite::check(&args),
        Command::Backend(Backend::Setup(args)) => super::kernel::setup(context, args),
    }
}

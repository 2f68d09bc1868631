//! The flags of the commands about backends and images.

use std::path::PathBuf;
use std::time::Duration;

use arc_owner::images::{self, Digest};
use arc_owner::words;
use clap::{Args, Subcommand};

use super::{Json, parser};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Try what survives each change in a computer's life, and print that as YAML
    Contract(Contract),
    /// Fetch, list and delete images
    #[command(subcommand)]
    Image(Image),
    /// Prepare and test backends
    #[command(subcommand)]
    Backend(Backend),
}

#[derive(Subcommand)]
pub(crate) enum Backend {
    /// Prepare the kernel that virtual machines boot, on Debian or Ubuntu, and print its path
    Setup(Setup),
    /// Run the suite that every backend must pass, in a home of its own
    Check(Check),
}

#[derive(Args)]
pub(crate) struct Check {
    /// The backend
    pub name: String,
    /// Run only this row, or this group of rows
    #[arg(long, value_name = "ROW", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Leave this row out, or this group of rows
    #[arg(long, value_name = "ROW", value_delimiter = ',')]
    pub skip: Vec<String>,
    /// Print the rows' names, and run none
    #[arg(long)]
    pub list: bool,
    /// How long the quiet stream stays quiet
    #[arg(long, value_name = "D", default_value = "2m", value_parser = parser(words::duration))]
    pub quiet: Duration,
    #[command(flatten)]
    pub trial: Trial,
}

#[derive(Args)]
pub(crate) struct Contract {
    /// The backend
    #[arg(long, value_name = "B", default_value = "namespace")]
    pub backend: String,
    #[command(flatten)]
    pub trial: Trial,
}

#[derive(Args)]
pub(crate) struct Trial {
    /// As for `arc create`
    #[arg(long, value_name = "I")]
    pub image: Option<String>,
    /// As for `arc create`
    #[arg(long, value_name = "A")]
    pub accel: Option<String>,
    /// As for `arc create`
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Image {
    /// Fetch an image into this home, and print its digest
    #[command(alias = "load")]
    Pull(Pull),
    /// List the images, with the computers that use each
    Ls(Json),
    /// Delete images. What computers installed over them stays on their disks
    Rm(RemoveImages),
}

#[derive(Args)]
pub(crate) struct Pull {
    /// dir:PATH, oci:LAYOUT, docker-archive:FILE or a registry's image
    pub image: String,
    /// Take only the image with this digest
    #[arg(long, value_name = "D", value_parser = parser(images::digest))]
    pub digest: Option<Digest>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct RemoveImages {
    /// Each one's name, or the start of its digest
    #[arg(required_unless_present = "unused", value_name = "IMAGE")]
    pub images: Vec<String>,
    /// All that no computer uses
    #[arg(long)]
    pub unused: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Setup {
    /// The backend. One kernel serves both
    #[arg(value_parser = ["qemu", "firecracker"])]
    pub backend: String,
    /// The kernel's package, in place of the distribution's for virtual machines
    #[arg(long, value_name = "NAME")]
    pub package: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

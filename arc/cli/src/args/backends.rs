//! The flags of the commands about backends and images.

use arc_owner::images::{self, Digest};
use clap::{Args, Subcommand};

use super::{Json, parser};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Fetch, list and delete images
    #[command(subcommand)]
    Image(Image),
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

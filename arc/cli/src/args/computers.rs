//! The flags of the commands that make, change and remove computers.

use std::path::PathBuf;

use arc_aos::backend::Accel;
use arc_aos::{Error, Result};
use arc_owner::{Settings, words};
use clap::Args;

use super::parser;

#[derive(Args)]
pub(crate) struct Create {
    /// Its name
    pub name: String,
    #[command(flatten)]
    pub settings: SettingFlags,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Set {
    /// The computer
    pub name: Option<String>,
    #[command(flatten)]
    pub settings: SettingFlags,
    /// Take a tool away
    #[arg(long, value_name = "T")]
    pub no_tool: Vec<String>,
    /// Take a variable away
    #[arg(long, value_name = "K")]
    pub no_env: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct SettingFlags {
    /// Its root: `host` (the default), dir:PATH, oci:LAYOUT, docker-archive:FILE or a registry's image
    #[arg(long, value_name = "I")]
    pub image: Option<String>,
    /// What makes its sandboxes: namespace (the default), gvisor, qemu, firecracker or a plug-in
    #[arg(long, value_name = "B")]
    pub backend: Option<String>,
    #[command(flatten)]
    pub machine: MachineFlags,
    /// Add a host program, a toolchain (rust, node, python) or a folder, read-only
    #[arg(long, value_name = "T")]
    pub tool: Vec<String>,
    /// Add a variable for every run
    #[arg(long, short, value_name = "K=V")]
    pub env: Vec<String>,
    /// The most memory, such as 2GiB, or `none`
    #[arg(long, value_name = "SIZE", value_parser = parser(|text| limit(text, words::size)))]
    pub memory: Option<Limit<u64>>,
    /// The most cores' worth of time, such as 1.5, or `none`
    #[arg(long, value_name = "N", value_parser = parser(|text| limit(text, number::<f64>)))]
    pub cpus: Option<Limit<f64>>,
    /// The most processes and threads, or `none`
    #[arg(long, value_name = "N", value_parser = parser(|text| limit(text, number::<u32>)))]
    pub pids: Option<Limit<u32>>,
    /// The most disk. No backend can enforce it, so it is refused
    #[arg(long, value_name = "SIZE", value_parser = parser(words::size))]
    pub disk: Option<u64>,
    #[command(flatten)]
    pub agent: super::messages::AgentFlags,
}

#[derive(Args)]
pub(crate) struct MachineFlags {
    /// How a virtual machine's processor runs: kvm (the default), or tcg to emulate it
    #[arg(long, value_name = "A", value_parser = parser(Settings::accel))]
    pub accel: Option<Accel>,
    /// A virtual machine's kernel, or `default` for that of `arc backend setup`
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
}

/// A ceiling, or `none`.
#[derive(Clone, Copy)]
pub(crate) struct Limit<T>(pub Option<T>);

#[derive(Args)]
pub(crate) struct Apply {
    /// The manifest
    #[arg(long, short, default_value = "arc.toml")]
    pub file: PathBuf,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Remove {
    /// The computer
    pub name: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Doctor {
    /// Print the AppArmor profile that lets this arc make user namespaces on Ubuntu
    #[arg(long, conflicts_with = "json")]
    pub apparmor: bool,
    /// Try only this backend, and fail unless it works
    #[arg(long, value_name = "B")]
    pub backend: Option<String>,
    #[command(flatten)]
    pub machine: MachineFlags,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn limit<T>(text: &str, parse: fn(&str) -> Result<T>) -> Result<Limit<T>> {
    (text != "none").then(|| parse(text)).transpose().map(Limit)
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::input(format!("{text:?} is not a number that fits here")))
}

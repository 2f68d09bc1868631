//! `arc-controller`: gives each awake computer of a fleet one pod, and a sleeping one none.
//!
//! It decides only where something runs. The store decides who has a computer, and only its owner
//! what it may do. It is a program of its own, so that `arc` starts without a Kubernetes client.

mod pod;
mod reconcile;
mod resource;
mod watch;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use arc_aos::{Context, Error, ErrorKind, Result};
use arc_owner::fleet::Fleet;
use arc_owner::tool::Host;
use clap::Parser;

use crate::pod::Template;

/// Give each awake computer of a fleet one pod, and a sleeping one none
#[derive(Parser)]
#[command(name = "arc-controller", version)]
struct Args {
    /// The fleet's s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    store: String,
    /// The folder of its host keys
    #[arg(long, value_name = "DIR")]
    host_keys: PathBuf,
    /// A pod, in JSON, whose first container runs `arc serve --store`
    #[arg(long, value_name = "FILE")]
    pod_template: PathBuf,
}

fn main() -> ExitCode {
    run(&Args::parse()).inspect_err(warn).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(args: &Args) -> Result<()> {
    let template = Template::read(&args.pod_template)?;
    let host = Host { vars: std::env::vars_os().collect(), ..Host::default() };
    // At its first start, the front may not have made the fleet yet.
    let fleet = loop {
        match Fleet::open(&args.store, host.keyed_s3()?, &args.host_keys) {
            Err(error) if error.kind == ErrorKind::Busy => warn(&error),
            opened => break opened?,
        }
        std::thread::sleep(Duration::from_secs(2));
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.cannot("start", "the controller")?;
    let watched = runtime.block_on(watch::watch(fleet, template));
    runtime.shutdown_background();
    watched
}

/// A resource's text may be in it.
fn warn(error: &Error) {
    let fix = error.fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default();
    let line = format!("{error}{fix}").replace(char::is_control, " ");
    let _ = writeln!(std::io::stderr(), "arc-controller: {line}");
}

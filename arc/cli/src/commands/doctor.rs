//! `doctor`: tries each thing that arc needs from the machine, and names the fix.

use std::path::Path;

use arc_aos::backend::{self, APPARMOR_PROFILE, Outfit, Probe, Refusal};
use arc_aos::{Context as _, Error, Result};
use serde_json::{Value, json};

use crate::args::computers::Doctor;
use crate::context::Context;
use crate::output::{self, BAD, GOOD, WARNING};

pub(crate) fn doctor(args: Doctor) -> Result<()> {
    if args.apparmor {
        let program = std::env::current_exe().cannot("find", "this program")?;
        return output::data(
            APPARMOR_PROFILE.replace("@ARC@", &program.to_string_lossy()).as_bytes(),
        );
    }
    let context = Context::new();
    let arc_home =
        context.as_ref().map_or_else(|_| std::env::temp_dir(), |it| it.home.path().into());
    let kernel = args.machine.kernel.filter(|kernel| kernel != Path::new("default"));
    let outfit = Outfit {
        image: None,
        accel: args.machine.accel.unwrap_or_default(),
        kernel: kernel.map(|it| it.canonicalize().cannot("find", it.display())).transpose()?,
        path: std::env::var_os("PATH").unwrap_or_default(),
    };
    let default = backend::NAMES[0];
    let others = args.backend.clone().map_or_else(|| backend::all(&outfit), |name| vec![name]);
    // Every other backend's programs run in a sandbox of the default one.
    let mut own = backend::probe(default, &outfit, &arc_home);
    own.extend([home(&context), host_mounts()]);
    let mut sections = vec![(default, own)];
    for name in others.iter().filter(|name| *name != default) {
        let needed =
            |probe: Probe| Probe { required: probe.required && args.backend.is_some(), ..probe };
        sections.push((
            name,
            backend::probe(name, &outfit, &arc_home).into_iter().map(needed).collect(),
        ));
    }
    let probes = || sections.iter().flat_map(|(name, all)| all.iter().map(move |one| (*name, one)));
    let is_ready = probes().all(|(_, probe)| probe.result.is_ok() || !probe.required);
    if args.json {
        output::json(
            &json!({"ok": is_ready, "checks": probes().map(describe).collect::<Value>()}),
        )?;
    } else {
        for (index, (name, probes)) in sections.iter().enumerate() {
            (index > 0).then(|| output::line("")).transpose()?;
            output::line(format_args!("backend {name}"))?;
            probes.iter().try_for_each(print)?;
        }
    }
    if is_ready {
        Ok(())
    } else {
        Err(Error::failed("this machine lacks something that a backend needs")
            .fix("apply each fix, and run `arc doctor` again"))
    }
}

fn print(Probe { feature, required, result }: &Probe) -> Result<()> {
    match result {
        Ok(found) => output::styled(GOOD, format_args!("ok       {feature}: {found}")),
        Err(Refusal { cause, fix }) => {
            let (style, label) = if *required { (BAD, "failed") } else { (WARNING, "optional") };
            output::styled(style, format_args!("{label:<8} {feature}: {cause}"))?;
            output::line(format_args!("         fix: {fix}"))
        }
    }
}

fn describe((backend, Probe { feature, required, result }): (&str, &Probe)) -> Value {
    let (detail, fix) = result
        .as_ref()
        .map_or_else(|refusal| (&refusal.cause, Some(&refusal.fix)), |found| (found, None));
    json!({"backend": backend, "feature": feature, "required": required, "ok": result.is_ok(), "detail": detail, "fix": fix})
}

fn home(context: &Result<Context>) -> Probe {
    let check = || {
        let context = context.as_ref().map_err(Error::clone)?;
        let path = context.home.path();
        let nearest = path.ancestors().find(|above| above.exists()).unwrap_or(path);
        rustix::fs::access(nearest.join("."), rustix::fs::Access::WRITE_OK)
            .cannot("write in", nearest.display())?;
        Ok(path.display().to_string())
    };
    let refusal = |Error { cause, fix, .. }| Refusal {
        cause,
        fix: fix.unwrap_or_else(|| "set ARC_HOME to a folder of your own".into()),
    };
    Probe { feature: "home", required: true, result: check().map_err(refusal) }
}

fn host_mounts() -> Probe {
    let helper = std::env::split_paths(crate::keeper::PATH)
        .map(|folder| folder.join("fusermount3"))
        .find(|path| Path::is_file(path));
    let result = match helper {
        _ if rustix::process::geteuid().is_root() => Ok("root mounts by itself".into()),
        Some(helper) => Ok(helper.display().to_string()),
        None => Err(Refusal {
            cause: "`arc world` needs fusermount3, which is not installed".into(),
            fix: "install the package fuse3".into(),
        }),
    };
    Probe { feature: "mounting on the host", required: false, result }
}

//! On made-up hierarchies, since a machine has each controller in one version only.

use tempfile::{TempDir, tempdir};

use super::*;

const SCOPE: &str = "user.slice/user@1000.service/app.slice/run.scope";

/// A v2 hierarchy in which this process is in [`SCOPE`], and every level has `available`.
fn unified(available: &str) -> (TempDir, Machine) {
    let top = tempdir().unwrap();
    for level in Path::new(SCOPE).ancestors() {
        let folder = top.path().join(level);
        fs::create_dir_all(&folder).unwrap();
        let procs = if level == Path::new(SCOPE) { "77\n" } else { "" };
        for (name, text) in [
            ("type", "domain"),
            ("procs", procs),
            ("controllers", available),
            ("subtree_control", ""),
        ] {
            fs::write(folder.join(format!("cgroup.{name}")), text).unwrap();
        }
    }
    let mounts = format!("30 1 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw\n", top.path().display());
    (top, Machine { mounts, memberships: format!("0::/{SCOPE}\n"), has_swap: false })
}

#[test]
fn v2_uses_the_nearest_cgroup_without_processes() {
    let (top, machine) = unified("cpu memory pids");
    let slice = top.path().join(SCOPE).parent().unwrap().to_owned();
    assert_eq!(machine.parent("pids", &["memory", "pids"]), Ok((slice.clone(), Version::V2)));
    assert_eq!(fs::read_to_string(slice.join("cgroup.subtree_control")).unwrap(), "+memory +pids");
}

#[test]
fn v2_refuses_a_controller_that_is_not_delegated() {
    let (_top, machine) = unified("cpuset memory pids");
    assert!(machine.parent("cpu", &["cpu"]).unwrap_err().contains("control cpu"));
}

#[test]
fn v1_uses_its_own_cgroup_wherever_that_is_mounted() {
    let machine = Machine {
        mounts: "1 0 0:1 / /cg/set rw - cgroup cgroup rw,cpuset\n\
                 2 0 0:2 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                 3 0 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n"
            .into(),
        memberships: "3:cpuset:/s\n2:cpu,cpuacct:/\n1:memory:/box/a:b\n".into(),
        has_swap: false,
    };
    assert_eq!(machine.parent("cpu", &[]), Ok(("/cg/cpu".into(), Version::V1)));
    assert_eq!(machine.parent("memory", &[]), Ok(("/cg/memory/a:b".into(), Version::V1)));
    assert!(machine.parent("pids", &["pids"]).is_err());
}

#[test]
fn v2_limits_are_written_and_swap_must_be_counted_if_there_is_any() {
    let group = tempdir().unwrap();
    let (group, memory) = (group.path(), Limit::Memory(1 << 30).settings(Version::V2));
    assert!(apply(group, &memory, false).is_err());
    for name in ["memory.max", "cpu.max"] {
        File::create(group.join(name)).unwrap();
    }
    assert!(apply(group, &memory, true).unwrap_err().fix.contains("swapaccount"));
    apply(group, &memory, false).unwrap();
    apply(group, &Limit::Cpus(1.5).settings(Version::V2), false).unwrap();
    assert_eq!(fs::read_to_string(group.join("memory.max")).unwrap(), "1073741824");
    assert_eq!(fs::read_to_string(group.join("cpu.max")).unwrap(), "150000 100000");

    fs::write(group.join("memory.events"), "oom 3\noom_kill 2\noom_group_kill 0\n").unwrap();
    assert_eq!(Cgroups(vec![(group.into(), Version::V2)]).memory_kills(), 2);
}

#[test]
fn a_limit_that_leaves_no_room_is_refused() {
    let none = Limits::default();
    for limits in [
        Limits { memory: Some(4096), ..none },
        Limits { cpus: Some(0.0), ..none },
        Limits { cpus: Some(f64::NAN), ..none },
        Limits { pids: Some(1), ..none },
    ] {
        assert!(checked(&limits).is_err(), "{limits:?}");
    }
}

#[test]
fn the_sweep_takes_only_what_dead_keepers_left() {
    let parent = tempdir().unwrap();
    let names = [
        format!("{PREFIX}{}-0", i32::MAX),
        format!("{PREFIX}{}-0", std::process::id()),
        "x-9-0".into(),
    ];
    let groups = names.map(|name| parent.path().join(name));
    groups.iter().for_each(|group| fs::create_dir(group).unwrap());
    sweep(parent.path());
    assert_eq!(groups.map(|group| group.exists()), [false, true, true]);
}

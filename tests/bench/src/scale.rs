//! A granted folder of a million files beside one of a thousand, and a computer that is left alone.

use std::fs;
use std::time::Duration;

use crate::Lab;
use crate::processes::{family, keepers, memory, until_no_keeper};
use crate::report::Row;
use crate::turns::Shell;

const EACH: usize = 1000;
const IDLE: Duration = Duration::from_secs(20);

pub(crate) fn run(lab: &Lab) {
    for (name, folders) in [("thousand", 1), ("million", 1000)] {
        for folder in 0..folders {
            let place = lab.folder.path().join(format!("project/{name}/{folder}"));
            fs::create_dir_all(&place).unwrap();
            let text = if folder == 0 { "text" } else { "" };
            (0..EACH).for_each(|file| fs::write(place.join(file.to_string()), text).unwrap());
        }
        lab.script(&format!(
            "arc create {name}; arc mount {name} /p {name} --allow write; sync -f ."
        ));
    }
    let ways = [("a thousand", "thousand", None), ("a million", "million", Some(1.25))];
    let start = |name: &&str| lab.run(&lab.arc, &format!("run {name} -- true"));
    lab.compare(("true, with a folder of", 100), ways, || (), start);

    for name in ["thousand", "million"] {
        until_no_keeper(lab);
        let mut shell = Shell::start(lab.command(&lab.arc, &format!("run {name} -- bash")));
        shell.obey("cat /world/p/0/*");
        let (keeper, way) = (keepers(lab)[0], format!("a {name}"));
        let usage = |work: &str| {
            let open = fs::read_dir(format!("/proc/{keeper}/fd")).unwrap().count() as f64;
            lab.report.add(Row::new(work, &way, "open", &[open]).at_most(600.0));
            lab.report.add(Row::new(work, &way, "MiB", &[memory(keeper, "VmHWM:")]));
        };
        usage("the keeper, 1,000 files read");
        if name == "million" {
            shell.obey("find /world/p -size +1");
            usage("the keeper, all files listed");
            idle(lab, keeper);
        }
    }
}

/// It counts the time of every thread of the keeper and the sandbox, once the last entry is sealed.
fn idle(lab: &Lab, keeper: u32) {
    let used = || -> f64 {
        let threads =
            family(keeper).into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
        let stats = threads
            .flatten()
            .flatten()
            .flat_map(|it| fs::read_to_string(it.path().join("schedstat")));
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    // A pool's spare threads end after ten seconds.
    std::thread::sleep(Duration::from_secs(13));
    let before = used();
    std::thread::sleep(IDLE);
    let share = (used() - before) / IDLE.as_nanos() as f64 * 100.0;
    lab.report
        .add(Row::new("a started computer, idle", "of one core", "%", &[share]).at_most(0.01));
}

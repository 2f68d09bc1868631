//! A virtual machine's start and wake beside bare QEMU, which has the same kernel, machine and
//! options, and an init that only answers on its console.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Lab;
use crate::report::Row;
use crate::turns::timed;

const ROUNDS: usize = 15;
const QEMU: &str = "qemu-system-x86_64";
/// What arc gives QEMU and a kernel, and bare QEMU gets too.
const COPIED: [&str; 7] = ["-machine", "-accel", "-cpu", "-m", "-smp", "-kernel", "-append"];
const BARE: &str = "-nodefaults -no-user-config -display none -nic none -no-reboot -bios qboot.rom \
    -initrd initramfs -serial stdio -qmp unix:monitor";
const INIT: &str = "#include <unistd.h>
int main(void) { char line[64]; do write(1, \"!\", 1); while (read(0, line, sizeof line) > 0); }";

/// A name, the case that it is compared with, its target, and what gives one sample.
type Case<'a> = (&'a str, usize, Option<f64>, &'a dyn Fn() -> f64);

/// Bare QEMU. It is killed when dropped.
struct Bare {
    child: Child,
    monitor: BufReader<UnixStream>,
}

pub(crate) fn run(lab: &Lab) {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap();
    let has_kvm = cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    let accel = if has_kvm { "kvm" } else { "tcg" };
    let arc = |arguments: &str| lab.run(&lab.arc, arguments);
    arc("backend setup qemu");
    for name in ["cold", "warm"] {
        arc(&format!("create {name} --backend qemu --accel {accel}"));
    }
    arc("start warm");
    let options = options_in_use(lab);
    arc("hibernate warm");
    pack_init(lab);
    Bare::boot(lab, &options).save();

    let timed_arc = |arguments: &str, afterwards: &str| {
        let (taken, ()) = timed(|| arc(arguments));
        arc(afterwards);
        taken
    };
    let cases: [Case<'_>; 6] = [
        ("QEMU, boot to init", 0, None, &|| timed(|| Bare::boot(lab, &options)).0),
        ("arc start, cold", 0, Some(1.3), &|| timed_arc("start cold", "stop cold")),
        ("arc run, cold", 0, Some(1.3), &|| timed_arc("run cold -- true", "stop cold")),
        ("QEMU, restore", 3, None, &|| timed(|| Bare::restore(lab, &options)).0),
        ("arc start, hibernated", 3, Some(1.5), &|| timed_arc("start warm", "hibernate warm")),
        ("arc run, hibernated", 3, Some(1.5), &|| timed_arc("run warm -- true", "hibernate warm")),
    ];
    let mut samples = cases.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        cases.iter().zip(&mut samples).for_each(|((.., case), samples)| samples.push(case()));
    }
    arc("stop warm");

    let work = format!("a machine, under {accel}");
    let row = |case: usize| Row::new(&work, cases[case].0, "ms", &samples[case]);
    for (case, (_, peer, target, _)) in cases.iter().enumerate() {
        lab.report.add(target.map_or(row(case), |it| row(case).beside(&row(*peer)).at_most(it)));
    }
}

impl Bare {
    fn boot(lab: &Lab, options: &[String]) -> Self {
        Self::start(lab, options, "").answered()
    }

    fn restore(lab: &Lab, options: &[String]) -> Self {
        let mut bare = Self::start(lab, options, "-incoming fd:3");
        bare.await_status("query-status", "paused");
        bare.call("cont", json!({}));
        bare.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        bare.answered()
    }

    fn save(mut self) {
        self.call("stop", json!({}));
        self.call("migrate", json!({"uri": "exec:cat >memory"}));
        self.await_status("query-migrate", "completed");
    }

    fn start(lab: &Lab, options: &[String], more: &str) -> Self {
        let socket = lab.folder.path().join("project/monitor");
        let listener = UnixListener::bind(&socket).unwrap();
        let mut shell = lab.command("sh", "-c");
        shell.arg(format!(r#"exec {QEMU} {BARE} {more} "$@" 3<>memory"#)).arg("sh").args(options);
        let child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut bare = Self { child, monitor: BufReader::new(listener.accept().unwrap().0) };
        fs::remove_file(socket).unwrap();
        bare.call("qmp_capabilities", json!({}));
        bare
    }

    fn answered(mut self) -> Self {
        let mut console = BufReader::new(self.child.stdout.as_mut().unwrap()).bytes();
        assert!(console.any(|byte| byte.unwrap() == b'!'), "QEMU ended before its init answered");
        self
    }

    fn await_status(&mut self, query: &str, wanted: &str) {
        while self.call(query, json!({}))["status"] != wanted {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn call(&mut self, name: &str, arguments: Value) -> Value {
        let line = format!("{}\n", json!({"execute": name, "arguments": arguments}));
        self.monitor.get_ref().write_all(line.as_bytes()).unwrap();
        let lines = (&mut self.monitor).lines();
        let mut messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let answer =
            messages.find(|message| message.get("return").or(message.get("error")).is_some());
        let answer = answer.expect("QEMU ended");
        answer.get("return").unwrap_or_else(|| panic!("{name}: {answer}")).clone()
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The [`COPIED`] options of the QEMU that runs this lab's kernel.
fn options_in_use(lab: &Lab) -> Vec<String> {
    let kernel = lab.folder.path().join("arc/kernel/vmlinux").canonicalize().unwrap();
    let read = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("cmdline")).ok();
    let mut commands = fs::read_dir("/proc").unwrap().flatten().filter_map(read);
    let command = commands.find(|command| command.contains(kernel.to_str().unwrap())).unwrap();
    let words: Vec<_> = command.split('\0').map(String::from).collect();
    words.windows(2).filter(|pair| COPIED.contains(&pair[0].as_str())).flatten().cloned().collect()
}

/// Compiles [`INIT`] into a `cpio` archive.
fn pack_init(lab: &Lab) {
    let project = lab.folder.path().join("project");
    fs::write(project.join("init.c"), INIT).unwrap();
    lab.run("cc", "-static -Os -s -w -o init init.c");
    let (init, mut archive) = (fs::read(project.join("init")).unwrap(), Vec::new());
    for (name, content) in [("init", init.as_slice()), ("TRAILER!!!", &[])] {
        let fields = [0, 0o100_755, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header = fields.map(|field| format!("{field:08x}")).concat();
        for part in [format!("070701{header}{name}\0").as_bytes(), content] {
            archive.extend(part);
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    }
    fs::write(project.join("initramfs"), archive).unwrap();
}

//! A machine that is up, whatever runs it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_guest::relay::{self, Boot, Order, SCRATCH, Surroundings, ToFiles};
use arc_guest::setup::RawPath;
use parking_lot::Mutex;

use super::console::Console;
use super::qemu::Monitor;
use super::relay::{Answer, End, Relay};
use super::saved::{Draft, Makeup, Saved};
use super::shape::Shape;
use super::{cannot, refusal, unexpected};
use crate::backend::namespace::jail::{self, Jail};
use crate::backend::{Booted, Limits, Plan, Refusal, Sandbox, Tool, forgetful, image};

/// How long a machine has to write back mapped pages before it is killed.
const GRACE: Duration = Duration::from_secs(10);

/// The program that runs a machine, just started.
pub(super) struct Launched {
    pub(super) jail: Jail,
    pub(super) stream: UnixStream,
    pub(super) console: UnixStream,
    /// What it takes to save the machine, if that can be done.
    pub(super) saving: Option<(Monitor, Makeup)>,
}

pub(super) struct Machine {
    relay: Arc<Relay>,
    runner: Jail,
    files: Jail,
    console: Console,
    saving: Option<(Monitor, Makeup)>,
    hostname: String,
    tools: Vec<Tool>,
    holds: Arc<Mutex<Holds>>,
    is_running: bool,
    failure: Option<Refusal>,
}

#[derive(Default)]
struct Holds {
    /// How many callers want its programs still.
    count: usize,
    is_frozen: bool,
}

/// Lets programs go on when the last one is dropped.
struct Hold(Arc<Relay>, Arc<Mutex<Holds>>);

impl Machine {
    pub(super) fn boot(plan: &Plan, shape: Shape, launched: Launched) -> Result<Booted, Refusal> {
        let (mut machine, channel, world) = Self::connect(plan, launched, None)?;
        if !machine.relay.greet(shape.patience) {
            return Err(machine.loss());
        }
        let (agent, shown) = (plan.outfit.agent_id(), in_scratch(&plan.tools));
        let boot = Boot { agent, limits: shape.limits, shown };
        machine.ask(&Order::Boot(boot, machine.surroundings()?))?;
        machine.is_running = true;
        Ok(Booted { channel, world, sandbox: Box::new(machine) })
    }

    /// `launched` is reading the memory of `saved`.
    pub(super) fn wake(plan: &Plan, saved: &Saved, launched: Launched) -> Result<Booted, Refusal> {
        let (mut machine, channel, world) = Self::connect(plan, launched, Some(saved.kills()))?;
        machine.relay.hold(saved.unsent()?);
        let loaded = machine.relay.ask_files(&ToFiles::Load, &[saved.tables()?.as_fd()]);
        machine.check(loaded)?;
        saved.check_memory()?;
        let (monitor, _) = machine.saving.as_mut().ok_or_else(forgetful)?;
        if let Err(error) = monitor.restore() {
            return Err(machine
                .runner
                .failure()
                .unwrap_or_else(|| cannot("load the memory")(error)));
        }
        machine.ask(&Order::Wake(machine.surroundings()?))?;
        machine.is_running = true;
        machine.holds.lock().is_frozen = true;
        if saved.shown() != in_scratch(&plan.tools) {
            machine.ask(&Order::Show(in_scratch(&plan.tools)))?;
        }
        Ok(Booted { channel, world, sandbox: Box::new(machine) })
    }

    fn connect(
        plan: &Plan,
        Launched { jail: runner, stream, console, saving }: Launched,
        kills: Option<u64>,
    ) -> Result<(Self, UnixStream, OwnedFd), Refusal> {
        let failed = cannot("connect to the virtual machine");
        let (near, far) = UnixStream::pair().map_err(&failed)?;
        let files =
            jail::composed(&unlimited(plan), &[relay::SUBCOMMAND, relay::FILES], &[far.as_fd()])?;
        let (relay, channel, world) = Relay::start(stream, near, kills).map_err(&failed)?;
        let flooded = relay.clone();
        let console =
            Console::watch(console, move || flooded.end(End::Fault("flooded its console".into())));
        let machine = Self {
            console: console.inspect_err(|_| relay.end(End::Gone)).map_err(&failed)?,
            relay,
            runner,
            files,
            saving,
            hostname: image::hostname(&plan.hostname),
            tools: plan.tools.clone(),
            holds: Arc::default(),
            is_running: false,
            failure: None,
        };
        Ok((machine, channel, world))
    }

    fn surroundings(&self) -> Result<Surroundings, Refusal> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|e| unexpected(format!("cannot get randomness: {e}")))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Surroundings { hostname: self.hostname.clone(), now, seed })
    }

    fn ask(&mut self, order: &Order) -> Result<(), Refusal> {
        self.check(self.relay.ask(order))
    }

    fn check(&mut self, answer: Answer) -> Result<(), Refusal> {
        let answer = answer.ok_or_else(|| self.loss())?;
        answer.map_err(|cause| unexpected(format!("in the virtual machine: {cause}")))
    }

    fn loss(&mut self) -> Refusal {
        self.failure().unwrap_or_else(|| unexpected("the virtual machine ended unexpectedly"))
    }

    fn explain(&mut self, end: End) -> Option<Refusal> {
        const KERNEL: &str = "try again, or with the kernel of `arc backend setup qemu`";
        match end {
            End::Stopped => (self.relay.kills() > 0).then(out_of_memory),
            End::Rootless => self.files.failure(),
            End::Fault(deed) => {
                self.runner.kill();
                let said = self.console.last_words().map(|said| format!(". It last said: {said}"));
                let said = said.unwrap_or_default();
                Some(refusal(format!("the virtual machine {deed}, and was stopped{said}"), KERNEL))
            }
            End::Gone => match (self.runner.failure(), self.console.last_words()) {
                (_, Some(said)) if said.to_lowercase().contains("memory") => Some(out_of_memory()),
                (_, Some(said)) => {
                    Some(refusal(format!("the virtual machine failed: {said}"), KERNEL))
                }
                (ending, None) => ending,
            },
        }
    }

    /// Tells the machine that the file server now shows these tools.
    fn follow(&mut self, tools: &[Tool]) -> Result<(), Refusal> {
        let before = std::mem::replace(&mut self.tools, tools.into());
        let covered = before.iter().chain(tools).flat_map(|tool| &tool.covered);
        let changed = paths(&before).chain(paths(tools)).chain(covered).map(RawPath::new).collect();
        let told = self.relay.ask_files(&ToFiles::Changed(changed), &[]);
        self.check(told).and_then(|()| self.ask(&Order::Show(in_scratch(tools))))
    }

    /// The machine is at rest.
    fn write(&mut self, folder: &Path) -> Result<Draft, Refusal> {
        let mut draft = Draft::new(folder);
        let filed = self.relay.ask_files(&ToFiles::Save, &[draft.tables()?.as_fd()]);
        if let Some(Err(cause)) = filed {
            let fix = "see to that and try again, or stop the computer".into();
            return Err(Refusal { cause: format!("the machine cannot be saved: {cause}"), fix });
        }
        self.check(filed)?;
        let (monitor, makeup) = self.saving.as_mut().ok_or_else(forgetful)?;
        draft.memory(makeup, |out| monitor.save(out))?;
        Ok(draft)
    }
}

impl Sandbox for Machine {
    fn show_tools(&mut self, tools: &[Tool]) -> Result<(), Refusal> {
        self.files.show_tools(tools)?;
        let before = self.tools.clone();
        let shown = self.follow(tools);
        if shown.is_err()
            && self.files.show_tools(&before).and_then(|()| self.follow(&before)).is_err()
        {
            self.kill();
        }
        shown
    }

    fn memory_kills(&self) -> u64 {
        self.relay.kills()
    }

    fn freeze(&mut self) -> Result<Box<dyn Send>, Refusal> {
        self.holds.lock().count += 1;
        let hold = Hold(self.relay.clone(), self.holds.clone());
        if !self.holds.lock().is_frozen {
            self.ask(&Order::Freeze)?;
            self.holds.lock().is_frozen = true;
        }
        Ok(Box::new(hold))
    }

    fn save(&mut self, folder: &Path) -> Result<(), Refusal> {
        self.saving.as_ref().ok_or_else(forgetful)?;
        let _held = self.freeze()?;
        self.ask(&Order::Drowse)?;
        self.ask(&Order::Rest)?;
        let draft = match self.write(folder) {
            Ok(draft) => draft,
            Err(refusal) => {
                self.ask(&Order::Wake(self.surroundings()?))?;
                return Err(refusal);
            }
        };
        self.is_running = false;
        let unsent = self.relay.part().ok_or_else(|| self.loss())?;
        let (_, makeup) = self.saving.take().ok_or_else(forgetful)?;
        draft.finish(makeup, self.relay.kills(), in_scratch(&self.tools), &unsent)
    }

    fn failure(&mut self) -> Option<Refusal> {
        if self.failure.is_none() {
            self.failure = self.explain(self.relay.ending()?);
        }
        self.failure.clone()
    }

    fn kill(&mut self) {
        self.relay.stop();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if self.is_running {
            self.relay.stop();
            self.relay.see_out(GRACE);
        }
        self.runner.kill();
        self.files.kill();
        self.relay.end(End::Stopped);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = self.1.lock();
        holds.count -= 1;
        if holds.count == 0 {
            holds.is_frozen = false;
            self.0.tell(&Order::Thaw);
        }
    }
}

/// The plan for a jail. Limits hold within the machine, and its size bounds the rest.
pub(super) fn unlimited(plan: &Plan) -> Plan {
    Plan { limits: Limits::default(), ..plan.clone() }
}

/// `N` connected pairs of sockets: the near ends, and the far ones.
pub(super) fn sockets<const N: usize>() -> io::Result<([UnixStream; N], Vec<UnixStream>)> {
    let pairs = (0..N).map(|_| UnixStream::pair());
    let (near, far): (Vec<_>, _) = pairs.collect::<io::Result<_>>()?;
    Ok((near.try_into().expect("there are as many as were asked for"), far))
}

fn out_of_memory() -> Refusal {
    refusal("the virtual machine ran out of memory", "raise the limit with `arc set --memory SIZE`")
}

fn paths(tools: &[Tool]) -> impl Iterator<Item = &PathBuf> {
    tools.iter().flat_map(|tool| tool.shown.iter().chain(tool.links.keys()))
}

/// The outermost of the tools' paths that the machine's own folders would hide.
fn in_scratch(tools: &[Tool]) -> Vec<RawPath> {
    let is_hidden = |path: &&Path| SCRATCH.iter().any(|folder| path.starts_with(folder));
    let all: BTreeSet<_> = paths(tools).map(PathBuf::as_path).filter(is_hidden).collect();
    let is_outermost = |path: &&&Path| !path.ancestors().skip(1).any(|above| all.contains(above));
    all.iter().filter(is_outermost).map(RawPath::new).collect()
}

//! Wall time, CPU time and memory.

use std::process;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::Process;

use crate::{Params, Report};

/// The time during which work is repeated.
#[derive(Clone, Copy)]
pub struct Window(Instant);

impl Window {
    pub fn open(params: &Params) -> Window {
        Window(Instant::now() + params.duration())
    }

    pub fn is_open(self) -> bool {
        Instant::now() < self.0
    }
}

/// Counts operations, and divides wall and CPU time among them.
pub struct Meter {
    pub window: Window,
    pid: u32,
    cpu: Duration,
    start: Instant,
    operations: usize,
}

impl Meter {
    pub fn start(params: &Params) -> Meter {
        let pid = params.server.unwrap_or_else(process::id);
        Meter {
            window: Window::open(params),
            pid,
            cpu: cpu_time(pid),
            start: Instant::now(),
            operations: 0,
        }
    }

    /// Whether to run another batch, which is counted as `operations`.
    pub fn batch(&mut self, operations: usize) -> bool {
        let again = self.operations == 0 || self.window.is_open();
        if again {
            self.count(operations);
        }
        again
    }

    pub fn count(&mut self, operations: usize) {
        self.operations += operations;
    }

    /// Stops both clocks until the guard is dropped. The window keeps running.
    pub fn pause(&mut self) -> Pause<'_> {
        Pause {
            start: Instant::now(),
            cpu: cpu_time(self.pid),
            meter: self,
        }
    }

    pub fn finish(self) -> Report {
        let wall = self.start.elapsed();
        let cpu = cpu_time(self.pid) - self.cpu;
        let each = |total: Duration| total.as_nanos() as f64 / self.operations as f64;
        Report::default()
            .with("wall_ns", each(wall))
            .with("cpu_ns", each(cpu))
            .with("operations", self.operations as f64)
    }
}

/// A stretch of time that a [`Meter`] leaves out.
pub struct Pause<'a> {
    meter: &'a mut Meter,
    cpu: Duration,
    start: Instant,
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.meter.cpu += cpu_time(self.meter.pid) - self.cpu;
        self.meter.start += self.start.elapsed();
    }
}

/// User plus system time of all the threads that a process has had.
pub fn cpu_time(pid: u32) -> Duration {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32));
    clock.and_then(|clock| clock.now()).unwrap().into()
}

/// This process's resident memory plus its page tables, in bytes.
pub fn footprint() -> f64 {
    let status = Process::myself().unwrap().status().unwrap();
    (status.vmrss.unwrap() + status.vmpte.unwrap()) as f64 * 1024.0
}

/// Limits the user's processes and threads. Root has no such limit, and becomes a user who has none.
pub fn limit_processes(limit: u64) {
    use nix::sys::resource::{Resource, setrlimit};
    use nix::unistd::{Uid, getuid, setuid};
    setrlimit(Resource::RLIMIT_NPROC, limit, limit).unwrap();
    if getuid().is_root() {
        setuid(Uid::from_raw(40_000 + process::id() % 20_000)).unwrap();
    }
}

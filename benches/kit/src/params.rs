//! The command line of a contestant.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;
use std::{panic, process, thread};

use clap::{Parser, value_parser};

use crate::Workload;
use crate::work::{MEDIUM_JOB, MESSAGE_JOB, SHORT_JOB, TINY_JOB};

/// Runs one workload once and prints its figures.
#[derive(Clone, Copy, Debug, Parser)]
pub struct Params {
    pub workload: Workload,
    /// Repeat the work for this many milliseconds
    #[arg(long, default_value_t = 200)]
    ms: u64,
    /// The size of the workload [default: as in docs/performance.md]
    #[arg(long)]
    tasks: Option<usize>,
    /// Worker threads [default: the runtime's own]
    #[arg(long)]
    pub workers: Option<usize>,
    /// Share thread-locals, migrate, and use stacks of 256 KiB (Sapwood)
    #[arg(long)]
    pub small: bool,
    /// Run under this limit on the user's processes and threads (Sapwood)
    #[arg(long)]
    pub max_processes: Option<u64>,
    /// Run every task on the main thread (Sapwood, tokio)
    #[arg(long)]
    pub local: bool,
    /// Keep two compute tasks a core running (latency)
    #[arg(long)]
    pub busy: bool,
    /// Give each wait a timeout (crowd)
    #[arg(long)]
    pub timers: bool,
    /// Steps of computing in one piece of work [default: as in docs/performance.md]
    #[arg(long)]
    steps: Option<usize>,
    /// One task in this many is the busy one [default: 2 for skew, 100 for tails]
    #[arg(long)]
    period: Option<NonZeroUsize>,
    /// Microseconds to sleep [default: 500 for quiet-call, 2000 for a blocking call, else 1000]
    #[arg(long)]
    gap: Option<u64>,
    /// Start the helper beside its caller, if the runtime can (ping-pong, quiet-call)
    #[arg(long)]
    pub beside: bool,
    /// Hold the input back until the task has started (subtask)
    #[arg(long)]
    pub parked: bool,
    /// Include the start of the tasks in the time (ring)
    #[arg(long)]
    pub cold: bool,
    /// Have each task allocate once (memory)
    #[arg(long)]
    pub allocates: bool,
    /// Let one parent start all the tasks (skew)
    #[arg(long)]
    pub flat: bool,
    /// Tasks that stay parked (pool)
    #[arg(long, default_value_t = 300)]
    pub quiet: usize,
    /// Slots in each channel (pipeline)
    #[arg(long, default_value = "64")]
    pub capacity: NonZeroUsize,
    /// The arrival rate, as a percentage of capacity (tails)
    #[arg(long, default_value_t = 80, value_parser = value_parser!(u32).range(1..=100))]
    pub load: u32,
    /// Where to listen, or to connect (echo-client)
    #[arg(long, default_value = "127.0.0.1:0")]
    pub addr: SocketAddr,
    /// Report this process's CPU time instead of our own (echo-client)
    #[arg(long, value_name = "PID")]
    pub server: Option<u32>,
    /// Counted at the start: may pins its workers, so from a task there seems to be one.
    #[arg(skip = thread::available_parallelism().unwrap().get())]
    cores: usize,
}

impl Params {
    /// Reads the command line, and makes a failed check in any task end the process.
    pub fn init() -> Params {
        panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            process::exit(1);
        }));
        Params::parse()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.ms)
    }

    pub fn tasks(&self) -> usize {
        self.tasks.unwrap_or_else(|| match self.workload {
            Workload::Yield | Workload::Spawn | Workload::Compute => 64,
            Workload::NativeBlock | Workload::UndeclaredBlock => 64,
            Workload::Skynet | Workload::Memory => 1_000_000,
            Workload::FanIn => 4,
            Workload::Mutex | Workload::Skew | Workload::Pool => 8,
            Workload::ParkCompute => self.cores(),
            Workload::Crowd | Workload::Backlog | Workload::YieldOnce => 1_000,
            Workload::Ring => 503,
            Workload::Actors => 200,
            Workload::Start => 5_000,
            Workload::Burst => 20_000,
            Workload::Helpers => 32,
            Workload::Pipeline => 2,
            Workload::SleepBesideLoops => 20,
            Workload::StopTheWorld => 100_000,
            _ => 1,
        })
    }

    pub fn steps(&self) -> usize {
        self.steps.unwrap_or(match self.workload {
            Workload::Skew => MEDIUM_JOB,
            Workload::Pool => SHORT_JOB,
            Workload::Actors => MESSAGE_JOB,
            _ => TINY_JOB,
        })
    }

    pub fn period(&self) -> usize {
        match (self.period, self.workload) {
            (Some(period), _) => period.get(),
            (None, Workload::Tails) => 100,
            (None, _) => 2,
        }
    }

    pub fn gap(&self) -> Duration {
        Duration::from_micros(self.gap.unwrap_or(match self.workload {
            Workload::QuietCall => 500,
            Workload::NativeBlock | Workload::UndeclaredBlock => 2_000,
            _ => 1_000,
        }))
    }

    pub fn cores(&self) -> usize {
        self.workers.unwrap_or(self.cores)
    }

    pub fn unsupported(&self) -> ! {
        eprintln!("this contestant has no {:?} workload", self.workload);
        process::exit(2);
    }
}

//! The command line of a contestant.

use std::net::SocketAddr;
use std::time::Duration;
use std::{panic, process, thread};

use clap::{Parser, ValueEnum};

/// What to measure. These descriptions bind every contestant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Two tasks wake each other in turn
    ParkWake,
    /// Two tasks pass a number back and forth over two channels
    PingPong,
    /// TASKS tasks yield
    Yield,
    /// Spawn TASKS tasks, then join them
    Spawn,
    /// A tree of tasks, ten children each, sums its TASKS leaves
    Skynet,
    /// TASKS producers send to one consumer over a bounded channel
    FanIn,
    /// TASKS tasks add to a number under one mutex
    Mutex,
    /// TASKS tasks compute
    Compute,
    /// One task a core parks, is woken and computes
    ParkCompute,
    /// TASKS loopback connections echo, with read timeouts at both ends
    Echo,
    /// The server half of `echo`; runs until it is killed
    EchoServer,
    /// The client half of `echo` (tokio only)
    EchoClient,
    /// Answers `GET /ping` until it is killed (tokio only)
    HttpServer,
    /// How late a 200 µs sleep ends
    Sleep,
    /// The memory that TASKS parked tasks take
    Memory,
    /// Wake each of TASKS parked tasks in turn, a thousand at a time
    Crowd,
    /// A plain thread wakes a task, which wakes another
    Latency,
    /// An echo with read timeouts against one without (Sapwood only)
    ReadTimeout,
    /// Park and wake through the C ABI against the same in Rust (Sapwood only)
    CAbi,
    /// A safepoint with nothing to do (Sapwood only)
    Safepoint,
    /// Stop busy workers beside TASKS parked tasks (Sapwood only)
    StopTheWorld,
}

/// Runs one workload once and prints its figures.
#[derive(Clone, Copy, Debug, Parser)]
pub struct Params {
    pub workload: Workload,
    /// Repeat the work for this many milliseconds
    #[arg(long, default_value_t = 200)]
    ms: u64,
    /// The size of the workload [default: as in the main table]
    #[arg(long)]
    tasks: Option<usize>,
    /// Worker threads [default: the runtime's own]
    #[arg(long)]
    pub workers: Option<usize>,
    /// Let started tasks migrate (Sapwood)
    #[arg(long)]
    pub migrate: bool,
    /// Keep two compute tasks a core running (latency)
    #[arg(long)]
    pub busy: bool,
    /// Give each wait a timeout (crowd)
    #[arg(long)]
    pub timers: bool,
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
            Workload::Skynet | Workload::Memory => 1_000_000,
            Workload::FanIn => 4,
            Workload::Mutex => 8,
            Workload::ParkCompute => self.cores(),
            Workload::Crowd => 1_000,
            Workload::StopTheWorld => 100_000,
            _ => 1,
        })
    }

    pub fn cores(&self) -> usize {
        self.workers.unwrap_or(self.cores)
    }

    pub fn unsupported(&self) -> ! {
        eprintln!("this contestant has no {:?} workload", self.workload);
        process::exit(2);
    }
}

//! The workloads that a contestant may have.

use clap::ValueEnum;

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
    /// Start TASKS tasks that stay (Sapwood and OS threads)
    Start,
    /// The memory that is left of TASKS tasks some seconds after they have ended (likewise)
    Burst,
    /// Wake each of TASKS parked tasks in turn, a thousand at a time
    Crowd,
    /// A plain thread wakes a task, which wakes another
    Latency,
    /// One token goes round TASKS tasks, over channels
    Ring,
    /// Two tokens hop among TASKS tasks, each of which computes STEPS for a message
    Actors,
    /// Start TASKS tasks that wait for input, give them that, and join them
    Subtask,
    /// TASKS clients each start a helper, and call it after every STEPS of computing
    Helpers,
    /// One task calls one helper after every sleep of GAP
    QuietCall,
    /// TASKS stages, joined by bounded channels, each compute STEPS an item
    Pipeline,
    /// TASKS connections each start PERIOD tasks that park; the first of each then computes STEPS
    Skew,
    /// TASKS workers park after QUIET other tasks, and are then handed jobs of STEPS
    Pool,
    /// How long a task waits to start, with TASKS tasks of STEPS kept in flight
    Backlog,
    /// How long a sleep of GAP takes beside TASKS tasks that never wait (Sapwood and Go)
    SleepBesideLoops,
    /// Requests of STEPS arrive at LOAD percent of capacity; one in PERIOD is 100 times as long
    Tails,
    /// Spawn TASKS tasks that yield once, then join them
    YieldOnce,
    /// TASKS tasks make declared calls that block their thread for GAP (not tokio or may)
    NativeBlock,
    /// The same calls, not declared (not tokio or may)
    UndeclaredBlock,
    /// A declared system call that returns at once (not tokio or may)
    NativeSyscall,
    /// Read a cached file of 4 KiB by its path (not tokio or may)
    FsRead,
    /// Ask for a file's metadata by its path (not tokio or may)
    FsMetadata,
    /// Read a cached file line by line, through a buffer (not tokio or may)
    FsLines,
    /// Write small records to a file, without a buffer (not tokio or may)
    FsRecords,
    /// Create a file, ask about it and remove it
    FsCreate,
    /// An echo with read timeouts against one without (Sapwood only)
    ReadTimeout,
    /// Park and wake through the C ABI against the same in Rust (Sapwood only)
    CAbi,
    /// A safepoint with nothing to do (Sapwood only)
    Safepoint,
    /// Stop busy workers beside TASKS parked tasks (Sapwood only)
    StopTheWorld,
    /// A simulated ping-pong against a local runtime's (the simulation only)
    SimPingPong,
    /// One seed of a test with three tasks against starting and joining a thread (likewise)
    SimSeed,
}

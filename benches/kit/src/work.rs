//! The amounts of work. contestants/go/work.go has the same.

use std::hint::black_box;
use std::time::Duration;

/// Round trips between two looks at the clock.
pub const TRIPS: usize = 500;
/// Yields of one task between two looks at the clock.
pub const YIELDS: usize = 200;
/// Messages from each producer, and locks by each task, in one batch.
pub const BURST: usize = 50_000;
/// The capacity of the producers' channel.
pub const CAPACITY: usize = 1024;
/// Tasks of a crowd that are woken together.
pub const WAVE: usize = 1_000;
/// Hops of the token in one batch, unless a lap of the ring is longer.
pub const HOPS: usize = 2_000;
/// Calls from each client to its helper in one batch.
pub const CALLS: usize = 250;
/// Items that pass through a pipeline in one batch.
pub const ITEMS: usize = 2_000;
/// Jobs for each worker of a pool in one batch.
pub const JOBS: usize = 8;
/// Bytes in an echoed message.
pub const MESSAGE: usize = 64;
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
pub const NAP: Duration = Duration::from_micros(200);
/// Blocking calls by each task in one batch.
pub const BLOCKS: usize = 25;
/// Calls by path between two looks at the clock.
pub const FILE_CALLS: usize = 100;
/// Bytes in the file that is read whole.
pub const SMALL_FILE: usize = 4096;
/// Lines in the file that is read or written line by line.
pub const LINES: usize = 10_000;
/// Bytes in one of those lines.
pub const RECORD: usize = 100;

/// Steps of [`compute`] for an actor's message: about 1 µs.
pub const MESSAGE_JOB: usize = 550;
/// Steps of [`compute`] in a request or an item: about 20 µs.
pub const TINY_JOB: usize = 11_000;
/// Steps of [`compute`] in a compute task.
pub const SHORT_JOB: usize = 500_000;
/// Steps of [`compute`] in a connection's busy task.
pub const MEDIUM_JOB: usize = 5_000_000;
/// Steps of [`compute`] in a task that has a core to itself.
pub const LONG_JOB: usize = 20_000_000;
/// Steps of [`compute`] between two yields of a busy task.
pub const SLICE: usize = 10_000;
/// Steps of [`compute`] in one turn of a loop that never waits.
pub const STRIDE: usize = 100;

/// A chain of dependent shifts, which no compiler shortens or vectorises.
#[inline(never)]
pub fn compute(steps: usize) -> u64 {
    let mut x: u64 = black_box(1);
    for _ in 0..steps {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    black_box(x)
}

/// The sum of `0..n`.
pub fn sum_below(n: usize) -> usize {
    n * (n - 1) / 2
}

/// A timeout of 100 to 165 s, scattered so that deadlines move both earlier and later.
pub fn scattered_timeout(task: usize, turn: usize) -> Duration {
    Duration::from_millis(100_000 + ((task + turn) * 40_503 % 65_536) as u64)
}

/// Which of `count` actors gets a token from `sender`, when it has `left` hops to go.
pub fn next_actor(sender: usize, left: usize, count: usize) -> usize {
    (sender + 1 + left * 40_503 % 65_521) % count
}

//! Seeded rounds that mix everything, with threads giving way at the protocols' racy edges.
//!
//! `STRESS_SECONDS` sets how long to go on (default 2), `STRESS_SEED` the first seed and
//! `STRESS_CONFIG` a part of the name of the configurations to run. It is one test, since it counts
//! the process's descriptors, stacks and heap.

mod round;

use sapwood_runtime::internal::fault::{self, Site};
use sapwood_tests::{Config, Heap, mapped_stack_kib, start_the_poller};
use std::sync::mpsc;
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: Heap = Heap;

const HANG: Duration = Duration::from_secs(60);

/// For tables that the process keeps, which grow with the most threads that it has ever had.
const HEAP_SLACK: isize = 48 << 10;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// What a runtime must have given back once it has ended.
#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    stack_kib: usize,
    heap_bytes: isize,
}

impl Holdings {
    fn now() -> Holdings {
        Holdings {
            descriptors: std::fs::read_dir("/dev/fd").unwrap().count(),
            stack_kib: mapped_stack_kib(),
            heap_bytes: Heap::live_bytes(),
        }
    }

    /// Waits, because the runtime's threads let go of it only as they exit.
    fn assert_restored(&self, context: &str) {
        let start = Instant::now();
        loop {
            let now = Holdings::now();
            if (now.descriptors, now.stack_kib) == (self.descriptors, self.stack_kib)
                && now.heap_bytes < self.heap_bytes + HEAP_SLACK
            {
                return;
            }
            assert!(
                start.elapsed() < HANG / 2,
                "{context}: {self:?} became {now:?}"
            );
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn run_round(config: Config, workers: usize, seed: u64, holdings: &Holdings) {
    let context = format!("seed {seed}, {config:?}, {workers} workers");
    let _edges = fault::arm(Site::Edge, 0, 16, seed);
    let builder = config.builder().workers(workers).max_spare_workers(8);
    let runtime = builder.build().unwrap();
    let (done, finished) = mpsc::channel();
    runtime.handle().spawn(move || {
        round::play(seed);
        done.send(())
    });
    if let Err(why) = finished.recv_timeout(HANG) {
        panic!(
            "{context}: {why}\n{}",
            runtime.handle().dump(Duration::from_secs(5))
        );
    }
    let left = runtime.shutdown(HANG);
    assert!(left.is_clean(), "{context}: {left}");
    holdings.assert_restored(&context);
}

#[test]
fn nothing_is_lost_and_nothing_hangs() {
    let end = Instant::now() + Duration::from_secs(setting("STRESS_SECONDS", 2));
    let only = std::env::var("STRESS_CONFIG").unwrap_or_default();
    let first = setting("STRESS_SEED", 0);
    // The shared reactor keeps its descriptors, so start it before counting.
    start_the_poller();
    let holdings = Holdings::now();

    let mut seed = first;
    while seed < first + 4 || Instant::now() < end {
        for config in [
            Config::SeveralWorkers,
            Config::Shared,
            Config::Migrating,
            Config::Threads,
        ] {
            if format!("{config:?}").contains(&only) {
                run_round(config, [1, 2, 8, 32][seed as usize % 4], seed, &holdings);
            }
        }
        seed += 1;
    }
    println!("seeds {first} to {} passed", seed - 1);
}

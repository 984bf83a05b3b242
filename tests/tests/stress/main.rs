//! Seeded rounds that mix everything, with threads giving way at the protocols' racy edges.
//!
//! `STRESS_SECONDS` sets how long to go on (default 2), `STRESS_SEED` the first seed and
//! `STRESS_CONFIG` a part of the name of the configurations to run. It is one test, since it counts
//! the process's descriptors.

mod round;

use sapwood_runtime::fault::{self, Site};
use sapwood_tests::{Config, until};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const HANG: Duration = Duration::from_secs(60);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/dev/fd").unwrap().count()
}

fn run_round(config: Config, workers: usize, seed: u64) {
    let context = format!("seed {seed}, {config:?}, {workers} workers");
    let _edges = fault::arm(Site::Edge, 0, 16, seed);
    let runtime = config.builder().workers(workers).build().unwrap();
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
}

#[test]
fn nothing_is_lost_and_nothing_hangs() {
    let end = Instant::now() + Duration::from_secs(setting("STRESS_SECONDS", 2));
    let only = std::env::var("STRESS_CONFIG").unwrap_or_default();
    let first = setting("STRESS_SEED", 0);
    // The shared reactor keeps its descriptors, so start it before counting.
    let (silent, _peer) = sapwood_tests::tcp_pair();
    silent
        .set_read_timeout(Some(Duration::from_millis(50)))
        .unwrap();
    silent.peek(&mut [0]).unwrap_err();
    let descriptors = open_descriptors();

    let mut seed = first;
    while seed < first + 4 || Instant::now() < end {
        for config in [Config::SeveralWorkers, Config::Migrating, Config::Threads] {
            if format!("{config:?}").contains(&only) {
                run_round(config, [1, 2, 8, 32][seed as usize % 4], seed);
            }
        }
        until(|| open_descriptors() == descriptors);
        seed += 1;
    }
    println!("seeds {first} to {} passed", seed - 1);
}

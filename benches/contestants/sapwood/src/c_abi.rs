//! What the C ABI adds to a park and a wake. One pair of tasks alternates between the two APIs.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use bench_kit::{Meter, Params, Report, percentile};
use sapwood::thread::{self, Thread};
use sapwood_capi as _;

const BLOCK: usize = 1000;
/// Whether each block of a cycle goes through the C ABI. The symmetry cancels drift.
const CYCLE: [bool; 4] = [true, false, false, true];

/// Odd on the partner's turn.
static TURN: AtomicUsize = AtomicUsize::new(0);
static PARTNER: AtomicU64 = AtomicU64::new(0);

// SAFETY: these are the declarations of sapwood.h.
unsafe extern "C" {
    safe fn sapwood_current(out: &mut u64) -> i32;
    safe fn sapwood_park(timeout: i64);
    safe fn sapwood_unpark(task: u64) -> i32;
}

fn own_handle() -> u64 {
    let mut handle = 0;
    assert_eq!(sapwood_current(&mut handle), 0);
    handle
}

// `black_box` keeps the C functions from being inlined, as they would not be in a C program.
fn wait_for(turn: usize, through_c: bool) {
    while TURN.load(Acquire) != turn {
        if through_c {
            black_box(sapwood_park as extern "C" fn(i64))(-1);
        } else {
            thread::park();
        }
    }
}

fn hand_over(turn: usize, through_c: bool, thread: &Thread, handle: u64) {
    TURN.store(turn, Release);
    if through_c {
        assert_eq!(
            black_box(sapwood_unpark as extern "C" fn(_) -> _)(handle),
            0
        );
    } else {
        thread.unpark();
    }
}

pub fn compare(params: Params) -> Report {
    let (leader, leader_handle) = (thread::current(), own_handle());
    let partner = thread::spawn(move || {
        PARTNER.store(own_handle(), Release);
        leader.unpark();
        let mut turn = 0;
        for through_c in CYCLE.into_iter().cycle() {
            for _ in 0..BLOCK {
                wait_for(turn + 1, through_c);
                turn += 2;
                hand_over(turn, through_c, &leader, leader_handle);
            }
        }
    });
    while PARTNER.load(Acquire) == 0 {
        thread::park();
    }
    let partner_handle = PARTNER.load(Acquire);
    let (mut turn, mut ratios) = (0, Vec::new());
    let mut meter = Meter::start(&params);
    while meter.batch(CYCLE.len() * BLOCK) {
        let (mut c, mut rust) = (0.0, 0.0);
        for through_c in CYCLE {
            let start = Instant::now();
            for _ in 0..BLOCK {
                hand_over(turn + 1, through_c, partner.thread(), partner_handle);
                turn += 2;
                wait_for(turn, through_c);
            }
            *(if through_c { &mut c } else { &mut rust }) += start.elapsed().as_secs_f64();
        }
        ratios.push(c / rust);
    }
    meter.finish().with("ratio", percentile(&mut ratios, 0.5))
}

//! Random operations with random timeouts and cancellations: nothing is lost, duplicated or stuck.
//!
//! A seed fixes each task's choices, though not how the tasks interleave.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use sapwood::channel::{self, Receiver, Sender, select};
use sapwood::sync::{Mutex, RwLock, RwLockWriteGuard, Semaphore};
use sapwood::{cancel, thread};
use sapwood_tests::scenario;

const SEEDS: u64 = 8;
const TASKS: usize = 6;
const STEPS: usize = 60;

fn limit(rng: &mut Rng) -> Duration {
    Duration::from_micros([0, rng.u64(..30), rng.u64(..300)][rng.usize(..3)])
}

fn dawdle(rng: &mut Rng) {
    match rng.u8(..8) {
        0 => thread::sleep(limit(rng)),
        1..4 => thread::yield_now(),
        _ => {}
    }
}

/// Runs `step` many times in each of several tasks, cancelling some of them on the way. Each step
/// gets a number that no other has.
fn crowd<T: Send>(seed: u64, step: impl Fn(&mut Rng, usize) -> T + Sync) -> Vec<T> {
    let mut rng = Rng::with_seed(seed);
    let (step, progress) = (&step, &AtomicUsize::new(0));
    thread::scope(|scope| {
        let tasks: [_; TASKS] = std::array::from_fn(|task| {
            let mut rng = rng.fork();
            scope.spawn(move || {
                let ids = (task * STEPS..)
                    .take(STEPS)
                    .inspect(|_| _ = progress.fetch_add(1, SeqCst));
                ids.map(|id| step(&mut rng, id)).collect::<Vec<_>>()
            })
        });
        for victim in &tasks[..TASKS / 2] {
            let moment = rng.usize(..TASKS * STEPS);
            let due =
                || progress.load(SeqCst) >= moment || tasks.iter().all(|task| task.is_finished());
            while !due() {
                thread::sleep(Duration::from_micros(100));
            }
            victim.thread().cancel();
        }
        tasks
            .into_iter()
            .flat_map(|task| task.join().unwrap())
            .collect()
    })
}

/// One random operation. Returns the value that it sent and the one that it received.
fn exchange(
    channels: &[(Sender<usize>, Receiver<usize>)],
    rng: &mut Rng,
    id: usize,
) -> (Option<usize>, Option<usize>) {
    let mut pick = || &channels[rng.usize(..channels.len())];
    let (tx, rx, other) = (&pick().0, &pick().1, &pick().1);
    match rng.u16(..600) {
        0 => {
            tx.close();
            (None, None)
        }
        1..150 => (tx.send_within(id, limit(rng)).ok().map(|()| id), None),
        150..300 => (None, rx.recv_within(limit(rng)).ok()),
        300..340 => (tx.try_send(id).ok().map(|()| id), rx.try_recv().ok()),
        _ => {
            let (mut a, mut b, mut c) = (tx.send_case(id), rx.recv_case(), other.recv_case());
            let chosen = select(&mut [&mut a, &mut b, &mut c], limit(rng)).ok();
            let (a, b, c) = (a.take(), b.take(), c.take());
            let finished = [
                a != Err(channel::TrySendError::Full(id)),
                b.is_some(),
                c.is_some(),
            ];
            assert_eq!(finished, [0, 1, 2].map(|index| chosen == Some(index)));
            (a.ok().map(|()| id), b.or(c).and_then(Result::ok))
        }
    }
}

/// Holds `weight` of a lock's `capacity` for a moment, and checks that it is never exceeded.
fn occupy(load: &AtomicUsize, weight: usize, capacity: usize, rng: &mut Rng) {
    assert!(load.fetch_add(weight, SeqCst) + weight <= capacity);
    dawdle(rng);
    load.fetch_sub(weight, SeqCst);
}

scenario! {
    fn every_value_sent_is_received_once() {
        for seed in 0..SEEDS {
            let channels = [0, 0, 1, 3].map(channel::bounded);
            let (sent, received): (Vec<_>, Vec<_>) =
                crowd(seed, |rng, id| exchange(&channels, rng, id)).into_iter().unzip();
            let sent: Vec<_> = sent.into_iter().flatten().collect();
            let left = channels.iter().flat_map(|(_, rx)| rx.try_iter());
            let mut received: Vec<_> = received.into_iter().flatten().chain(left).collect();
            received.sort_unstable();
            assert_eq!(sent, received, "seed {seed}");
        }
    }

    fn a_receiver_with_no_limit_misses_no_wake() {
        for seed in 0..SEEDS {
            let (tx, rx) = channel::bounded(seed as usize % 3);
            let steady = thread::spawn({
                let rx = rx.clone();
                move || rx.iter().count()
            });
            let snatched = crowd(seed, |rng, id| {
                cancel::shield(|| select(&mut [&mut tx.send_case(id)], Duration::MAX)).unwrap();
                rng.bool() && rx.recv_within(limit(rng)).is_ok()
            });
            tx.close();
            let snatched = snatched.into_iter().filter(|&got| got).count();
            assert_eq!(snatched + steady.join().unwrap(), TASKS * STEPS, "seed {seed}");
        }
    }

    fn a_mutex_has_one_holder_and_strands_no_waiter() {
        for seed in 0..SEEDS {
            let (mutex, load) = (Mutex::new(0), AtomicUsize::new(0));
            let entered = crowd(seed, |rng, _| {
                let guard = match rng.u8(..4) {
                    0 => mutex.lock().ok(),
                    1 => mutex.try_lock().ok(),
                    _ => mutex.lock_within(limit(rng)).ok().map(Result::unwrap),
                };
                guard.map_or(0, |mut count| {
                    occupy(&load, 1, 1, rng);
                    *count += 1;
                    1
                })
            });
            assert_eq!(*mutex.try_lock().unwrap(), entered.iter().sum::<u32>(), "seed {seed}");
        }
    }

    fn a_writer_is_alone_and_no_waiter_is_stranded() {
        for seed in 0..SEEDS {
            let (lock, load) = (RwLock::new(()), AtomicUsize::new(0));
            crowd(seed, |rng, _| {
                let (mut reading, mut writing) = (None, None);
                match rng.u8(..6) {
                    0 => reading = lock.read().ok(),
                    1 => writing = lock.write().ok(),
                    2 | 3 => reading = lock.read_within(limit(rng)).ok().map(Result::unwrap),
                    _ => writing = lock.write_within(limit(rng)).ok().map(Result::unwrap),
                }
                if let Some(writing) = writing {
                    occupy(&load, TASKS, TASKS, rng);
                    reading = rng.bool().then(|| RwLockWriteGuard::downgrade(writing));
                }
                if reading.is_some() {
                    occupy(&load, 1, TASKS, rng);
                }
            });
            assert!(lock.try_write().is_ok(), "seed {seed}");
        }
    }

    fn a_semaphore_keeps_its_permits() {
        for seed in 0..SEEDS {
            let (semaphore, load) = (Semaphore::new(2), AtomicUsize::new(0));
            crowd(seed, |rng, _| {
                let permit = match rng.u8(..4) {
                    0 => Some(semaphore.acquire()),
                    1 => semaphore.try_acquire(),
                    _ => semaphore.acquire_within(limit(rng)).ok(),
                };
                if permit.is_some() {
                    occupy(&load, 1, 2, rng);
                }
            });
            assert_eq!(semaphore.available_permits(), 2, "seed {seed}");
        }
    }
}

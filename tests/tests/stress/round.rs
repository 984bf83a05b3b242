//! One round: actors take random steps on shared objects, and the books must balance at the end.

use fastrand::Rng;
use sapwood::channel::{self, Receiver, Sender};
use sapwood::sync::{Mutex, RwLock, Semaphore};
use sapwood::{Deadline, Handle, cancel, deadline, thread, vm};
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const ACTORS: u64 = 12;
const STEPS: usize = 60;
const PERMITS: usize = 3;

type Message = (u64, Arc<()>);

struct Table {
    /// Each message holds a reference to `token`, so a leaked one shows in its count.
    channels: [(Sender<Message>, Receiver<Message>); 3],
    token: Arc<()>,
    sent: AtomicU64,
    received: AtomicU64,
    counter: Mutex<u64>,
    increments: AtomicU64,
    twins: RwLock<(u64, u64)>,
    permits: Semaphore,
    steps: AtomicU64,
}

pub fn play(seed: u64) {
    let table = Table {
        channels: [
            channel::bounded(0),
            channel::bounded(2),
            channel::unbounded(),
        ],
        token: Arc::default(),
        sent: AtomicU64::new(0),
        received: AtomicU64::new(0),
        counter: Mutex::new(0),
        increments: AtomicU64::new(0),
        twins: RwLock::new((0, 0)),
        permits: Semaphore::new(PERMITS),
        steps: AtomicU64::new(0),
    };
    thread::scope(|scope| {
        let table = &table;
        let act = |actor| {
            let mut rng = Rng::with_seed(seed * ACTORS + actor);
            scope.spawn(move || (0..STEPS).for_each(|_| table.step(&mut rng)))
        };
        let actors: Vec<_> = (0..ACTORS).map(act).collect();
        for victim in &actors[..3] {
            thread::sleep(Duration::from_micros(500));
            victim.cancel();
        }
    });
    let left: u64 = table
        .channels
        .iter()
        .flat_map(|(_, rx)| rx.try_iter())
        .map(|(value, _)| value)
        .sum();
    assert_eq!(
        table.sent.load(Relaxed),
        table.received.load(Relaxed) + left
    );
    assert_eq!(Arc::strong_count(&table.token), 1);
    assert_eq!(
        *table.counter.lock().unwrap(),
        table.increments.load(Relaxed)
    );
    assert_eq!(table.permits.available_permits(), PERMITS);
}

impl Table {
    fn step(&self, rng: &mut Rng) {
        self.steps.fetch_add(1, Relaxed);
        vm::safepoint();
        let limit = Duration::from_micros(rng.u64(..400));
        let (tx, rx) = (
            &self.channels[rng.usize(..3)].0,
            &self.channels[rng.usize(..3)].1,
        );
        let value = rng.u64(1..1 << 32);
        let (mut sent, mut received) = (false, None);
        match rng.u8(..10) {
            0 => sent = tx.send_within((value, self.token.clone()), limit).is_ok(),
            1 => received = rx.recv_within(limit).ok(),
            2 => {
                let (mut send, mut recv) =
                    (tx.send_case((value, self.token.clone())), rx.recv_case());
                let chosen = channel::select(&mut [&mut send, &mut recv], limit);
                (sent, received) = (send.take().is_ok(), recv.take().map(Result::unwrap));
                assert_eq!(
                    (sent, received.is_some()),
                    (chosen == Ok(0), chosen == Ok(1))
                );
            }
            3 => self.count(limit),
            4 => self.read_and_write(limit),
            5 => drop(
                self.permits
                    .acquire_within(limit)
                    .inspect(|_| thread::yield_now()),
            ),
            6 => assert!(
                thread::spawn(|| std::panic::resume_unwind(Box::new(())))
                    .join()
                    .is_err()
            ),
            7 => talk(limit, rng.bool()),
            8 => deadline::within(limit, || {
                thread::scope(|scope| {
                    drop(scope.spawn(|| thread::try_sleep(Duration::MAX).unwrap_err()))
                });
            }),
            _ => self.stop_the_world(),
        }
        self.sent.fetch_add(if sent { value } else { 0 }, Relaxed);
        self.received
            .fetch_add(received.map_or(0, |(value, _)| value), Relaxed);
    }

    fn count(&self, limit: Duration) {
        if let Ok(Ok(mut counter)) = self.counter.lock_within(limit) {
            let before = *counter;
            thread::yield_now();
            *counter = before + 1;
            self.increments.fetch_add(1, Relaxed);
        }
    }

    fn read_and_write(&self, limit: Duration) {
        if let Ok(Ok(mut twins)) = self.twins.write_within(limit) {
            twins.0 += 1;
            thread::yield_now();
            twins.1 += 1;
        }
        let twins = *self.twins.read().unwrap();
        assert_eq!(twins.0, twins.1);
    }

    fn stop_the_world(&self) {
        let look = |_: &vm::World<'_>| {
            let before = self.steps.load(Relaxed);
            std::thread::yield_now();
            assert_eq!(
                self.steps.load(Relaxed),
                before,
                "a task ran in a stopped world"
            );
        };
        cancel::shield(|| Handle::current().stop_the_world(Deadline::NEVER, look)).unwrap();
    }
}

/// A reader with no deadline gets its byte or, if the socket is closed under it, an error.
fn talk(delay: Duration, closes: bool) {
    let (mut near, far) = sapwood::os::unix::net::UnixStream::pair().unwrap();
    let mut theirs = far.try_clone().unwrap();
    let reader = thread::spawn(move || theirs.read(&mut [0]).ok());
    thread::sleep(delay / 4);
    if closes {
        far.close().unwrap();
    } else {
        cancel::shield(|| near.write_all(b"x")).unwrap();
    }
    assert_eq!(reader.join().unwrap(), (!closes).then_some(1));
}

//! What the fast paths allocate.

use std::time::Duration;

use sapwood::channel::{self, select};
use sapwood::sync::{Condvar, Mutex, OnceLock, RwLock, Semaphore, WaitGroup, mpsc};
use sapwood_tests::Heap;

use crate::on_one_worker;

#[global_allocator]
static ALLOCATOR: Heap = Heap;

/// How often `f` allocates in a thousand runs, after one that may set the thread up.
fn allocations(mut f: impl FnMut()) -> usize {
    f();
    // The first yield gives the worker's run queue its buffer.
    sapwood::thread::yield_now();
    let before = Heap::own_allocations();
    (0..1000).for_each(|_| f());
    Heap::own_allocations() - before
}

fn fast_paths_allocate_nothing() {
    let limit = Duration::from_secs(60);
    assert_eq!(
        allocations(|| drop(std::hint::black_box(Box::new(1)))),
        1000
    );

    let locks = allocations(|| {
        let (mutex, rwlock, semaphore) = (Mutex::new(0), RwLock::new(0), Semaphore::new(1));
        drop(mutex.lock());
        drop(mutex.lock_within(limit));
        drop((rwlock.read(), rwlock.read_within(limit)));
        drop(rwlock.write());
        drop(semaphore.acquire());
        Condvar::new().notify_all();
        OnceLock::new().get_or_init(|| 1);
        let group = WaitGroup::new();
        group.add(1);
        group.done();
        group.wait();
    });
    assert_eq!(locks, 0);

    let (deep, _unread) = channel::bounded(1001);
    let (tx, rx) = channel::bounded(1);
    let (std_tx, std_rx) = mpsc::channel();
    let channels = allocations(|| {
        deep.send(0).unwrap();
        std_tx.send(1).unwrap();
        std_rx.recv_timeout(limit).unwrap();
        assert_eq!(
            select(&mut [&mut rx.recv_case(), &mut tx.send_case(2)], limit),
            Ok(1)
        );
        assert_eq!(rx.recv(), Ok(2));
        assert!(select(&mut [&mut rx.recv_case()], Duration::ZERO).is_err());
    });
    assert_eq!(channels, 0);
}

#[test]
fn fast_paths_allocate_nothing_in_a_task() {
    on_one_worker(fast_paths_allocate_nothing);
}

#[test]
fn fast_paths_allocate_nothing_on_a_plain_thread() {
    fast_paths_allocate_nothing();
}

#[test]
fn buffers_take_memory_only_for_what_they_hold() {
    let before = Heap::own_bytes();
    let kib = || (Heap::own_bytes() - before) >> 10;
    let (tx, rx) = channel::unbounded();
    (0..4096).for_each(|_| tx.send([0u8; 1024]).unwrap());
    assert!(kib() >= 4096);
    assert_eq!(rx.try_iter().count(), 4096);
    assert!(kib() < 100, "{} KiB after draining", kib());

    let _huge = channel::bounded::<u64>(1 << 40);
    assert!(kib() < 1200, "{} KiB for an empty channel", kib());
}

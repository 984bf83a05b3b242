//! One lock or channel, shared by tasks, plain threads and other runtimes.

use sapwood::channel::{self, select};
use sapwood::sync::{Barrier, Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use sapwood::{Backend, Deadline, Runtime, thread};
use sapwood_tests::scenario;

use crate::{leak, one_worker};

const PLACES: usize = 4;

/// Runs `f` at once in a task here, on a plain thread, and in a runtime of each backend.
fn everywhere(f: impl Fn(usize) + Copy + Send + 'static) {
    let green = one_worker();
    let threads = Runtime::builder()
        .backend(Backend::Threads)
        .build()
        .unwrap();
    let (report, reports) = channel::bounded(1);
    std::thread::spawn(move || {
        f(0);
        report.send(())
    });
    let tasks = [
        thread::spawn(move || f(1)),
        green.handle().spawn(move || f(2)),
        threads.handle().spawn(move || f(3)),
    ];
    tasks.into_iter().for_each(|task| task.join().unwrap());
    reports.recv().expect("the plain thread panicked");
}

scenario! {
    fn a_token_goes_round_a_ring_of_rendezvous_channels() {
        let ring = leak([(); PLACES].map(|()| channel::bounded(0)));
        everywhere(move |place| {
            let (inbox, next) = (&ring[place].1, &ring[(place + 1) % PLACES].0);
            for lap in 0..50 {
                if place == 0 {
                    next.send(lap).unwrap();
                }
                let mut token = inbox.recv_case();
                select(&mut [&mut token], Deadline::NEVER).unwrap();
                assert_eq!(token.take(), Some(Ok(lap)));
                if place != 0 {
                    next.send(lap).unwrap();
                }
            }
        });
    }

    fn locks_and_barriers_work_from_every_place() {
        let (turn, turned) = leak((Mutex::new(0), Condvar::new()));
        let (total, slots) = leak((RwLock::new(0), Semaphore::new(2)));
        let (barrier, group) = leak((Barrier::new(PLACES), WaitGroup::new()));
        group.add(PLACES);
        everywhere(move |place| {
            for round in 1..=20 {
                *turned.wait_while(turn.lock().unwrap(), |n| *n % PLACES != place).unwrap() += 1;
                turned.notify_all();
                let slot = slots.acquire();
                *total.write().unwrap() += 1;
                drop(slot);
                barrier.wait();
                assert!(*total.read().unwrap() >= round * PLACES);
            }
            group.done();
            group.wait();
        });
        assert_eq!((*turn.lock().unwrap(), *total.read().unwrap()), (80, 80));
    }
}

//! A woken waiter that cannot run holds up none of those behind it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use sapwood::net::UdpSocket;
use sapwood::reactor::{Interest, wait_ready};
use sapwood::sync::{RawMutex, RwLock, Semaphore};
use sapwood::{Deadline, Runtime, thread};
use sapwood_tests::{each_config, leak, until, until_parked};

use crate::one_worker;

fn park_on(runtime: &Runtime, wait: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    let task = runtime.handle().spawn(wait);
    until_parked(task.thread());
    task
}

/// Runs `f` while a task keeps the only worker of `runtime`.
fn while_hogged(runtime: &Runtime, f: impl FnOnce()) {
    let hogging = leak(AtomicBool::new(false));
    let hog = runtime.handle().spawn(|| {
        hogging.store(true, SeqCst);
        while hogging.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    until(|| hogging.load(SeqCst));
    f();
    hogging.store(false, SeqCst);
    hog.join().unwrap();
}

each_config! {
    fn a_free_mutex_goes_to_a_waiter_that_can_run(config) {
        let (busy, free, lock) = (one_worker(), config.runtime(), leak(RawMutex::new()));
        let pass = || (lock.lock(), lock.unlock().unwrap()).1;
        lock.lock();
        let first: Vec<_> = (0..20).map(|_| park_on(&busy, pass)).collect();
        let last = park_on(&free, pass);
        while_hogged(&busy, || {
            lock.unlock().unwrap();
            last.join().unwrap();
        });
        first.into_iter().for_each(|task| task.join().unwrap());
    }

    fn a_mutex_kept_for_a_starving_waiter_goes_to_one_that_can_run(config) {
        let (busy, free, lock) = (one_worker(), config.runtime(), leak(RawMutex::new()));
        let pass = || (lock.lock(), lock.unlock().unwrap()).1;
        lock.lock();
        let starving = park_on(&busy, pass);
        while_hogged(&busy, || {
            // It is overtaken after more than a millisecond.
            thread::sleep(Duration::from_millis(2));
            lock.unlock().unwrap();
            lock.lock();
        });
        until_parked(starving.thread());
        while_hogged(&busy, || {
            lock.unlock().unwrap();
            free.run(pass);
        });
        starving.join().unwrap();
    }

    fn free_permits_go_to_a_waiter_that_can_run(config) {
        let (busy, free) = (one_worker(), config.runtime());
        let (rwlock, permits) = leak((RwLock::new(()), Semaphore::new(1)));
        let passes: [&(dyn Fn() + Sync); 2] = [leak(|| drop(rwlock.write())), leak(|| drop(permits.acquire()))];
        for pass in passes {
            let held = (rwlock.write(), permits.acquire());
            let first: Vec<_> = (0..5).map(|_| park_on(&busy, pass)).collect();
            let last = park_on(&free, pass);
            while_hogged(&busy, || {
                drop(held);
                last.join().unwrap();
                // A newcomer gets through too.
                free.run(pass);
            });
            first.into_iter().for_each(|task| task.join().unwrap());
        }
        assert!(rwlock.try_write().is_ok() && permits.available_permits() == 1);
    }

    fn a_datagram_goes_to_a_waiter_that_can_run(config) {
        let (busy, free) = (one_worker(), config.runtime());
        let socket = leak(UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.connect(socket.local_addr().unwrap()).unwrap();
        let receive = || assert_eq!(socket.recv(&mut [0]).unwrap(), 1);
        let watch = || wait_ready(socket, Interest::Read, Deadline::NEVER).unwrap();
        let first = [park_on(&busy, watch), park_on(&busy, receive)];
        let last = park_on(&free, receive);
        while_hogged(&busy, || {
            socket.send(b"x").unwrap();
            last.join().unwrap();
        });
        (0..2).for_each(|_| _ = socket.send(b"x").unwrap());
        first.into_iter().for_each(|task| task.join().unwrap());
    }
}

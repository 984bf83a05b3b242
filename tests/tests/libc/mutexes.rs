//! libc's locks that know their owner.

use crate::{SHORT, fork, in_tasks, own_scenario, wander};
use sapwood::sync::Barrier;
use sapwood::thread;
use sapwood_tests::{Config, scenario, until, watch};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

/// A mutex and a condition variable, in memory that forked children share. It is never freed.
#[derive(Clone, Copy)]
struct Lock(*mut (libc::pthread_mutex_t, libc::pthread_cond_t));

// SAFETY: both are made for use from any thread.
unsafe impl Send for Lock {}
// SAFETY: as above.
unsafe impl Sync for Lock {}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Kind {
    Recursive,
    Checked,
    Robust,
    Inheriting,
    RobustAndInheriting,
}

macro_rules! calls {
    ($($method:ident = $function:ident;)*) => {$(
        fn $method(self) -> i32 {
            // SAFETY: the mutex is initialised, and is of a kind that checks its use.
            unsafe { libc::$function(&raw mut (*self.0).0) }
        }
    )*};
}

impl Lock {
    fn new(kind: Kind) -> Lock {
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED | libc::MAP_ANON,
        );
        // SAFETY: the memory is new, and all zeroes is a valid condition variable.
        unsafe {
            let lock = Lock(libc::mmap(ptr::null_mut(), 4096, access, flags, -1, 0).cast());
            let mut attributes = mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_settype(
                &mut attributes,
                match kind {
                    Kind::Recursive => libc::PTHREAD_MUTEX_RECURSIVE,
                    _ => libc::PTHREAD_MUTEX_ERRORCHECK,
                },
            );
            if matches!(kind, Kind::Robust | Kind::RobustAndInheriting) {
                libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            }
            if matches!(kind, Kind::Inheriting | Kind::RobustAndInheriting) {
                libc::pthread_mutexattr_setprotocol(&mut attributes, libc::PTHREAD_PRIO_INHERIT);
            }
            assert_eq!(
                libc::pthread_mutex_init(&raw mut (*lock.0).0, &attributes),
                0
            );
            lock
        }
    }

    calls! {
        lock = pthread_mutex_lock;
        try_lock = pthread_mutex_trylock;
        unlock = pthread_mutex_unlock;
        make_consistent = pthread_mutex_consistent;
    }

    fn wait(self) -> i32 {
        // SAFETY: both are initialised.
        unsafe { libc::pthread_cond_wait(&raw mut (*self.0).1, &raw mut (*self.0).0) }
    }

    fn notify(self) {
        // SAFETY: it is initialised.
        unsafe { libc::pthread_cond_broadcast(&raw mut (*self.0).1) };
    }
}

const KNOWN_TO_KERNEL: [Kind; 3] = [Kind::Robust, Kind::Inheriting, Kind::RobustAndInheriting];

own_scenario! {
    fn a_lock_belongs_to_the_task_and_not_to_its_worker() {
        for (kind, again) in [(Kind::Recursive, 0), (Kind::Checked, libc::EDEADLK)] {
            let lock = Lock::new(kind);
            assert_eq!(lock.lock(), 0);
            let others = in_tasks(12, |_| (lock.try_lock(), wander(), lock.unlock()));
            assert_eq!(others, [(libc::EBUSY, (), libc::EPERM); 12]);
            assert_eq!((lock.lock(), wander(), lock.unlock()), (again, (), 0));
        }
    }

    fn a_read_write_lock_knows_its_writer() {
        struct Shared(std::cell::UnsafeCell<libc::pthread_rwlock_t>);
        // SAFETY: it is made for use from any thread.
        unsafe impl Sync for Shared {}
        let lock = &Shared(libc::PTHREAD_RWLOCK_INITIALIZER.into());
        // SAFETY: the lock is initialised, and is unlocked by its writer.
        unsafe {
            assert_eq!(libc::pthread_rwlock_wrlock(lock.0.get()), 0);
            let try_read = |_| libc::pthread_rwlock_tryrdlock({ lock }.0.get());
            assert_eq!(in_tasks(8, try_read), [libc::EBUSY; 8]);
            assert_eq!(libc::pthread_rwlock_rdlock(lock.0.get()), libc::EDEADLK);
            assert_eq!(libc::pthread_rwlock_unlock(lock.0.get()), 0);
            assert_eq!(libc::pthread_rwlock_trywrlock(lock.0.get()), 0);
        }
    }

    fn a_task_may_end_with_an_inheriting_mutex_that_is_gone() {
        let lock = Lock::new(Kind::Inheriting);
        // SAFETY: nobody uses the memory again.
        let task = thread::spawn(move || (lock.lock(), unsafe { libc::munmap({ lock }.0.cast(), 4096) }));
        assert_eq!(task.join().unwrap(), (0, 0));
    }

    fn a_robust_mutex_outlives_a_task_that_ends_with_it() {
        for kind in [Kind::Robust, Kind::RobustAndInheriting] {
            let locks = [(); 3].map(|()| Lock::new(kind));
            for _ in 0..3 {
                let take_all = move || assert_eq!((locks.map(Lock::lock), locks[1].unlock()), ([0; 3], 0));
                thread::spawn(take_all).join().unwrap();
                assert_eq!(locks.map(Lock::lock), [libc::EOWNERDEAD, 0, libc::EOWNERDEAD]);
                assert_eq!((locks[0].make_consistent(), locks[2].make_consistent()), (0, 0));
                assert_eq!(locks.map(Lock::unlock), [0; 3]);
            }
        }
    }
}

scenario! {
    fn a_task_may_wait_while_it_holds_a_mutex_that_the_kernel_knows(config) {
        let builder = thread::Builder::new();
        // A task that shares its thread-locals may hold no OS lock as it moves.
        let builder = if config == Config::Migrating { builder.pinned() } else { builder };
        let test = || {
            for lock in KNOWN_TO_KERNEL.map(Lock::new) {
                assert_eq!(lock.lock(), 0);
                in_tasks(8, |_| wander());
                assert_eq!((lock.lock(), lock.unlock(), lock.unlock()), (libc::EDEADLK, 0, libc::EPERM));
            }
        };
        builder.spawn(test).unwrap().join().unwrap();
    }

    fn the_kernel_frees_the_robust_mutex_of_a_process_that_is_killed(config) {
        let lock = Lock::new(Kind::Robust);
        let test = move || {
            let (child, wait) = fork(|| {
                config.run(move || {
                    assert_eq!(lock.lock(), 0);
                    // SAFETY: it has no preconditions.
                    unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
                });
            });
            assert!(child > 0 && libc::WTERMSIG(wait()) == libc::SIGKILL);
        };
        sapwood::blocking(test);
        assert_eq!((lock.lock(), lock.make_consistent(), lock.unlock()), (libc::EOWNERDEAD, 0, 0));
    }
}

#[test]
fn tasks_exclude_each_other_with_such_a_mutex_across_their_waits() {
    watch(|| {
        Config::SeveralWorkers.run(|| {
            for kind in KNOWN_TO_KERNEL {
                let (lock, inside) = (Lock::new(kind), AtomicUsize::new(0));
                in_tasks(12, |_| {
                    assert_eq!(
                        (lock.lock(), inside.fetch_add(1, SeqCst)),
                        (0, 0),
                        "{kind:?}"
                    );
                    wander();
                    assert_eq!(
                        (inside.fetch_sub(1, SeqCst), lock.unlock()),
                        (1, 0),
                        "{kind:?}"
                    );
                });
            }
        });
    });
}

#[test]
fn condition_variables_work_with_every_kind_of_mutex() {
    watch(|| {
        Config::SeveralWorkers.run(|| {
            for lock in [Kind::Checked, Kind::Robust, Kind::Inheriting].map(Lock::new) {
                let (turn, all_started) = (AtomicUsize::new(0), Barrier::new(6));
                in_tasks(6, |index| {
                    all_started.wait();
                    assert_eq!(lock.lock(), 0);
                    while turn.load(SeqCst) != index {
                        assert_eq!(lock.wait(), 0);
                    }
                    turn.fetch_add(1, SeqCst);
                    lock.notify();
                    assert_eq!(lock.unlock(), 0);
                });
            }
        });
    });
}

#[test]
fn a_thread_that_waits_for_a_robust_mutex_hears_of_its_tasks_end() {
    watch(|| {
        let (runtime, lock) = (Config::SeveralWorkers.runtime(), Lock::new(Kind::Robust));
        let owner = runtime
            .handle()
            .spawn(move || (lock.lock(), thread::park()));
        until(|| owner.thread().is_parked());
        let waiter = std::thread::spawn(move || lock.lock());
        // It passes either way, but this lets the thread be asleep in the kernel first.
        thread::sleep(SHORT);
        owner.thread().unpark();
        assert_eq!(waiter.join().unwrap(), libc::EOWNERDEAD);
    });
}

use std::cell::Cell;
use std::fmt::{Debug, Display};
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;

use super::lib::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use super::lib::sync::{
    Arc, Barrier, BarrierWaitResult, Condvar, LockResult, Mutex, MutexGuard, PoisonError, RwLock,
    RwLockReadGuard, RwLockWriteGuard, TryLockError, TryLockResult, WaitTimeoutResult, Weak,
};
use super::lib::thread;
use super::lib::time::Duration;
use super::{Handle, LONG, SHORT, fail, lasts};

/// Panics on another thread while holding what `acquire` returns.
fn panic_holding<G>(acquire: impl FnOnce() -> G + Send) {
    thread::scope(|scope| {
        let child = scope.spawn(|| {
            let _guard = acquire();
            fail()
        });
        assert!(child.join().is_err());
    });
}

cases! {
    fn types_have_their_traits() {
        implements!(Mutex<Cell<u8>>, RwLock<u8>, Condvar => Handle + Default);
        implements!(Mutex<u8>, RwLock<u8> => From<u8>);
        implements!(Mutex<&mut u8>, RwLock<&mut u8> => UnwindSafe + RefUnwindSafe);
        // std's `Barrier` is not `UnwindSafe` on macOS.
        implements!(Barrier => Debug + Send + Sync + Unpin);
        implements!(BarrierWaitResult, Weak<u8> => Handle);
        implements!(WaitTimeoutResult => Handle + Copy + Eq);
        implements!(MutexGuard<u8>, RwLockWriteGuard<u8> => DerefMut<Target = u8> + Debug + Display + Sync);
        implements!(RwLockReadGuard<u8> => Deref<Target = u8> + Debug + Display + Sync);
        implements!(PoisonError<MutexGuard<u8>>, TryLockError<MutexGuard<u8>> => std::error::Error);
        lacks!(Mutex<Rc<u8>>, RwLock<Rc<u8>> => Send);
        lacks!(Mutex<Rc<u8>>, RwLock<Cell<u8>>, MutexGuard<Cell<u8>> => Sync);
        lacks!(RwLockReadGuard<Cell<u8>>, RwLockWriteGuard<Cell<u8>> => Sync);
    }

    fn constructors_are_const() {
        let (mutex, lock, condvar, barrier) = const { (Mutex::new(1), RwLock::new(2), Condvar::new(), Barrier::new(1)) };
        condvar.notify_all();
        assert!(barrier.wait().is_leader());
        assert_eq!((mutex.into_inner().unwrap(), lock.into_inner().unwrap()), (1, 2));
    }

    fn locks_hold_unsized_values() {
        let mutex: Arc<Mutex<[u8]>> = Arc::new(Mutex::new([1, 2]));
        let mut lock: Box<RwLock<dyn Display>> = Box::new(RwLock::new(3));
        let guard: LockResult<MutexGuard<'_, [u8]>> = mutex.lock();
        assert_eq!(*guard.unwrap(), [1, 2]);
        assert_eq!(lock.get_mut().unwrap().to_string(), "3");
    }

    fn debug_shows_the_value_and_never_waits() {
        let (mutex, lock) = (Mutex::new(41), RwLock::new(42));
        let shown = format!("{mutex:?} {lock:?}");
        assert!(shown.contains("41") && shown.contains("42"), "{shown}");
        let guards = (mutex.lock().unwrap(), lock.write().unwrap());
        assert_eq!(format!("{mutex:?} {lock:?}").matches("<locked>").count(), 2);
        assert_eq!(format!("{guards:?}"), "(41, 42)");
    }

    fn locks_exclude_across_a_yield() {
        let (mutex, lock) = (Mutex::new(0), RwLock::new(0));
        let bump = |count: &mut u32| {
            let seen = *count;
            thread::yield_now();
            *count = seen + 1;
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10 {
                        bump(&mut mutex.lock().unwrap());
                        bump(&mut lock.write().unwrap());
                    }
                });
            }
        });
        assert_eq!((*mutex.lock().unwrap(), *lock.read().unwrap()), (40, 40));
    }

    fn try_lock_reports_would_block() {
        let (mutex, lock) = (Mutex::new(()), RwLock::new(()));
        let first: TryLockResult<_> = mutex.try_lock();
        assert!(first.is_ok() && matches!(mutex.try_lock(), Err(TryLockError::WouldBlock)));
        let readers = (lock.read().unwrap(), lock.try_read().unwrap());
        assert!(matches!(lock.try_write(), Err(TryLockError::WouldBlock)));
        drop(readers);
        let _writer = lock.try_write().unwrap();
        assert!(matches!(lock.try_read(), Err(TryLockError::WouldBlock)));
    }

    fn a_panic_poisons_a_mutex() {
        let mut mutex = Mutex::new(1);
        panic_holding(|| mutex.lock());
        assert!(mutex.is_poisoned());
        assert_eq!(*mutex.lock().unwrap_err().into_inner(), 1);
        assert!(matches!(mutex.try_lock(), Err(TryLockError::Poisoned(_))));
        assert!(mutex.get_mut().is_err());
        mutex.clear_poison();
        assert!(mutex.lock().is_ok());
        panic_holding(|| mutex.lock());
        assert_eq!(mutex.into_inner().unwrap_or_else(|poison| poison.into_inner() + 1), 2);
    }

    fn a_lock_taken_while_unwinding_is_not_poisoned() {
        struct Cleanup<'a>(&'a Mutex<u8>);
        impl Drop for Cleanup<'_> {
            fn drop(&mut self) {
                *self.0.lock().unwrap() += 1;
            }
        }
        let mutex = Mutex::new(0);
        panic_holding(|| Cleanup(&mutex));
        assert_eq!(*mutex.lock().unwrap(), 1);
    }

    fn only_a_writer_poisons_a_rwlock() {
        let lock = RwLock::new(1);
        panic_holding(|| lock.read());
        assert!(!lock.is_poisoned());
        panic_holding(|| lock.write());
        assert!(lock.read().is_err() && lock.is_poisoned());
        assert!(matches!(lock.try_write(), Err(TryLockError::Poisoned(_))));
        lock.clear_poison();
        assert!(lock.write().is_ok());
    }

    fn readers_share_also_with_a_downgraded_writer() {
        let (lock, barrier) = (RwLock::new(0), Barrier::new(4));
        let mut writer = lock.write().unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let reader = lock.read().unwrap();
                    barrier.wait();
                    assert_eq!(*reader, 1);
                });
            }
            *writer = 1;
            let _reader = RwLockWriteGuard::downgrade(writer);
            barrier.wait();
        });
    }

    fn a_condvar_wakes_one_or_all() {
        let (state, arrived, opened) = (Mutex::new((0, false)), Condvar::new(), Condvar::new());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let mut state = state.lock().unwrap();
                    state.0 += 1;
                    arrived.notify_one();
                    while !state.1 {
                        state = opened.wait(state).unwrap();
                    }
                });
            }
            arrived.wait_while(state.lock().unwrap(), |state| state.0 < 4).unwrap().1 = true;
            opened.notify_all();
        });
    }

    fn a_condvar_times_out_holding_the_lock() {
        let (mutex, condvar) = (Mutex::new(false), Condvar::new());
        let (guard, result) = lasts(|| condvar.wait_timeout_while(mutex.lock().unwrap(), SHORT, |_| true)).unwrap();
        assert!(result.timed_out() && mutex.try_lock().is_err());
        let (guard, result) = condvar.wait_timeout(guard, Duration::ZERO).unwrap();
        assert!(result.timed_out());
        thread::scope(|scope| {
            scope.spawn(|| {
                *mutex.lock().unwrap() = true;
                condvar.notify_one();
            });
            let (guard, result) = condvar.wait_timeout_while(guard, Duration::MAX, |set| !*set).unwrap();
            assert!(*guard && !result.timed_out());
        });
    }

    fn a_condvar_reports_poison() {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        let guard = mutex.lock().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| panic_holding(|| (mutex.lock(), condvar.notify_one())));
            assert!(condvar.wait_timeout_while(guard, LONG, |()| true).is_err());
        });
    }

    fn a_barrier_has_one_leader_a_round() {
        let (barrier, leaders, arrivals) = (Barrier::new(4), AtomicUsize::new(0), AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for round in 1..=10 {
                        arrivals.fetch_add(1, SeqCst);
                        leaders.fetch_add(barrier.wait().is_leader().into(), SeqCst);
                        assert!(arrivals.load(SeqCst) >= round * 4);
                    }
                });
            }
        });
        assert_eq!(leaders.into_inner(), 10);
        assert!(Barrier::new(0).wait().is_leader());
    }
}

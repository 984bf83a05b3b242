use std::cell::Cell;
use std::fmt::Debug;
use std::ops::DerefMut;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use super::lib::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use super::lib::sync::{LazyLock, Once, OnceLock, OnceState};
use super::lib::thread;
use super::{Handle, SHORT, fail};

fn panics<T>(call: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}

cases! {
    fn types_have_their_traits() {
        implements!(Once => Handle);
        implements!(OnceState => Debug);
        implements!(OnceLock<u8> => Handle + Default + Clone + Eq + From<u8>);
        implements!(LazyLock<u8> => Handle + Default + DerefMut<Target = u8>);
        lacks!(OnceLock<Cell<u8>>, LazyLock<Cell<u8>> => Sync);
        lacks!(OnceLock<Rc<u8>>, LazyLock<Rc<u8>> => Send);
    }

    fn racing_callers_wait_for_one_initialiser_that_sleeps() {
        let runs = AtomicUsize::new(0);
        let slow = || {
            thread::sleep(SHORT);
            runs.fetch_add(1, SeqCst)
        };
        let (once, cell) = const { (Once::new(), OnceLock::new()) };
        let lazy = LazyLock::new(slow);
        thread::scope(|scope| {
            scope.spawn(|| {
                once.wait();
                assert_eq!(*cell.wait(), 1);
            });
            for _ in 0..4 {
                scope.spawn(|| {
                    once.call_once(|| assert_eq!(slow(), 0));
                    assert!(once.is_completed());
                    assert_eq!((*cell.get_or_init(slow), *lazy), (1, 2));
                });
            }
        });
        assert_eq!(runs.load(SeqCst), 3);
    }

    fn a_panic_poisons_a_once_until_it_is_forced() {
        let once = Once::new();
        assert!(panics(|| once.call_once(|| fail())));
        assert!(panics(|| once.call_once(|| ())) && panics(|| once.wait()) && !once.is_completed());
        thread::scope(|scope| {
            scope.spawn(|| once.wait_force());
            once.call_once_force(|state| assert!(state.is_poisoned()));
        });
        once.call_once(|| unreachable!());
    }

    fn a_once_lock_is_set_once_and_survives_a_panic() {
        let mut cell = OnceLock::new();
        assert!(panics(|| cell.get_or_init(|| fail())));
        assert_eq!((cell.get(), cell.set(1), cell.set(2)), (None, Ok(()), Err(2)));
        *cell.get_mut().unwrap() += 2;
        assert_eq!(format!("{cell:?}"), "OnceLock(3)");
        assert_eq!(cell.clone().into_inner(), Some(3));
        assert_eq!((cell.take(), cell.take(), cell.set(4)), (Some(3), None, Ok(())));
    }

    fn a_lazy_lock_runs_at_first_use_and_stays_poisoned() {
        static NUMBER: LazyLock<u8> = LazyLock::new(|| 4);
        assert_eq!(*LazyLock::force(&NUMBER), 4);
        let mut lazy = LazyLock::new(|| 1);
        assert_eq!(LazyLock::get(&lazy), None);
        assert_eq!(LazyLock::get_mut(&mut lazy), None);
        *LazyLock::force_mut(&mut lazy) += 1;
        assert_eq!(LazyLock::get(&lazy), Some(&2));
        let broken: LazyLock<u8> = LazyLock::new(|| fail());
        assert!(panics(|| *broken) && panics(|| *broken));
    }
}

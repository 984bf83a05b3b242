use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use super::lib::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use super::lib::sync::{Arc, Barrier, mpsc};
use super::lib::thread::{
    self, AccessError, Builder, JoinHandle, LocalKey, Scope, ScopedJoinHandle, Thread, ThreadId,
};
use super::lib::thread_local;
use super::lib::time::Duration;
use super::{Handle, LONG, SHORT, fail, lasts, until};

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

cases! {
    fn types_have_their_traits() {
        implements!(Thread => Handle + Clone);
        implements!(ThreadId => Handle + Copy + Eq + Hash);
        implements!(Builder, JoinHandle<Rc<u8>>, ScopedJoinHandle<'static, u8> => Debug + Send + Unpin);
        implements!(JoinHandle<Rc<u8>>, Scope<'static, 'static>, LocalKey<Rc<u8>> => Debug + Sync);
        implements!(AccessError => std::error::Error + Copy + Eq + Send + Sync);
        lacks!(JoinHandle<u8> => Clone);
        assert!(thread::available_parallelism().unwrap().get() >= 1);
    }

    fn join_returns_the_value_or_the_panic() {
        let value: thread::Result<u8> = thread::spawn(|| 7).join();
        assert_eq!(value.unwrap(), 7);
        let panic = thread::spawn(|| fail()).join().unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"expected"));
    }

    fn a_dropped_handle_detaches() {
        let (go, gate) = mpsc::channel();
        let (done, result) = mpsc::channel();
        drop(thread::spawn(move || done.send(gate.recv())));
        go.send(3).unwrap();
        assert_eq!(result.recv(), Ok(Ok(3)));
    }

    fn is_finished_does_not_wait() {
        let (go, gate) = mpsc::channel::<()>();
        let child = thread::spawn(move || gate.recv());
        assert!(!child.is_finished());
        drop(go);
        until(|| child.is_finished());
        assert!(child.join().unwrap().is_err());
    }

    fn a_builder_names_the_thread() {
        let child = Builder::new().name("größe 1".into()).spawn(thread::current).unwrap();
        let outside = child.thread().clone();
        let inside = child.join().unwrap();
        assert_eq!((inside.name(), inside.id()), (Some("größe 1"), outside.id()));
        assert_eq!(outside.name(), inside.name());
        assert_eq!(thread::spawn(thread::current).join().unwrap().name(), None);
    }

    fn a_builder_sets_the_stack_size() {
        let big = Builder::new().stack_size(16 << 20).spawn(|| {
            let frame = [1_u8; 3 << 20];
            std::hint::black_box(&frame)[12_345]
        });
        assert_eq!(big.unwrap().join().unwrap(), 1);
        assert_eq!(Builder::new().stack_size(1).spawn(|| 2).unwrap().join().unwrap(), 2);
    }

    fn ids_are_never_reused() {
        let id = || thread::current().id();
        let mut ids: HashSet<_> = (0..50).map(|_| thread::spawn(id).join().unwrap()).collect();
        ids.insert(id());
        assert_eq!(ids.len(), 51);
    }

    fn sleep_and_park_timeout_last() {
        lasts(|| thread::sleep(SHORT));
        thread::sleep(Duration::ZERO);
        thread::park_timeout(Duration::ZERO);
        thread::park_timeout(SHORT);
        thread::yield_now();
    }

    fn an_unpark_is_kept_for_the_next_park() {
        thread::current().unpark();
        thread::sleep(Duration::from_millis(1));
        thread::park();
        thread::current().unpark();
        thread::park_timeout(Duration::MAX);
    }

    fn unpark_ends_a_park_but_not_a_sleep() {
        let flag = AtomicBool::new(false);
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| lasts(|| thread::sleep(SHORT)));
            let parker = scope.spawn(|| {
                while !flag.load(SeqCst) {
                    thread::park_timeout(LONG);
                }
            });
            until(|| {
                sleeper.thread().unpark();
                sleeper.is_finished()
            });
            flag.store(true, SeqCst);
            parker.thread().unpark();
        });
    }

    fn a_scope_lends_and_outwaits() {
        let mut slots = [0; 8];
        let nested = AtomicUsize::new(0);
        let value = thread::scope(|scope| {
            for (index, slot) in slots.iter_mut().enumerate() {
                let nested = &nested;
                scope.spawn(move || {
                    thread::yield_now();
                    *slot = index;
                    scope.spawn(|| nested.fetch_add(1, SeqCst));
                });
            }
            let named = Builder::new().name("scoped".into()).spawn_scoped(scope, || 5).unwrap();
            assert_eq!(named.thread().name(), Some("scoped"));
            named.join().unwrap()
        });
        assert_eq!((value, slots, nested.into_inner()), (5, [0, 1, 2, 3, 4, 5, 6, 7], 8));
    }

    fn a_scope_panics_only_for_a_child_that_nobody_joined() {
        thread::scope(|scope| assert!(scope.spawn(|| fail()).join().is_err()));
        assert!(catch_unwind(|| thread::scope(|scope| drop(scope.spawn(|| fail())))).is_err());
    }

    fn a_panicking_scope_outwaits_its_children() {
        let done = AtomicBool::new(false);
        let panic = catch_unwind(AssertUnwindSafe(|| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(SHORT);
                    done.store(true, SeqCst);
                });
                fail()
            })
        }));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"expected"));
        assert!(done.into_inner());
    }

    fn a_scope_drops_unjoined_results_before_it_ends() {
        let dropped = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| OnDrop(|| {
                thread::sleep(SHORT);
                dropped.store(true, SeqCst);
            }));
        });
        assert!(dropped.into_inner());
    }

    fn panicking_is_true_while_unwinding() {
        let (seen, result) = mpsc::channel();
        let child = thread::spawn(move || {
            let _guard = OnDrop(|| seen.send(thread::panicking()).unwrap());
            seen.send(thread::panicking()).unwrap();
            fail()
        });
        assert!(child.join().is_err());
        assert_eq!(result.iter().collect::<Vec<_>>(), [false, true]);
    }

    fn each_thread_has_its_own_locals() {
        thread_local! {
            /// Attributes, visibility and both kinds of initialiser are accepted.
            pub(crate) static NUMBER: Cell<usize> = const { Cell::new(100) };
            static LIST: RefCell<Vec<usize>> = RefCell::new(vec![0]);
        }
        let barrier = &Barrier::new(8);
        thread::scope(|scope| {
            for index in 0..8 {
                scope.spawn(move || {
                    assert_eq!(NUMBER.replace(index), 100);
                    LIST.with_borrow_mut(|list| list.push(index));
                    barrier.wait();
                    assert_eq!(NUMBER.get(), index);
                    LIST.with_borrow(|list| assert_eq!(list, &[0, index]));
                });
            }
        });
        assert_eq!((NUMBER.take(), NUMBER.try_with(Cell::get)), (100, Ok(0)));
        assert_eq!((LIST.replace(vec![1]), LIST.take()), (vec![0], vec![1]));
    }

    fn setting_a_local_skips_its_initialiser() {
        thread_local!(static NUMBER: Cell<u8> = panic!("initialised"));
        thread_local!(static TEXT: RefCell<String> = panic!("initialised"));
        NUMBER.set(1);
        TEXT.set("set".into());
        assert_eq!((NUMBER.get(), TEXT.take()), (1, "set".into()));
    }

    fn a_local_may_wait_in_its_initialiser_and_is_dropped_before_the_join() {
        struct Noisy(Cell<Option<Arc<AtomicBool>>>);
        impl Drop for Noisy {
            fn drop(&mut self) {
                thread::sleep(SHORT);
                let gone = NOISY.try_with(|_| ()).is_err();
                self.0.take().unwrap().store(gone, SeqCst);
            }
        }
        thread_local!(static NOISY: Noisy = {
            thread::sleep(Duration::from_millis(1));
            Noisy(Cell::new(None))
        });
        let dropped = Arc::new(AtomicBool::new(false));
        let flag = dropped.clone();
        thread::spawn(|| NOISY.with(|noisy| noisy.0.set(Some(flag)))).join().unwrap();
        assert!(dropped.load(SeqCst));
    }
}

//! What a task keeps in thread-locals stays its own, wherever it runs.

use crate::{in_tasks, own_scenario, wander};
use sapwood::sync::Barrier;
use sapwood::{Backend, Handle, thread};
use sapwood_tests::{Config, watch};
use std::cell::Cell;
use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake};
use std::{io, ptr};

own_scenario! {
    fn thread_locals_errno_and_keys_outlast_waits() {
        thread_local!(static OWN: Cell<usize> = const { Cell::new(0) });
        let mut key = 0;
        // SAFETY: it writes one key, which has no destructor.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, None) }, 0);
        in_tasks(40, |index| {
            OWN.set(index);
            // SAFETY: the key exists, and its value is never followed.
            unsafe { libc::pthread_setspecific(key, ptr::without_provenance(index)) };
            for _ in 0..10 {
                wander();
                // SAFETY: as above, and `errno` is the caller's.
                unsafe {
                    assert_eq!((OWN.get(), libc::pthread_getspecific(key).addr()), (index, index));
                    *libc::__errno_location() = index as i32;
                }
                // A yield makes no system call for the task that could fail.
                thread::yield_now();
                assert_eq!(io::Error::last_os_error().raw_os_error(), Some(index as i32));
            }
        });
    }

    fn tasks_that_live_together_have_distinct_and_lasting_identities() {
        // SAFETY: it has no preconditions.
        let identity = || (std::thread::current().id(), unsafe { libc::pthread_self() });
        let all_started = Barrier::new(30);
        let (in_std, in_libc): (HashSet<_>, HashSet<_>) = in_tasks(30, |_| {
            let own = identity();
            all_started.wait();
            wander();
            assert_eq!(identity(), own);
            own
        })
        .into_iter()
        .unzip();
        assert_eq!((in_std.len(), in_libc.len()), (30, 30));
    }

    fn a_thread_local_can_be_lent_to_children_while_its_owner_moves() {
        thread_local!(static COUNT: AtomicUsize = const { AtomicUsize::new(0) });
        in_tasks(8, |_| {
            COUNT.with(|count| {
                count.store(0, SeqCst);
                in_tasks(5, |_| (wander(), count.fetch_add(1, SeqCst)));
            });
            assert_eq!(COUNT.with(|count| count.load(SeqCst)), 5);
        });
    }

    fn a_library_that_is_loaded_later_has_its_values_in_old_and_new_tasks() {
        let loaded = Barrier::new(9);
        let exchange = std::sync::OnceLock::<extern "C" fn(i32) -> i32>::new();
        let try_out = |index: usize| {
            let exchange = exchange.get().unwrap();
            let first = exchange(index as i32 + 100);
            wander();
            assert_eq!(exchange(7), index as i32 + 100);
            first
        };
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(in_tasks(8, |index| (loaded.wait(), try_out(index)).1), [7; 8]));
            let library = crate::load_library(LIBRARY);
            // SAFETY: this is the function's type in the source.
            exchange.get_or_init(|| unsafe { std::mem::transmute(libc::dlsym(library, c"exchange".as_ptr())) });
            loaded.wait();
        });
        assert_eq!(in_tasks(40, try_out), [7; 40]);
    }

    fn ctype_tables_and_locales_work() {
        in_tasks(8, |_| {
            wander();
            // SAFETY: each takes any character.
            unsafe {
                assert!(libc::isalpha(b'a'.into()) != 0 && libc::isalpha(b'1'.into()) == 0);
                assert_eq!(libc::toupper(b'a'.into()), b'A'.into());
            }
        });
    }
}

/// It has a thread-local of each of the two models.
const LIBRARY: &str = "
    static __thread int dynamic = 3;
    static __thread int fixed __attribute__((tls_model(\"initial-exec\"))) = 4;
    int exchange(int value) {
        int before = dynamic + fixed;
        dynamic = value - 4;
        fixed = 4;
        return before;
    }";

#[test]
fn by_default_tasks_are_green_have_their_own_and_move() {
    sapwood_tests::watch(|| {
        let runtime = Config::SeveralWorkers
            .builder()
            .backend(Backend::Green)
            .build()
            .unwrap();
        assert_eq!(runtime.handle().fallback_reason(), None);
        assert!(runtime.handle().has_own_thread_locals());
        runtime.run(|| {
            while Handle::current().stats().migrations == 0 {
                in_tasks(16, |_| wander());
            }
        });
        assert!(Handle::current().has_own_thread_locals());
    });
}

#[test]
fn the_waker_of_a_join_runs_under_the_thread_locals_of_the_worker_whose_stack_it_is_on() {
    thread_local!(static IS_TASK: Cell<bool> = const { Cell::new(false) });
    /// Counts its wakes on a worker.
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add((!IS_TASK.get()).into(), SeqCst);
        }
    }
    watch(|| {
        let builder = Config::OneWorker.builder().backend(Backend::Green);
        builder.build().unwrap().run(|| {
            let count = Arc::new(Count(AtomicUsize::new(0)));
            for _ in 0..100 {
                let mut end = pin!(thread::spawn(|| IS_TASK.set(true)).into_future());
                let waker = count.clone().into();
                while end
                    .as_mut()
                    .poll(&mut Context::from_waker(&waker))
                    .is_pending()
                {
                    thread::yield_now();
                }
            }
            assert_eq!(count.0.load(SeqCst), 100);
        })
    });
}

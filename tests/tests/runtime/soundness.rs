//! Hostile but safe code: destructors that panic or re-enter, a broken standard error, bad input.

#![allow(unsafe_code)]

use crate::fork::in_a_fork;
use crate::{Flag, LONG, SHORT};
use sapwood::reactor::{Interest, ready, wait_ready};
use sapwood::{BlockingPool, Deadline, thread, vm};
use sapwood_runtime::internal::ProcessLocal;
use sapwood_runtime::reactor::Source;
use sapwood_tests::{assert_passed, each_config, isolated, scenario, tcp_pair};
use sapwood_tests::{until, until_parked, watch};
use std::io::{ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

/// Runs its closure when dropped.
struct Fuse<F: Fn()>(F);

impl<F: Fn()> Drop for Fuse<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<F: Fn() + Send + Sync + 'static> vm::Hooks for Fuse<F> {}

each_config! {
    fn coroutines_that_mix_up_their_stacks_end_the_process_with_a_message(config) {
        use corosensei::Coroutine;
        let child = isolated(|| {
            crate::overflow::forbid_core_dumps();
            config.run(|| {
                let user = || Coroutine::<(), (), _>::new(|yielder, ()| vm::with_stack(1 << 20, || yielder.suspend(())));
                let (mut first, mut second) = (user(), user());
                first.resume(());
                second.resume(());
                first.resume(());
            });
        });
        if let Some(child) = child {
            assert_eq!(child.status.signal(), Some(libc::SIGABRT), "{child:?}");
            crate::assert_mentions(&crate::stderr(&child), &["with_stack", "order"]);
        }
    }

    fn a_scope_outwaits_its_children_when_it_drops_hooks_that_panic(config) {
        let (dropped, finished) = (Flag::default(), Flag::default());
        let _ = catch_unwind(AssertUnwindSafe(|| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    until(|| dropped.is_raised());
                    thread::sleep(SHORT);
                    finished.raise();
                });
                let dropped = dropped.clone();
                let hooks = Fuse(move || {
                    dropped.raise();
                    resume_unwind(Box::new("in the hooks' destructor"));
                });
                // The scope's list of children comes to hold the last reference to this runtime.
                let other = config.builder().hooks(hooks).build().unwrap();
                other.run(|| scope.spawn(|| ()).join().unwrap());
                assert!(other.shutdown(LONG).is_clean());
                thread::sleep(SHORT);
            });
        }));
        assert!(finished.is_raised(), "the scope ended before its child");
    }

    fn a_hook_that_panics_aborts_even_if_that_cannot_be_reported(config) {
        struct Panics;
        impl vm::Hooks for Panics {
            fn suspend(&self, _: *mut ()) {
                panic!("in a hook");
            }
        }
        let child = isolated(|| {
            let (_, unread) = std::io::pipe().unwrap();
            rustix::stdio::dup2_stderr(unread).unwrap();
            let runtime = config.builder().hooks(Panics).build().unwrap();
            let _ = runtime.handle().spawn(thread::yield_now).join();
        });
        if let Some(child) = child {
            assert_eq!(child.status.signal(), Some(libc::SIGABRT), "{child:?}");
        }
    }
}

scenario! {
    fn task_locals_outlive_coroutines_that_use_them_out_of_order() {
        use corosensei::Coroutine;
        sapwood::task_local!(static VALUE: Flag = Flag::default());
        let user = || Coroutine::<(), (), ()>::new(|yielder, ()| VALUE.with(|_| yielder.suspend(())));
        let task = thread::spawn(move || {
            let value = VALUE.with(Flag::clone);
            let (mut first, mut second) = (user(), user());
            // The first begins before the second does, and ends before it too.
            for _ in 0..2 {
                first.resume(());
                second.resume(());
            }
            value
        });
        // A flag that had been left raised would have kept the value from being dropped.
        assert_eq!(Arc::strong_count(&task.join().unwrap().0), 1);
    }

    fn a_waker_may_own_what_it_waits_for() {
        struct Owner<T>(T);
        impl<T> Wake for Owner<T> {
            fn wake(self: Arc<Self>) {}
        }
        let (near, _far) = tcp_pair();
        let clone = near.try_clone().unwrap();
        let waker = Waker::from(Arc::new(Owner(Fuse(move || clone.close().unwrap()))));
        let mut readable = ready(&near, Interest::Read);
        assert!(Pin::new(&mut readable).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(waker);
        drop(readable);
        assert_eq!((&near).read(&mut [0]).unwrap_err().kind(), ErrorKind::NotConnected);
    }

    fn a_second_source_on_a_descriptor_fails_the_waits_of_the_first() {
        let (near, _far) = tcp_pair();
        thread::scope(|scope| {
            let reader = scope.spawn(|| (&near).read(&mut [0]));
            until_parked(reader.thread());
            let _second = Source::new(&near);
            assert_eq!(reader.join().unwrap().unwrap_err().kind(), ErrorKind::NotConnected);
        });
    }
}

#[test]
fn waiting_on_a_huge_descriptor_number_is_an_error_and_costs_no_memory() {
    assert_passed(isolated(|| {
        use rustix::process::{Resource, getrlimit, setrlimit};
        let mut limit = getrlimit(Resource::As);
        limit.current = Some((sapwood_tests::address_space_kib() as u64 + (4 << 20)) << 10);
        setrlimit(Resource::As, limit).unwrap();
        // SAFETY: no descriptor can have this number, so none is misused.
        let bogus = unsafe { BorrowedFd::borrow_raw(i32::MAX) };
        let error = wait_ready(&bogus, Interest::Read, Deadline::NEVER).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EBADF));
    }));
}

#[test]
fn a_pool_survives_an_unclaimed_result_whose_panic_panics_again() {
    static POOL: BlockingPool = BlockingPool::new("one", 1);
    watch(|| {
        let detached = Flag::default();
        let go = detached.clone();
        let job = POOL.submit(move || {
            go.spin();
            Fuse(|| panic_any(Fuse(|| panic!("in a payload's destructor"))))
        });
        job.unwrap().detach();
        detached.raise();
        assert_eq!(POOL.run_within(LONG, || 7).unwrap(), 7);
    });
}

#[test]
fn a_child_forked_while_a_static_is_being_made_makes_its_own() {
    static CELL: ProcessLocal<u8> = ProcessLocal::new();
    assert_passed(isolated(|| {
        let (making, forked) = (Flag::default(), Flag::default());
        std::thread::scope(|scope| {
            let slow = || {
                making.raise();
                forked.spin();
                Ok::<_, ()>(1)
            };
            scope.spawn(move || assert_eq!(CELL.get_or_try_init(slow), Ok(&1)));
            let _release = Fuse(|| forked.raise());
            making.spin();
            in_a_fork(|| assert_eq!(CELL.get_or_try_init(|| Ok::<_, ()>(2)), Ok(&2)));
        });
    }));
}

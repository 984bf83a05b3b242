//! Work that leaves the worker: a call that borrows, and the closure of a task that cannot start.

use crate::{Flag, SHORT, is_green};
use sapwood::{blocking_scoped, channel, deadline, thread};
use sapwood_runtime::internal::fault::{Site, arm};
use sapwood_tests::{assert_passed, each_config, isolated, scenario, until_parked};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

scenario! {
    fn a_scoped_call_borrows_and_leaves_its_worker_free() {
        let (mut words, flag) = (vec!["b", "a"], Flag::default());
        let theirs = flag.clone();
        thread::Builder::new().beside(&thread::current()).spawn(move || theirs.raise()).unwrap();
        let first = blocking_scoped(|| {
            flag.spin();
            words.sort_unstable();
            &words[0]
        });
        assert_eq!(*first, "a");
    }

    fn a_scoped_call_is_outwaited_despite_a_deadline_cancellation_and_a_panic() {
        let (me, mut ended) = (thread::current(), false);
        let work = || {
            until_parked(&me);
            me.cancel();
            std::thread::sleep(SHORT);
            ended = true;
            resume_unwind(Box::new(7_u8))
        };
        let call = AssertUnwindSafe(|| deadline::within(Duration::ZERO, || blocking_scoped::<()>(work)));
        assert_eq!(catch_unwind(call).unwrap_err().downcast_ref(), Some(&7_u8));
        assert!(ended);
    }
}

each_config! {
    fn a_closure_that_got_no_stack_may_wait_as_it_is_dropped(config) {
        struct Waits(channel::Sender<Option<usize>>);
        impl Drop for Waits {
            fn drop(&mut self) {
                self.0.send(thread::worker_index()).unwrap();
            }
        }
        assert_passed(isolated(|| {
            config.run(|| {
                if !is_green() {
                    // A thread's spawn fails at once, and the spawner drops the closure.
                    return;
                }
                // Once a larger stack has been had, the spawn does not check.
                thread::Builder::new().stack_size(4 << 20).spawn(|| ()).unwrap().join().unwrap();
                let (sender, receiver) = channel::bounded(0);
                let (waits, _fault) = (Waits(sender), arm(Site::MapStack, libc::ENOMEM, 1, 0));
                let task = thread::Builder::new().stack_size(3 << 20).spawn(|| drop(waits)).unwrap();
                thread::yield_now();
                assert_eq!(receiver.recv(), Ok(None));
                assert!(task.join().is_err());
            });
        }));
    }
}

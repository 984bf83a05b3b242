//! The token of `park`, and parking in the middle of a panic.

use crate::{LONG, OnDrop, SHORT};
use sapwood::sync::mpsc::channel;
use sapwood::{thread, vm};
use sapwood_tests::{each_config, scenario, until_parked};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

fn assert_no_token() {
    let start = Instant::now();
    thread::park_timeout(SHORT);
    assert!(start.elapsed() >= SHORT);
}

scenario! {
    fn tokens_do_not_add_up() {
        thread::current().unpark();
        thread::current().unpark();
        thread::park_timeout(LONG);
        assert_no_token();
    }

    fn other_waits_leave_the_token_alone() {
        let (sender, receiver) = channel();
        let task = thread::spawn(move || {
            receiver.recv().unwrap();
            thread::sleep(SHORT);
            thread::park();
        });
        until_parked(task.thread());
        task.thread().unpark();
        until_parked(task.thread());
        sender.send(()).unwrap();
        task.join().unwrap();
    }

    fn other_wakes_are_not_tokens() {
        thread::spawn(|| thread::sleep(SHORT)).join().unwrap();
        thread::current().cancel();
        assert_no_token();
    }

    fn a_task_parked_mid_unwind_is_the_only_one_panicking() {
        let (log, seen) = channel();
        let unwinding = thread::spawn(move || {
            let _guard = OnDrop(|| {
                log.send(thread::panicking()).unwrap();
                thread::park();
                log.send(thread::panicking()).unwrap();
            });
            panic!("on purpose");
        });
        assert!(seen.recv().unwrap());
        until_parked(unwinding.thread());
        assert!(!thread::panicking());
        for _ in 0..8 {
            assert!(!thread::spawn(thread::panicking).join().unwrap());
        }
        unwinding.thread().unpark();
        assert!(seen.recv().unwrap());
        unwinding.join().unwrap_err();
    }
}

/// Ends the first wait that it is told of, and then waits itself.
struct WakeThenWait(AtomicBool);

impl vm::Hooks for WakeThenWait {
    fn suspend(&self, _: *mut ()) {
        if !self.0.swap(true, SeqCst) {
            thread::current().unpark();
            thread::sleep(SHORT);
        }
    }
}

each_config! {
    fn a_hook_that_waits_does_not_swallow_its_tasks_wake(config) {
        let runtime = config.builder().hooks(WakeThenWait(AtomicBool::new(false))).build().unwrap();
        runtime.run(|| thread::park_timeout(LONG));
    }
}

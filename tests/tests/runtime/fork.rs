//! `fork` after a runtime has started.

#![allow(unsafe_code)]

use crate::{SHORT, assert_mentions, parked, release};
use sapwood::reactor::{Interest, wait_ready};
use sapwood::{Deadline, thread};
use sapwood_tests::{assert_passed, each_config, isolated};
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

/// Runs `test` in a forked copy of this process, and panics if it does.
pub(crate) fn in_a_fork(test: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the other threads are idle, and the child leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(40);
            libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the forked child failed");
}

/// Uses a timer, a poller and the scheduler.
fn work() {
    let (reader, _writer) = std::io::pipe().unwrap();
    let error = wait_ready(&reader, Interest::Read, Deadline::after(SHORT)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(release(parked(3, || 1)), [1; 3]);
}

each_config! {
    fn a_new_runtime_works_in_the_child_and_the_inherited_one_fails_clearly(config) {
        assert_passed(isolated(|| {
            let mut inherited = Some(config.runtime());
            let tasks = inherited.as_ref().unwrap().run(|| (work(), parked(2, || 2)).1);
            work();
            in_a_fork(|| {
                let inherited = inherited.take().unwrap();
                let panic = catch_unwind(AssertUnwindSafe(|| inherited.run(|| ()))).unwrap_err();
                assert_mentions(panic.downcast_ref::<String>().unwrap(), &["fork"]);
                drop(inherited);
                config.run(work);
                work();
                thread::spawn(work).join().unwrap();
            });
            assert_eq!(release(tasks), [2; 2]);
            inherited.unwrap().run(work);
        }));
    }

    fn a_handler_of_the_programs_can_wait_in_the_child_of_a_task(config) {
        extern "C" fn wait() {
            thread::sleep(SHORT);
        }
        assert_passed(isolated(|| {
            // After Sapwood's first use, and before its first runtime.
            drop(thread::current());
            // SAFETY: the handler is a safe function.
            assert_eq!(unsafe { libc::pthread_atfork(None, None, Some(wait)) }, 0);
            config.run(|| in_a_fork(|| ()));
        }));
    }

    fn no_descriptor_leaks_through_exec(config) {
        let descriptors = || Command::new("ls").arg("/dev/fd/").output().unwrap().stdout;
        assert_passed(isolated(|| {
            let before = descriptors();
            let runtime = config.runtime();
            runtime.run(work);
            work();
            assert!(!before.is_empty());
            assert_eq!(descriptors(), before);
        }));
    }
}

//! No other task runs on a thread that is ending the process.

#![allow(unsafe_code)]

use crate::{Flag, SHORT, stderr};
use sapwood::thread;
use sapwood_tests::{Config, each_config, isolated, until};
use std::cell::Cell;

thread_local! {
    static EXITING: Cell<bool> = const { Cell::new(false) };
}

/// Gives way in every manner, as a destructor or an exit handler might.
extern "C" fn give_way() {
    EXITING.set(true);
    thread::sleep(SHORT);
    thread::yield_now();
    let lock = sapwood::sync::Mutex::new(());
    (0..5000).for_each(|_| drop(lock.lock()));
    eprintln!("gave way");
}

/// Calls `exit` in a task, beside others that abort the process if they run on its thread.
fn exit_among_tasks(config: Config, exit: fn() -> !) {
    #[inline(never)]
    fn check() {
        if EXITING.get() {
            std::process::abort();
        }
    }
    let child = isolated(|| {
        config.run(move || {
            for _ in 0..16 {
                let started = Flag::default();
                let theirs = started.clone();
                thread::spawn(move || {
                    loop {
                        theirs.raise();
                        thread::sleep(SHORT / 20);
                        check();
                    }
                });
                until(|| started.is_raised());
            }
            exit()
        })
    });
    if let Some(child) = child {
        assert_eq!(child.status.code(), Some(7), "{child:?}");
        assert!(stderr(&child).contains("gave way"), "{child:?}");
    }
}

each_config! {
    fn an_exit_destroys_no_thread_local_that_another_task_has_lent(config) {
        struct Lent;
        impl Drop for Lent {
            fn drop(&mut self) {
                std::process::abort();
            }
        }
        thread_local!(static LENT: Lent = const { Lent });
        let child = isolated(|| {
            config.run(|| {
                let lent = Flag::default();
                let theirs = lent.clone();
                let job = move || (theirs.raise(), std::thread::sleep(crate::LONG));
                let lend = || LENT.with(|_| sapwood::blocking_scoped(job));
                let lender = thread::Builder::new().pinned().spawn(lend).unwrap();
                until(|| lent.is_raised());
                let exit = thread::Builder::new().beside(lender.thread()).spawn(|| sapwood::process::exit(7));
                let _: Result<(), _> = exit.unwrap().join();
            });
        });
        if let Some(child) = child {
            assert_eq!(child.status.code(), Some(7), "{child:?}");
        }
    }

    fn a_thread_local_destructor_that_waits_keeps_its_thread(config) {
        struct Waits;
        impl Drop for Waits {
            fn drop(&mut self) {
                give_way();
            }
        }
        thread_local!(static LOCAL: Waits = const { Waits });
        exit_among_tasks(config, || LOCAL.with(|_| sapwood::process::exit(7)));
    }

    fn an_exit_handler_that_waits_keeps_its_thread_under_stds_exit(config) {
        exit_among_tasks(config, || {
            // SAFETY: the handler is a safe function.
            unsafe { libc::atexit(give_way) };
            std::process::exit(7)
        });
    }
}

//! A task is a thread as far as libc and std can tell.
//!
//! This rests on glibc's internals, so `.ci/glibc` also runs it on other versions and on aarch64.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

mod calls;
mod destructors;
mod fallback;
mod mutexes;
mod process;
mod thread_locals;

use sapwood::{Handle, thread};
use std::time::Duration;

const SHORT: Duration = Duration::from_millis(20);
const LONG: Duration = Duration::from_secs(600);

/// [`sapwood_tests::scenario!`] for what holds only where tasks have their own thread-locals.
macro_rules! own_scenario {
    ($(fn $name:ident() $body:block)*) => {$(
        mod $name {
            use super::*;
            use sapwood_tests::{Config, watch};

            fn run(config: Config) {
                watch(move || config.run(|| $body));
            }
            #[test]
            fn one_worker() {
                run(Config::OneWorker);
            }
            #[test]
            fn several_workers() {
                run(Config::SeveralWorkers);
            }
            #[test]
            fn threads() {
                run(Config::Threads);
            }
        }
    )*};
}
use own_scenario;

/// Gives way in each manner, so that other tasks run and the caller may move.
fn wander() {
    thread::yield_now();
    thread::sleep(Duration::from_micros(200));
    thread::spawn(|| ()).join().unwrap();
}

/// Runs `test` in `count` tasks at once, and returns their results.
fn in_tasks<T: Send>(count: usize, test: impl Fn(usize) -> T + Sync) -> Vec<T> {
    assert!(Handle::try_current().is_some());
    thread::scope(|scope| {
        let test = &test;
        let tasks: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || test(index)))
            .collect();
        tasks.into_iter().map(|task| task.join().unwrap()).collect()
    })
}

/// Runs `test` in a forked copy of this process. Returns a function that waits for its status.
fn fork(test: impl FnOnce()) -> (libc::pid_t, impl FnOnce() -> libc::c_int) {
    // SAFETY: the child leaves by `_exit`, or by the alarm if it hangs.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(40);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
            libc::_exit(outcome.is_err().into());
        }
        child
    };
    (child, move || {
        let mut status = 0;
        // SAFETY: it writes one number.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        status
    })
}

/// Builds a library from C, and loads it.
fn load_library(source: &str) -> *mut libc::c_void {
    use std::os::unix::ffi::OsStrExt;
    let directory = tempfile::tempdir().unwrap();
    let [text, library] = ["late.c", "late.so"].map(|name| directory.path().join(name));
    std::fs::write(&text, source).unwrap();
    let mut compiler = std::process::Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    let built = compiler
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &text])
        .status();
    assert!(built.unwrap().success());
    let path = std::ffi::CString::new(library.as_os_str().as_bytes()).unwrap();
    // SAFETY: the tests' libraries are safe to load.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null());
    library
}

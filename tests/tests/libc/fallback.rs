//! Which mode a runtime gets, and how a host finds out.

use sapwood::{Backend, Runtime, RuntimeBuilder, vm};
use sapwood_runtime::internal::fault::{Site, arm};
use sapwood_tests::{Config, assert_passed, isolated_with};

struct Nothing;

impl vm::Hooks for Nothing {}

/// The backend, whether tasks have their own thread-locals, and whether there is a reason why not.
fn mode(builder: RuntimeBuilder) -> (Backend, bool, bool) {
    let runtime = builder.build().unwrap();
    let handle = runtime.handle();
    assert_eq!(runtime.run(|| 7), 7);
    (
        handle.backend(),
        handle.has_own_thread_locals(),
        handle.fallback_reason().is_some(),
    )
}

fn assert_falls_back() {
    assert_eq!(mode(Runtime::builder()), (Backend::Threads, true, true));
    assert_eq!(
        mode(Runtime::builder().backend(Backend::Green)),
        (Backend::Green, false, true)
    );
    assert_eq!(
        mode(Runtime::builder().hooks(Nothing)),
        (Backend::Green, false, false)
    );
    assert_eq!(
        mode(Config::Shared.builder()),
        (Backend::Green, false, false)
    );
    let stack = Runtime::builder().build().unwrap().run(vm::stack_bounds);
    assert!(stack.len() >= 2 << 20);
}

#[test]
fn a_failed_check_gives_os_threads_unless_green_is_named() {
    assert_passed(isolated_with(&[("SAPWOOD_GREEN", "")], || {
        let _fault = arm(Site::SelfCheck, 0, 1, 0);
        assert_falls_back();
    }));
}

#[test]
#[ignore = "`.ci/glibc` runs it on a glibc that is too old, and with a static one"]
fn an_unfit_libc_gives_os_threads() {
    assert_falls_back();
}

#[test]
fn hooks_mean_shared_thread_locals_unless_the_host_asks() {
    let green = || Runtime::builder().backend(Backend::Green);
    assert_eq!(mode(green()), (Backend::Green, true, false));
    assert_eq!(mode(green().hooks(Nothing)), (Backend::Green, false, false));
    assert_eq!(
        mode(green().hooks(Nothing).own_thread_locals()),
        (Backend::Green, true, false)
    );
}

#[test]
fn a_stacks_size_comes_from_the_builder_or_a_variable_or_the_hosts_default() {
    let kib = |builder: RuntimeBuilder| builder.build().unwrap().run(vm::stack_bounds).len() >> 10;
    for (ours, stds) in [("", ""), ("", "lots"), ("", "3145728"), ("512", "3145728")] {
        let variables = [("SAPWOOD_GREEN_STACK_KB", ours), ("RUST_MIN_STACK", stds)];
        assert_passed(isolated_with(&variables, || {
            let number = |name| std::env::var(name).unwrap().parse::<usize>().ok();
            let asked = number("SAPWOOD_GREEN_STACK_KB")
                .or(number("RUST_MIN_STACK").map(|bytes| bytes >> 10));
            assert_eq!(kib(Runtime::builder()), asked.unwrap_or(2048));
            assert_eq!(
                kib(Runtime::builder().default_stack_size(128 << 10)),
                asked.unwrap_or(128)
            );
            assert_eq!(kib(Runtime::builder().stack_size(256 << 10)), 256);
        }));
    }
}

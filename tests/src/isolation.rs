//! Tests that need a process of their own: they crash it, or change something global.

use std::env;
use std::process::{Command, Output};

/// Set in the child.
const MARKER: &str = "SAPWOOD_TEST_CHILD";

/// Reruns the calling test in a child process, where this runs `test` and returns `None`. In the
/// parent it returns how the child ended.
///
/// Call it from the test's own thread, not from a task, and once a test.
#[must_use]
pub fn isolated(test: impl FnOnce()) -> Option<Output> {
    isolated_with(&[], test)
}

/// Like [`isolated`], with `variables` added to the child's environment.
///
/// A test may call this several times if `test` is the same each time: the child runs the first.
#[must_use]
pub fn isolated_with(variables: &[(&str, &str)], test: impl FnOnce()) -> Option<Output> {
    if env::var_os(MARKER).is_some() {
        start_watchdog();
        test();
        return None;
    }
    let name = test_name();
    let output = this_program()
        .args([&name, "--exact", "--nocapture", "--include-ignored"])
        .env(MARKER, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let started = String::from_utf8_lossy(&output.stdout).contains("running 1 test");
    assert!(started, "the child found no test named {name}: {output:?}");
    Some(output)
}

/// Panics, showing its output, if the child of [`isolated`] failed.
#[track_caller]
pub fn assert_passed(child: Option<Output>) {
    if let Some(Output { status, stderr, .. }) = child {
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(status.success(), "the child ended with {status}:\n{stderr}");
    }
}

/// libtest names a test's thread after it.
pub(crate) fn test_name() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}

/// Goes through Cargo's runner for this architecture, such as an emulator, if one is set.
fn this_program() -> Command {
    let program = env::current_exe().unwrap();
    let architecture = env::consts::ARCH.to_uppercase();
    let runner = env::var(format!(
        "CARGO_TARGET_{architecture}_UNKNOWN_LINUX_GNU_RUNNER"
    ));
    let mut words = runner.as_deref().unwrap_or_default().split_whitespace();
    let Some(runner) = words.next() else {
        return Command::new(program);
    };
    let mut command = Command::new(runner);
    command.args(words).arg(program);
    command
}

/// Ends a child that hangs, in time for its parent to show what it printed.
fn start_watchdog() {
    std::thread::spawn(|| {
        std::thread::sleep(crate::PATIENCE * 9 / 10);
        eprintln!("the isolated test hangs");
        // `exit` would take locks, and one may be what hangs.
        #[expect(unsafe_code, reason = "std has no `_exit`")]
        // SAFETY: it has no preconditions.
        unsafe {
            libc::_exit(1)
        };
    });
}

//! Calls that block their thread, and files.

use crate::contestant::Contestant;
use crate::contestant::Contestant::{Go, Sapwood, Small, Threads};
use crate::experiment::Target::Times;
use crate::experiment::Unit::Nanos;
use crate::experiment::{Experiment, Row};

const CONTESTANTS: &[Contestant] = &[Sapwood, Small, Go, Threads];

/// - **Blocking.** Each task calls `nanosleep` 25 times. The figure is the time of the whole batch, divided among its calls.
///   Go declares every system call by itself.
/// - **A call that returns at once** is `getppid`. Go makes it through `syscall.Syscall`, which tells its scheduler.
/// - One task makes the call again and again in the temporary directory, on ext4. `TMPDIR` chooses another, such as an
///   overlay. No deadline is in force.
/// - **Appending** writes to an open file, without a buffer.
/// - **Lines.** A task opens a cached file of 10,000 lines of 100 bytes, and reads it through a `BufReader`.
pub fn blocked() -> Vec<Experiment> {
    let experiment = |name: &str, workload: &str| {
        let experiment = Experiment::new(format!("blocked/{name}"), workload);
        experiment.among(CONTESTANTS).most_rounds(5)
    };
    let timed = |workload: &str, row| experiment(workload, workload).row(row);
    let block = |name: &str, command: &str, label: &str| {
        let row = Row::time(label).against(&[Go]).target(Times(1.25));
        experiment(name, command)
            .row(row)
            .millis(400)
            .most_rounds(3)
    };
    let at_once = Row::time("A system call that returns at once, in `vm::native`");
    let mut experiments = vec![
        block(
            "native-block",
            "native-block",
            "64 tasks block for 2 ms in `vm::native`",
        ),
        block(
            "undeclared-block",
            "undeclared-block --tasks 400 --gap 5000",
            "400 tasks block for 5 ms, undeclared",
        ),
        timed("native-syscall", at_once.target(Times(1.0))),
    ];
    for (workload, label) in [
        ("fs-read", "`fs::read` of 4 KiB"),
        ("fs-metadata", "`fs::metadata`"),
        ("fs-records", "Appending 100 bytes"),
        ("fs-create", "Create, `metadata` and remove"),
    ] {
        let row = |suffix: &str, figure: &str| {
            Row::new(format!("{label}{suffix}"), figure, Nanos).target(Times(1.1))
        };
        let files = Experiment::new(format!("files/{workload}"), workload);
        let files = files.among(CONTESTANTS);
        experiments.push(files.row(row("", "wall_ns")).row(row(", CPU", "cpu_ns")));
    }
    let lines = Experiment::new("files/fs-lines", "fs-lines").among(CONTESTANTS);
    experiments.push(lines.row(Row::time("Reading a file, time a line")));
    experiments
}

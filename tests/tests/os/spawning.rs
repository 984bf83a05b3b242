//! Starting a child, and what it inherits from the thread that does so.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::time::Duration;
use std::{mem, ptr};

use sapwood::os::unix::process::CommandExt;
use sapwood::process::Command;
use sapwood::{Handle, thread};
use sapwood_tests::{Config, assert_passed, each_config, isolated, until};

/// Blocks `signal` alone, in this thread and in those that it starts.
fn block_only(signal: i32) {
    // SAFETY: the set is initialised before it is used, and the old mask is not asked for.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, signal);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const set, ptr::null_mut());
    }
}

each_config! {
    fn a_child_has_the_signal_mask_of_its_caller(config) {
        const SHOW: [&str; 2] = ["SigBlk", "/proc/self/status"];
        assert_passed(isolated(|| {
            for signal in [libc::SIGUSR1, libc::SIGUSR2] {
                block_only(signal);
                let expected = std::process::Command::new("grep").args(SHOW).output().unwrap();
                config.run(move || assert_eq!(Command::new("grep").args(SHOW).output().unwrap(), expected));
            }
        }));
    }
}

each_config! {
    fn a_child_has_the_filter_the_privileges_and_the_affinity_of_its_caller(config) {
        const SHOW: [&str; 3] = ["-E", "^(Seccomp|NoNewPrivs|Cpus_allowed)", "/proc/self/status"];
        if !crate::has_seccomp() {
            return eprintln!("skipped: there is no seccomp here");
        }
        assert_passed(isolated(|| config.run(|| {
            let unrestricted = Command::new("grep").args(SHOW).output().unwrap();
            crate::forbid(libc::SYS_acct, libc::EPERM);
            // SAFETY: the set is initialised, and is as large as is said.
            unsafe {
                let mut set = mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
                libc::sched_setaffinity(0, size_of_val(&set), &set);
            }
            let expected = std::process::Command::new("grep").args(SHOW).output().unwrap();
            assert!(expected != unrestricted);
            assert_eq!(Command::new("grep").args(SHOW).output().unwrap(), expected);
        })));
    }
}

#[test]
fn a_spare_that_has_started_a_child_stays_until_that_ends() {
    use rustix::process::{Signal, set_parent_process_death_signal};
    let builder = Config::SeveralWorkers
        .builder()
        .backend(sapwood::Backend::Green);
    let runtime = builder.workers(2).build().unwrap();
    sapwood_tests::watch(move || {
        runtime.run(|| {
            // Each start holds its thread until all have begun, so at least one is a spare's.
            let [(gate, mut opener), (mut begun, teller)] =
                [(); 2].map(|()| std::io::pipe().unwrap());
            let start = |_| {
                let (mut gate, mut teller) =
                    (gate.try_clone().unwrap(), teller.try_clone().unwrap());
                let hook = move || {
                    set_parent_process_death_signal(Some(Signal::KILL))?;
                    teller
                        .write_all(&[0])
                        .and_then(|()| gate.read_exact(&mut [0]))
                };
                let mut command = Command::new("sleep");
                // SAFETY: the hook makes only system calls.
                unsafe { command.arg("60").pre_exec(hook) };
                thread::spawn(move || command.spawn().unwrap())
            };
            let starts = [(); 3].map(start);
            begun
                .read_exact(&mut [0; 3])
                .and_then(|()| opener.write_all(&[0; 3]))
                .unwrap();
            let children = starts.map(|start| start.join().unwrap());
            // Longer than a spare that is not needed keeps its thread.
            thread::sleep(Duration::from_millis(1500));
            for mut child in children {
                assert_eq!(child.try_wait().unwrap(), None);
                child.kill().and_then(|()| child.wait()).unwrap();
            }
            until(|| Handle::current().stats().spare_workers == 0);
        })
    });
}

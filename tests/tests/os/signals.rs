//! Signals belong to the whole process, so each test has its own, and never asserts that one which
//! another configuration raises is absent.

use std::io::ErrorKind;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use sapwood::signal::{SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, Signals};
use sapwood_tests::{scenario, until};

use crate::gives_up;

fn raise(signal: i32) {
    kill_process(getpid(), Signal::from_named_raw(signal).unwrap()).unwrap();
}

scenario! {
    fn every_subscription_is_woken() {
        let (mut first, mut second) = (Signals::new([SIGUSR1]).unwrap(), Signals::new([SIGUSR1]).unwrap());
        let waiter = sapwood::thread::spawn(move || first.next());
        raise(SIGUSR1);
        assert_eq!((waiter.join().unwrap(), second.recv().unwrap()), (Some(SIGUSR1), SIGUSR1));
        raise(SIGUSR1);
        until(|| second.try_recv() == Some(SIGUSR1));
    }

    fn a_frequent_signal_does_not_hide_another() {
        let mut signals = Signals::new([SIGHUP, SIGWINCH]).unwrap();
        raise(SIGWINCH);
        until(|| {
            raise(SIGHUP);
            signals.recv().unwrap() == SIGWINCH
        });
    }

    fn a_wait_for_a_signal_gives_up() {
        let mut signals = Signals::new([SIGUSR2]).unwrap();
        gives_up(|| signals.recv());
        assert_eq!(signals.recv_within(Duration::ZERO).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(signals.try_recv(), None);
    }

    fn what_cannot_be_handled_is_refused() {
        for signal in [libc::SIGKILL, libc::SIGSEGV, libc::SIGBUS, 0, -1, 1000] {
            let error = Signals::new([signal]).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(&signal.to_string()), "{error}");
        }
    }
}

#[test]
fn a_signal_prints_the_tasks() {
    use std::io::BufRead;
    crate::assert_passed(sapwood_tests::isolated(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        rustix::stdio::dup2_stderr(writer).unwrap();
        let runtime = sapwood::Runtime::builder().build().unwrap();
        runtime.run(move || {
            let sleeper = sapwood::thread::Builder::new().name("the sleeper".into());
            let sleeper = sleeper
                .spawn(|| sapwood::thread::try_sleep(Duration::MAX))
                .unwrap();
            sapwood_tests::until_parked(sleeper.thread());
            sapwood::signal::dump_tasks_on(libc::SIGQUIT, sapwood::Handle::current()).unwrap();
            raise(libc::SIGQUIT);
            let reader = sapwood::io::PipeReader::from(std::os::fd::OwnedFd::from(reader));
            let mut lines = std::io::BufReader::new(reader).lines();
            assert!(lines.any(|line| line.unwrap().contains("the sleeper")));
            sleeper.cancel();
        });
    }));
}

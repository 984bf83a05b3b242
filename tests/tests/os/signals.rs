//! Signals belong to the whole process, so each test has its own, and never asserts that one which
//! another configuration raises is absent. Nor does it unsubscribe, since one may still be on its way.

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
        std::mem::forget(second);
    }

    fn a_frequent_signal_does_not_hide_another() {
        let mut signals = Signals::new([SIGHUP, SIGWINCH]).unwrap();
        raise(SIGWINCH);
        until(|| {
            raise(SIGHUP);
            signals.recv().unwrap() == SIGWINCH
        });
        std::mem::forget(signals);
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

#[test]
fn the_default_action_comes_back_with_the_last_subscription() {
    use std::os::unix::process::ExitStatusExt;
    let child = sapwood_tests::isolated(|| {
        for _ in 0..2 {
            let [first, mut last] = [(); 2].map(|()| Signals::new([libc::SIGTERM]).unwrap());
            drop(first);
            raise(libc::SIGTERM);
            println!("got {}", last.recv().unwrap());
        }
        raise(libc::SIGTERM);
        until(|| false);
    });
    let child = child.unwrap();
    assert_eq!(
        String::from_utf8_lossy(&child.stdout)
            .matches("got 15")
            .count(),
        2
    );
    assert_eq!(child.status.signal(), Some(libc::SIGTERM));
}

#[test]
#[allow(unsafe_code)]
fn other_handlers_keep_their_flags_and_go_on_running() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i32) {
        CALLS.fetch_add(1, SeqCst);
    }
    // SAFETY: all zeroes is a valid action, and the handler is safe in a signal.
    let exchange = |new: Option<libc::sigaction>| unsafe {
        let mut old = std::mem::zeroed();
        libc::sigaction(
            SIGUSR1,
            new.as_ref().map_or(std::ptr::null(), |new| new),
            &mut old,
        );
        old
    };
    crate::assert_passed(sapwood_tests::isolated(|| {
        let mut hosts = exchange(None);
        (hosts.sa_sigaction, hosts.sa_flags) = (count as *const () as usize, libc::SA_ONSTACK);
        exchange(Some(hosts));
        let mut signals = Signals::new([SIGUSR1]).unwrap();
        assert_eq!(
            exchange(None).sa_flags & (libc::SA_ONSTACK | libc::SA_RESTART),
            libc::SA_ONSTACK
        );
        raise(SIGUSR1);
        assert_eq!(signals.recv().unwrap(), SIGUSR1);
        drop(signals);
        assert_eq!(exchange(None).sa_sigaction, hosts.sa_sigaction);

        // One that comes later outlasts the subscription, and a new one still hears through it.
        let (signals, later) = (
            Signals::new([SIGUSR1]).unwrap(),
            Arc::new(AtomicBool::new(false)),
        );
        signal_hook::flag::register(SIGUSR1, later.clone()).unwrap();
        drop(signals);
        let mut signals = Signals::new([SIGUSR1]).unwrap();
        raise(SIGUSR1);
        assert_eq!(signals.recv().unwrap(), SIGUSR1);
        until(|| later.load(SeqCst) && CALLS.load(SeqCst) == 2);
    }));
}

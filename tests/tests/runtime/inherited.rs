//! Descriptors in a child that was forked while the reactor was in use.

use crate::fork::in_a_fork;
use crate::{Flag, LONG};
use sapwood::thread;
use sapwood_runtime::reactor::{Interest, Source, ready};
use sapwood_tests::{assert_passed, each_config, isolated, tcp_pair, until_parked, watch};
use std::io::{Read, Write};
use std::os::fd::AsFd;

#[test]
fn a_fork_catches_no_descriptor_number_locked() {
    watch(|| {
        assert_passed(isolated(|| {
            let source = Source::new(std::io::pipe().unwrap().0);
            let (fd, started, done) = (source.get_ref().as_fd(), Flag::default(), Flag::default());
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.is_raised() {
                        drop(ready(&fd, Interest::Read));
                        source.wake_all();
                        started.raise();
                    }
                });
                started.spin();
                let forks = || (0..40).for_each(|_| in_a_fork(|| drop(Source::new(fd))));
                let outcome = std::panic::catch_unwind(forks);
                done.raise();
                outcome.unwrap();
            });
        }));
    });
}

each_config! {
    fn an_inherited_socket_wakes_its_waiter(config) {
        assert_passed(isolated(|| {
            let (near, far) = tcp_pair();
            let echo = || {
                thread::scope(|scope| {
                    let reader = scope.spawn(|| (&near).read(&mut [0]).unwrap());
                    until_parked(reader.thread());
                    (&far).write_all(b"x").unwrap();
                    assert_eq!(reader.join().unwrap(), 1);
                });
            };
            let runtime = config.runtime();
            runtime.run(echo);
            in_a_fork(|| config.runtime().run(echo));
            assert!(runtime.shutdown(LONG).is_clean());
        }));
    }
}

//! An object costs the descriptors that std's does. Each test has a process of its own.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sapwood::net::{TcpListener, UdpSocket};
use sapwood::os::unix::net::{UnixDatagram, UnixListener};
use sapwood::process::{Command, Stdio};
use sapwood::thread;
use sapwood_tests::{assert_passed, each_config, isolated, start_the_poller, until_parked};

use crate::open_descriptors;

fn limit_descriptors(limit: usize) {
    let current = Some(limit as u64);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current,
            ..getrlimit(Resource::Nofile)
        },
    )
    .unwrap();
}

/// Opens `/dev/null` until no descriptor is left.
fn use_up_descriptors() -> Vec<std::fs::File> {
    std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect()
}

each_config! {
    fn waiting_for_children_leaves_the_descriptors_to_the_program(config) {
        assert_passed(isolated(|| config.run(|| {
            start_the_poller();
            let (reader, writer) = io::pipe().unwrap();
            let cat = || Command::new("cat").stdin(reader.try_clone().unwrap()).stdout(Stdio::null()).spawn().unwrap();
            let children: Vec<_> = (0..40).map(|_| cat()).collect();
            limit_descriptors(open_descriptors() + 20);
            let waiters: Vec<_> = children.into_iter().map(|mut child| thread::spawn(move || child.wait())).collect();
            waiters.iter().for_each(|waiter| sapwood_tests::until(|| waiter.is_finished() || waiter.thread().is_parked()));
            assert!(use_up_descriptors().len() >= 20);
            drop(writer);
            waiters.into_iter().for_each(|waiter| assert!(waiter.join().unwrap().unwrap().success()));
        })));
    }

    fn a_wait_for_a_child_takes_one_descriptor_at_most(config) {
        assert_passed(isolated(|| config.run(|| {
            start_the_poller();
            let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let (input, before) = (child.stdin.take(), open_descriptors());
            let waiter = thread::spawn(move || child.wait().map(|_| child));
            until_parked(waiter.thread());
            assert!(open_descriptors() <= before + 1);
            drop(input);
            let _child = waiter.join().unwrap().unwrap();
            assert_eq!(open_descriptors(), before - 1);
        })));
    }

    fn bound_sockets_share_one_extra_descriptor(config) {
        assert_passed(isolated(|| config.run(|| {
            let (dir, before) = (tempfile::tempdir().unwrap(), open_descriptors());
            let bind = |n: u8| (
                TcpListener::bind("127.0.0.1:0").unwrap(),
                UdpSocket::bind("127.0.0.1:0").unwrap(),
                UnixListener::bind(dir.path().join(n.to_string())).unwrap(),
                UnixDatagram::unbound().unwrap(),
            );
            let sockets: Vec<_> = (0..10).map(bind).collect();
            assert_eq!(open_descriptors(), before + 40 + 1);
            drop(sockets);
            assert_eq!(open_descriptors(), before);
        })));
    }

    fn closing_frees_the_port_when_descriptors_have_run_out(config) {
        assert_passed(isolated(|| config.run(|| {
            let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let addresses = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
            limit_descriptors(open_descriptors() + 20);
            let rest = use_up_descriptors();
            listeners.iter().for_each(|listener| listener.close().unwrap());
            drop(rest);
            addresses.into_iter().for_each(|address| drop(TcpListener::bind(address).unwrap()));
        })));
    }
}

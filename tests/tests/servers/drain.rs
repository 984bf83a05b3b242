//! Shutdown, and what the loop does when it is requested.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sapwood::net::{TcpListener, TcpStream};
use sapwood::os::unix::net::{UnixListener, UnixStream};
use sapwood::serve::{Cap, Server, Shutdown};
use sapwood::{WaitError, thread};
use sapwood_tests::{assert_passed, isolated, scenario, simulated_scenario, until, until_parked};

use crate::client::Client;
use crate::rig::*;

simulated_scenario! {
    fn a_request_wakes_its_waiters_and_no_other_shutdown() {
        let (shutdown, other) = (Shutdown::new(), Shutdown::new());
        let clone = shutdown.clone();
        let waiter = thread::spawn(move || clone.wait());
        until_parked(waiter.thread());
        assert!(!shutdown.requested());

        shutdown.request();
        waiter.join().unwrap();
        assert!(shutdown.requested());
        assert_eq!(shutdown.wait_within(Duration::ZERO), Ok(()));
        assert_eq!(other.wait_within(Duration::from_millis(1)), Err(WaitError::TimedOut));
    }

    fn a_drain_ends_on_the_last_release() {
        let shutdown = patient_shutdown();
        let (first, last) = (shutdown.enter(), shutdown.enter());
        let clone = shutdown.clone();
        let drain = thread::spawn(move || clone.drain_default());
        until_parked(drain.thread());

        drop(first);
        assert_eq!(shutdown.drain(Duration::ZERO), 1);
        assert!(!drain.is_finished());
        drop(last);
        assert_eq!(drain.join().unwrap(), 0);
    }

    fn the_first_request_starts_the_clock() {
        let shutdown = Shutdown::new();
        let _work = shutdown.enter();
        let grace = Duration::from_millis(300);
        shutdown.set_grace(grace);
        let start = Instant::now();
        shutdown.request();
        assert_eq!(shutdown.drain_default(), 1);
        assert!(start.elapsed() >= grace);

        // Were each to start afresh, these would outlast the watchdog.
        for _ in 0..1000 {
            shutdown.request();
            assert_eq!(shutdown.drain_default(), 1);
        }
    }

    fn a_request_ends_serve_and_frees_the_port() {
        let rig = Rig::echo(&Cap::wait(4));
        assert_eq!(rig.shutdown.listeners(), 1);
        assert_echoes(rig.connect());
        let addr = rig.addr;
        rig.finish();
        until_refused(addr);
    }

    fn a_listener_counts_from_its_bind_to_its_drop() {
        let shutdown = Shutdown::new();
        let server = Server::builder().shutdown(&shutdown).bind(unique_addr()).unwrap();
        let addr = server.local_addr().unwrap();
        assert_eq!(shutdown.listeners(), 1);
        drop(server);
        assert_eq!(shutdown.listeners(), 0);
        until_refused(addr);
    }

    fn a_loop_started_after_the_request_never_accepts() {
        let shutdown = patient_shutdown();
        let server = Server::builder().shutdown(&shutdown).bind(unique_addr()).unwrap();
        let counters = server.counters();
        let mut queued = TcpStream::connect(server.local_addr().unwrap()).unwrap();

        shutdown.request();
        assert_eq!(server.serve(drop).unwrap(), 0);
        assert_eq!((counters.admitted(), counters.refused(), shutdown.listeners()), (0, 0, 0));
        queued.assert_dropped();
    }

    fn at_its_cap_the_loop_frees_the_port_and_then_answers_the_backlog_in_turn() {
        let cap = Cap::wait(1);
        let rig = Rig::echo(&cap);
        let first = rig.admit();
        let backlog = [rig.connect(), rig.connect(), rig.connect()];

        rig.begin_drain();
        assert_eq!((rig.shutdown.inflight(), rig.counters.admitted()), (4, 1));
        assert_echoes(first);
        for queued in backlog {
            assert_echoes(&queued);
            assert_eq!(rig.counters.open(), 1);
        }
        rig.finish();
        assert_eq!(cap.available(), 1);
    }

    fn a_drain_that_runs_out_reports_what_is_left_and_cancels_it() {
        let cap = Cap::wait(2);
        let rig = Rig::echo(&cap);
        let mut peers = [rig.admit(), rig.admit(), rig.connect()];
        let shutdown = rig.shutdown.clone();
        shutdown.set_grace(SHORT);

        shutdown.request();
        assert_eq!(rig.join().unwrap(), 3, "two being served and one held");
        peers.iter_mut().for_each(Client::assert_eof);
        assert_eq!(shutdown.drain(LONG), 0);
        assert_eq!(cap.available(), 2);
        assert_eq!(shutdown.drain_default(), 3, "cancelling them did not make the drain clean");
    }

    fn a_drain_elsewhere_waits_for_the_backlog() {
        let rig = Rig::echo(&Cap::wait(1));
        let first = rig.admit();
        let mut queued = rig.connect();
        queued.send("x");
        queued.shutdown(std::net::Shutdown::Write).unwrap();

        rig.shutdown.request();
        drop(first);
        assert_eq!(rig.shutdown.drain(LONG), 0);
        assert_eq!(rig.shutdown.listeners(), 0);
        queued.set_nonblocking(true).unwrap();
        assert_eq!(queued.read(&mut [0; 2]).unwrap(), 1);
        queued.set_nonblocking(false).unwrap();
        queued.assert_eof();
        rig.finish();
    }

    fn a_handler_learns_of_the_drain_and_is_dropped_by_its_end() {
        let shutdown = patient_shutdown();
        let state = Arc::new(shutdown.clone());
        let shared = Arc::clone(&state);
        let rig = Rig::bare(Server::builder().shutdown(&shutdown), move |mut peer| {
            shared.wait();
            peer.write_all(b"goodbye").unwrap();
        });
        let peer = rig.admit();
        rig.finish();
        assert_eq!(Arc::strong_count(&state), 1);
        assert_eq!(io::read_to_string(peer).unwrap(), "goodbye");
    }

    fn cancelling_the_loop_frees_the_port_and_cancels_its_connections() {
        let rig = Rig::echo(&Cap::wait(4));
        let (mut peer, addr, shutdown) = (rig.admit(), rig.addr, rig.shutdown.clone());
        rig.task.cancel();
        assert_eq!(WaitError::of(&rig.join().unwrap_err()), Some(WaitError::Cancelled));
        peer.assert_eof();
        until_refused(addr);
        assert_eq!((shutdown.drain(LONG), shutdown.requested()), (0, false));
    }

    fn a_unix_listener_is_served_capped_and_drained() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let shutdown = patient_shutdown();
        let builder = Server::builder().shutdown(&shutdown).cap(&Cap::refuse(1)).refusal(b"busy");
        let server = builder.adopt(UnixListener::bind(&path).unwrap()).unwrap();
        let serving = thread::spawn(|| server.serve(echo));

        let served = UnixStream::connect(&path).unwrap();
        assert_echoes(&served);
        assert_eq!(io::read_to_string(UnixStream::connect(&path).unwrap()).unwrap(), "busy");
        shutdown.request();
        until(|| UnixStream::connect(&path).is_err());
        assert_echoes(served);
        assert_eq!(serving.join().unwrap().unwrap(), 0);
    }
}

scenario! {
    fn a_successor_goes_on_accepting_from_an_inherited_listener() {
        let (old, new) = (patient_shutdown(), patient_shutdown());
        let server = Server::builder().shutdown(&old).bind(unique_addr()).unwrap();
        let addr = server.local_addr().unwrap();
        let inherited = TcpListener::from(server.listener().as_fd().try_clone_to_owned().unwrap());
        let serving = thread::spawn(|| server.serve(echo));
        assert_echoes(TcpStream::connect(addr).unwrap());
        old.request();
        assert_eq!(serving.join().unwrap().unwrap(), 0);

        let in_between = TcpStream::connect(addr).unwrap();
        let server = Server::builder().shutdown(&new).adopt(inherited).unwrap();
        let serving = thread::spawn(|| server.serve(echo));
        assert_echoes(in_between);
        new.request();
        assert_eq!(serving.join().unwrap().unwrap(), 0);
    }
}

#[test]
fn each_of_the_three_signals_requests_shutdown() {
    let child = isolated(|| {
        // The tests may themselves be running under `nohup`.
        set_hangup_action(libc::SIG_DFL);
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            let shutdown = Shutdown::new();
            shutdown.on_signals().unwrap();
            assert_eq!(shutdown.wait_within(SHORT), Err(WaitError::TimedOut));
            signal_hook::low_level::raise(signal).unwrap();
            assert_eq!(shutdown.wait_within(Duration::from_secs(30)), Ok(()));
            // A second one must not end the drain.
            signal_hook::low_level::raise(signal).unwrap();
        }
    });
    assert_passed(child);
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    assert_passed(isolated(|| {
        set_hangup_action(libc::SIG_IGN);
        let shutdown = Shutdown::new();
        shutdown.on_signals().unwrap();
        assert_eq!(set_hangup_action(libc::SIG_IGN), libc::SIG_IGN);
        signal_hook::low_level::raise(libc::SIGTERM).unwrap();
        assert_eq!(shutdown.wait_within(Duration::from_secs(30)), Ok(()));
    }));
}

/// Takes `SIG_IGN` or `SIG_DFL`, and returns the previous action.
#[allow(unsafe_code)]
fn set_hangup_action(action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(libc::SIGHUP, action) }
}

//! Each case gives the same with `intercept` as it does on a thread without.

use crate::calls::*;
use libc::{EAGAIN, MSG_PEEK, MSG_WAITALL};
use sapwood_tests::scenario;
use socket2::{Domain, SockAddr, Socket, Type};
use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::{Shutdown, ToSocketAddrs, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const BRIEF: Duration = Duration::from_millis(10);
const BIG: usize = 4 << 20;

/// Returns what both have given.
#[track_caller]
fn same<T: Debug + PartialEq + Send>(case: impl Fn() -> T + Sync) -> T {
    let plain = sapwood::blocking_scoped(&case);
    assert_eq!(sapwood::intercept(case), plain);
    plain
}

/// Makes `call`, and has a thread do `act` once the caller's has gone to sleep in it.
fn meanwhile<T>(act: impl FnOnce() + Send, call: impl FnOnce() -> T) -> T {
    let (go, signal) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let stat = format!("/proc/self/task/{}/stat", signal.recv().unwrap());
            while !std::fs::read_to_string(&stat).unwrap().contains(") S ") {
                std::thread::yield_now();
            }
            act();
        });
        go.send(unsafe { libc::gettid() }).unwrap();
        call()
    })
}

fn send(mut socket: &Socket, bytes: &[u8]) {
    socket.write_all(bytes).unwrap();
}

fn take(form: usize, socket: &Socket, length: usize, flags: i32) -> Result<Vec<u8>, i32> {
    let mut buffer = vec![0; length];
    read(form, socket.as_raw_fd(), &mut buffer, flags).map(|count| buffer[..count].to_vec())
}

fn reset(socket: Socket) {
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

scenario! {
    fn reads() {
        for form in 0..READS {
            let results = same(|| {
                let (near, far) = pair();
                let late = meanwhile(|| send(&far, b"late"), || take(form, &near, 9, 0));
                near.set_read_timeout(Some(BRIEF)).unwrap();
                let timed_out = take(form, &near, 9, 0);
                near.set_read_timeout(None).unwrap();
                near.set_nonblocking(true).unwrap();
                let refused = take(form, &near, 9, 0);
                near.set_nonblocking(false).unwrap();
                let broken = meanwhile(|| reset(far), || take(form, &near, 9, 0));
                [late, timed_out, refused, broken, take(form, &near, 9, 0), take(form, &tcp(), 9, 0)]
            });
            let expected = [Ok(b"late".into()), Err(EAGAIN), Err(EAGAIN), Err(libc::ECONNRESET), Ok(vec![]), Err(libc::ENOTCONN)];
            assert_eq!(results, expected, "form {form}");
            assert_eq!(same(|| read(form, -1, &mut [0; 9], 0)), Err(libc::EBADF));
        }
    }

    fn reads_that_wait_for_more_than_one_byte() {
        for form in READS_WITH_FLAGS {
            let results = same(|| {
                let (near, far) = pair();
                let in_halves = |flags| {
                    send(&far, b"abcd");
                    meanwhile(|| send(&far, b"efgh"), || take(form, &near, 8, flags))
                };
                let mut results = vec![in_halves(MSG_WAITALL), in_halves(MSG_WAITALL | MSG_PEEK), take(form, &near, 8, 0)];
                let low_water = |bytes: i32| unsafe {
                    libc::setsockopt(near.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const bytes).cast(), 4)
                };
                low_water(4);
                send(&far, b"ab");
                results.push(meanwhile(|| send(&far, b"cdefgh"), || take(form, &near, 99, 0)));
                low_water(1);
                near.set_read_timeout(Some(BRIEF)).unwrap();
                send(&far, b"part");
                results.push(take(form, &near, 8, MSG_WAITALL));
                near.set_read_timeout(None).unwrap();
                send(&far, b"part");
                results.push(meanwhile(|| reset(far), || take(form, &near, 8, MSG_WAITALL)));
                (results, take(form, &near, 8, 0))
            });
            let expected = ["abcdefgh", "abcdefgh", "abcdefgh", "abcdefgh", "part", "part"].map(|text| Ok(text.into()));
            assert_eq!(results, (expected.into(), Err(libc::ECONNRESET)), "form {form}");
        }
    }

    fn a_descriptor_that_is_closed_meanwhile() {
        // The number is at once given to another socket, in one step, so that no other test can get it.
        let replace = |socket: &Socket, with: &Socket| _ = unsafe { libc::dup2(with.as_raw_fd(), socket.as_raw_fd()) };
        for form in 0..READS {
            let read = same(|| {
                let ((near, far), (other, its_peer)) = (pair(), pair());
                send(&its_peer, b"other");
                meanwhile(|| (replace(&near, &other), send(&far, b"own")).1, || take(form, &near, 9, 0))
            });
            assert_eq!(read, Ok(b"own".into()));
        }
    }

    fn writes() {
        let data = Vec::from_iter((0..BIG).map(|index| (index % 251) as u8));
        for form in 0..WRITES {
            let results = same(|| {
                let ((near, far), mut received) = (pair(), vec![0; BIG]);
                let write = || write(form, near.as_raw_fd(), &data);
                let whole = meanwhile(|| (&far).read_exact(&mut received).unwrap(), write);
                assert!(received == data);
                // The first pair's buffers may have grown to hold it all.
                let (near, _far) = pair();
                let write = || crate::calls::write(form, near.as_raw_fd(), &data);
                near.set_write_timeout(Some(BRIEF)).unwrap();
                let is_partial = write().map(|count| count < BIG);
                let timed_out = std::iter::repeat_with(write).find(Result::is_err);
                near.set_write_timeout(None).unwrap();
                near.set_nonblocking(true).unwrap();
                let refused = std::iter::repeat_with(write).find(Result::is_err);

                let (near, far) = pair();
                let write = || crate::calls::write(form, near.as_raw_fd(), &data);
                let is_cut = meanwhile(|| reset(far), write).map(|count| count < BIG);
                (whole, [is_partial, is_cut], [timed_out, refused], write().is_err())
            });
            assert_eq!(results, (Ok(BIG), [Ok(true); 2], [Some(Err(EAGAIN)); 2], true), "form {form}");
        }
    }

    fn datagrams_keep_their_bounds_and_their_senders() {
        let results = same(|| {
            let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
            far.connect(near.local_addr().unwrap()).unwrap();
            let (length, from) = meanwhile(|| _ = far.send(b"long"), || near.recv_from(&mut [0; 2]).unwrap());
            assert_eq!(from, far.local_addr().unwrap());
            for datagram in ["", "one", "two"] {
                far.send(datagram.as_bytes()).unwrap();
            }
            let near = Socket::from(near);
            (length, take(0, &near, 0, 0), [5, 9, 10].map(|form| take(form, &near, 9, MSG_WAITALL)))
        });
        assert_eq!(results, (2, Ok(vec![]), ["", "one", "two"].map(|text| Ok(text.into()))));
    }

    fn a_shutdown_ends_a_call() {
        let results = same(|| {
            let datagrams = Socket::from(UdpSocket::bind("127.0.0.1:0").unwrap());
            let received = meanwhile(|| _ = datagrams.shutdown(Shutdown::Read), || read(0, datagrams.as_raw_fd(), &mut [0], 0));
            let (near, far) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
            let data = vec![0; BIG];
            let sent = meanwhile(|| _ = far.shutdown(Shutdown::Read), || write(0, near.as_raw_fd(), &data));
            let ((_full, address), [occupant, late]) = (listener(), [(); 2].map(|()| tcp()));
            occupant.connect(&address).unwrap();
            let connected = meanwhile(|| _ = late.shutdown(Shutdown::Both), || connect(late.as_raw_fd(), &address));
            (received, sent.map(|count| count < BIG), connected)
        });
        assert_eq!(results, (Ok(0), Ok(true), Err(libc::ECONNRESET)));
    }

    fn a_peek_at_a_unix_socket_waits_for_one_byte_only() {
        let peeked = same(|| {
            let (near, far) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
            send(&far, b"ab");
            take(READS_WITH_FLAGS.start, &near, 9, MSG_PEEK | MSG_WAITALL)
        });
        assert_eq!(peeked, Ok(b"ab".into()));
    }

    fn a_pipe_is_read_and_written_as_ever() {
        let read = same(|| {
            let (reader, mut writer) = std::io::pipe().unwrap();
            meanwhile(move || writer.write_all(b"text").unwrap(), || std::io::read_to_string(reader).unwrap())
        });
        assert_eq!(read, "text");
    }

    fn polls() {
        for form in 0..POLLS {
            let [timed_out, late, ready] = same(|| {
                let ((near, far), start) = (pair(), Instant::now());
                let timed_out = poll(form, near.as_raw_fd(), 10);
                assert!(start.elapsed() >= BRIEF);
                let late = meanwhile(|| far.shutdown(Shutdown::Write).unwrap(), || poll(form, near.as_raw_fd(), 3_600_000));
                [timed_out, late, poll(form, near.as_raw_fd(), 3_600_000)]
            });
            assert_eq!([timed_out.0, late.0, ready.0], [Ok(0), Ok(1), Ok(1)], "form {form}");
            _ = same(|| poll(form, 60_000, 10));
        }
    }

    fn sleeps() {
        for form in 0..SLEEPS {
            let slept = same(|| {
                let start = Instant::now();
                (sleep(form, 10), start.elapsed() >= BRIEF)
            });
            assert_eq!(slept, (Ok(0), true), "form {form}");
        }
        assert_eq!(same(|| sleep(0, -1)), Err(libc::EINVAL));
    }

    fn accepts() {
        for form in 0..2 {
            let [late, timed_out, refused, invalid] = same(|| {
                let (listener, address) = listener();
                let late = meanwhile(|| tcp().connect(&address).unwrap(), || accept(form, listener.as_raw_fd()));
                listener.set_read_timeout(Some(BRIEF)).unwrap();
                let timed_out = accept(form, listener.as_raw_fd());
                listener.set_nonblocking(true).unwrap();
                [late, timed_out, accept(form, listener.as_raw_fd()), accept(form, tcp().as_raw_fd())]
            });
            assert_eq!((late.is_ok(), [timed_out, refused, invalid]), (true, [EAGAIN, EAGAIN, libc::EINVAL].map(Err)));
        }
    }

    fn connects() {
        let results = same(|| {
            let ((listener, address), [first, second, third]) = (listener(), [(); 3].map(|()| tcp()));
            let connect = |socket: &Socket| connect(socket.as_raw_fd(), &address);
            let mut results = vec![connect(&first), connect(&first)];
            assert!(!first.nonblocking().unwrap());
            second.set_write_timeout(Some(BRIEF)).unwrap();
            third.set_nonblocking(true).unwrap();
            results.extend([connect(&second), connect(&second), connect(&third)]);
            listener.shutdown(Shutdown::Read).unwrap();
            results.push(connect(&tcp()));
            results
        });
        let errors = [libc::EISCONN, libc::EINPROGRESS, libc::EALREADY, libc::EINPROGRESS, libc::ECONNREFUSED];
        assert_eq!((results[0], &results[1..]), (Ok(0), &errors.map(Err)[..]));

        let with_room = same(|| {
            let [listener, first, second] = [(); 3].map(|()| Socket::new(Domain::UNIX, Type::STREAM, None).unwrap());
            // The kernel picks a free name. One that was used before may live on in another test's child process.
            let address = listener.bind(&SockAddr::unix("").unwrap()).and_then(|()| listener.local_addr()).unwrap();
            listener.listen(0).and_then(|()| first.connect(&address)).unwrap();
            meanwhile(|| drop(listener.accept()), || connect(second.as_raw_fd(), &address))
        });
        assert_eq!(with_room, Ok(0));
    }

    fn look_ups() {
        assert!(!same(|| Vec::from_iter(("localhost", 80).to_socket_addrs().unwrap())).is_empty());
        let status = same(|| unsafe {
            libc::getaddrinfo(c"localhost".as_ptr(), c"no such service".as_ptr(), std::ptr::null(), &mut std::ptr::null_mut())
        });
        assert_eq!(status, libc::EAI_SERVICE);
    }
}

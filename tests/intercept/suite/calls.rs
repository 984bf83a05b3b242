//! Every form of each call, behind one signature for its family.

use libc::{c_int, c_void, iovec, pollfd, timespec};
use socket2::{Domain, SockAddr, Socket, Type};
use std::mem::zeroed;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};

unsafe extern "C" {
    fn __read_chk(fd: c_int, buffer: *mut u8, length: usize, room: usize) -> isize;
    fn __recv_chk(fd: c_int, buffer: *mut u8, length: usize, room: usize, flags: c_int) -> isize;
    fn __recvfrom_chk(
        fd: c_int,
        buffer: *mut u8,
        length: usize,
        room: usize,
        flags: c_int,
        from: *mut c_void,
        size: *mut u32,
    ) -> isize;
    fn __poll_chk(first: *mut pollfd, count: usize, millis: c_int, room: usize) -> c_int;
    fn __ppoll_chk(
        first: *mut pollfd,
        count: usize,
        time: *const timespec,
        mask: *const c_void,
        room: usize,
    ) -> c_int;
    fn thrd_sleep(time: *const timespec, left: *mut timespec) -> c_int;
}

/// A count, or an `errno`.
pub type Outcome = Result<usize, c_int>;

pub fn outcome(call: impl FnOnce() -> isize) -> Outcome {
    const UNTOUCHED: c_int = 4321;
    /// A task may have changed threads since it last used `errno`.
    #[inline(never)]
    fn swap_errno(new: c_int) -> c_int {
        unsafe { libc::__errno_location().replace(new) }
    }
    swap_errno(UNTOUCHED);
    let (returned, errno) = (call(), swap_errno(0));
    assert!(
        returned < 0 || errno == UNTOUCHED,
        "a success has set errno to {errno}"
    );
    returned.try_into().map_err(|_| errno)
}

/// The buffer as three pieces, one of them empty.
fn pieces(buffer: *const [u8]) -> [iovec; 3] {
    let (start, third) = (buffer.cast::<c_void>().cast_mut(), buffer.len() / 3);
    [(0, third), (third, 0), (third, buffer.len() - third)].map(|(offset, iov_len)| iovec {
        iov_base: start.wrapping_byte_add(offset),
        iov_len,
    })
}

fn message(pieces: &mut [iovec; 3]) -> libc::mmsghdr {
    let mut message: libc::mmsghdr = unsafe { zeroed() };
    (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (pieces.as_mut_ptr(), 3);
    message
}

/// The first five take no flags.
pub const READS: usize = 11;
pub const READS_WITH_FLAGS: std::ops::Range<usize> = 5..READS;

pub fn read(form: usize, fd: RawFd, buffer: &mut [u8], flags: c_int) -> Outcome {
    let (length, start, mut pieces) = (buffer.len(), buffer.as_mut_ptr(), pieces(buffer));
    let mut message = message(&mut pieces);
    outcome(|| unsafe {
        match form {
            0 => libc::read(fd, start.cast(), length),
            1 => __read_chk(fd, start, length, length),
            2 => libc::readv(fd, pieces.as_ptr(), 3),
            3 => libc::preadv2(fd, pieces.as_ptr(), 3, -1, 0),
            4 => libc::preadv64v2(fd, pieces.as_ptr(), 3, -1, 0),
            5 => libc::recv(fd, start.cast(), length, flags),
            6 => __recv_chk(fd, start, length, length, flags),
            7 => libc::recvfrom(fd, start.cast(), length, flags, null_mut(), null_mut()),
            8 => __recvfrom_chk(fd, start, length, length, flags, null_mut(), null_mut()),
            9 => libc::recvmsg(fd, &mut message.msg_hdr, flags),
            _ => match libc::recvmmsg(fd, &mut message, 1, flags, null_mut()) {
                1 => message.msg_len as isize,
                other => other as isize,
            },
        }
    })
}

pub const WRITES: usize = 8;

pub fn write(form: usize, fd: RawFd, buffer: &[u8]) -> Outcome {
    let (length, start, mut pieces) = (buffer.len(), buffer.as_ptr().cast(), pieces(buffer));
    let mut message = message(&mut pieces);
    outcome(|| unsafe {
        match form {
            0 => libc::write(fd, start, length),
            1 => libc::writev(fd, pieces.as_ptr(), 3),
            2 => libc::pwritev2(fd, pieces.as_ptr(), 3, -1, 0),
            3 => libc::pwritev64v2(fd, pieces.as_ptr(), 3, -1, 0),
            4 => libc::send(fd, start, length, 0),
            5 => libc::sendto(fd, start, length, 0, null(), 0),
            6 => libc::sendmsg(fd, &message.msg_hdr, 0),
            _ => match libc::sendmmsg(fd, &mut message, 1, 0) {
                1 => message.msg_len as isize,
                other => other as isize,
            },
        }
    })
}

fn to_timespec(millis: c_int) -> timespec {
    timespec {
        tv_sec: (millis / 1000).into(),
        tv_nsec: i64::from(millis % 1000) * 1_000_000,
    }
}

/// The last two are epoll's.
pub const POLLS: usize = 8;
pub const POLLS_THAT_CAN_FAIL: usize = 6;

/// Waits until `fd` can be read. Gives the count, and what the call says of `fd`.
pub fn poll(form: usize, fd: RawFd, millis: c_int) -> (Outcome, c_int) {
    let (time, mut entry) = (
        to_timespec(millis),
        pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        },
    );
    let mut timeval = libc::timeval {
        tv_sec: time.tv_sec,
        tv_usec: time.tv_nsec / 1000,
    };
    let mut event = libc::epoll_event {
        events: libc::EPOLLIN as u32,
        u64: 7,
    };
    unsafe {
        // It has room for any descriptor that a test may have.
        let mut bits = [0_u64; 1024];
        bits[fd as usize / 64] = 1 << (fd % 64);
        let (set, none) = (bits.as_mut_ptr().cast(), null_mut());
        let epoll = libc::epoll_create1(libc::EPOLL_CLOEXEC);
        libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event);
        let count = outcome(|| match form {
            0 => libc::poll(&mut entry, 1, millis),
            1 => __poll_chk(&mut entry, 1, millis, 8),
            2 => libc::ppoll(&mut entry, 1, &time, null()),
            3 => __ppoll_chk(&mut entry, 1, &time, null(), 8),
            4 => libc::select(fd + 1, set, none, none, &mut timeval),
            5 => libc::pselect(fd + 1, set, none, none, &time, null()),
            6 => libc::epoll_wait(epoll, &mut event, 1, millis),
            _ => libc::epoll_pwait(epoll, &mut event, 1, millis, null()),
        } as isize);
        libc::close(epoll);
        assert!(
            form != 4 || count != Ok(0) || timeval.tv_usec == 0,
            "select leaves the time that is left"
        );
        (
            count,
            match form {
                ..4 => entry.revents.into(),
                4 | 5 => bits[fd as usize / 64].count_ones() as c_int,
                _ => event.events as c_int,
            },
        )
    }
}

pub const SLEEPS: usize = 8;

pub fn sleep(form: usize, millis: c_int) -> Outcome {
    let time = to_timespec(millis);
    let until = |clock| unsafe {
        let mut end: timespec = zeroed();
        libc::clock_gettime(clock, &mut end);
        let nanos = end.tv_nsec + time.tv_nsec;
        (end.tv_sec, end.tv_nsec) = (
            end.tv_sec + time.tv_sec + nanos / 1_000_000_000,
            nanos % 1_000_000_000,
        );
        libc::clock_nanosleep(clock, libc::TIMER_ABSTIME, &end, null_mut())
    };
    outcome(|| unsafe {
        (match form {
            0 => libc::nanosleep(&time, null_mut()),
            1 => libc::clock_nanosleep(libc::CLOCK_REALTIME, 0, &time, null_mut()),
            2 => until(libc::CLOCK_MONOTONIC),
            3 => until(libc::CLOCK_REALTIME),
            4 => libc::usleep(millis as u32 * 1000),
            5 => thrd_sleep(&time, null_mut()),
            6 => libc::poll(null_mut(), 0, millis),
            _ => libc::pselect(0, null_mut(), null_mut(), null_mut(), &time, null()),
        }) as isize
    })
}

pub fn accept(form: usize, fd: RawFd) -> Outcome {
    let accepted = outcome(|| unsafe {
        (match form {
            0 => libc::accept(fd, null_mut(), null_mut()),
            _ => libc::accept4(fd, null_mut(), null_mut(), libc::SOCK_NONBLOCK),
        }) as isize
    })?;
    let flags = unsafe { libc::fcntl(accepted as c_int, libc::F_GETFL) };
    unsafe { libc::close(accepted as c_int) };
    Ok(flags as usize)
}

pub fn connect(fd: RawFd, address: &SockAddr) -> Outcome {
    outcome(|| unsafe { libc::connect(fd, address.as_ptr().cast(), address.len()) as isize })
}

pub fn tcp() -> Socket {
    Socket::new(Domain::IPV4, Type::STREAM, None).unwrap()
}

/// A listener that has room for one connection.
pub fn listener() -> (Socket, SockAddr) {
    let listener = tcp();
    listener
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    listener.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub fn pair() -> (Socket, Socket) {
    let ((listener, address), near) = (listener(), tcp());
    near.set_send_buffer_size(64 << 10).unwrap();
    near.connect(&address).unwrap();
    (near, listener.accept().unwrap().0)
}

//! A socket of the kernel's.
//!
//! Plain reads and writes go through rustix, since libc's are cancellation points and pay for that.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{RecvFlags, SendFlags};
use sapwood_runtime::internal::fault::{self, Site};
use sapwood_runtime::internal::simulation;
use socket2::SockAddr;

use super::{Calls, Hangup, Socket};
use crate::sys;

#[derive(Debug)]
pub(crate) struct Kernel(pub(super) socket2::Socket);

impl Calls for Kernel {
    #[inline]
    fn kernel(&self) -> &socket2::Socket {
        &self.0
    }

    fn bind(&self, address: &SockAddr) -> io::Result<()> {
        self.0.bind(address)
    }

    fn listen(&self, backlog: i32) -> io::Result<()> {
        self.0.listen(backlog)
    }

    fn accept(&self) -> io::Result<(Socket, SockAddr)> {
        simulation::check_descriptor(self.0.as_raw_fd())?;
        sys::accept(&self.0).map(|(socket, peer)| (socket.into(), peer))
    }

    fn has_backlog(&self) -> bool {
        !sys::poll(self.0.as_fd(), libc::POLLIN, 0).is_ok_and(|ready| ready & libc::POLLIN == 0)
    }

    fn connect(&self, address: &SockAddr) -> io::Result<()> {
        self.0.connect(address)
    }

    fn finish_connect(&self) -> io::Result<()> {
        let events = sys::poll(self.0.as_fd(), libc::POLLOUT, 0)?;
        if events == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        // A peer may accept, send and reset before this runs. The connect has succeeded then:
        // reads get the bytes, and after them the reset.
        if events & (libc::POLLERR | libc::POLLHUP) == 0 || sys::was_connected(&self.0) {
            return Ok(());
        }
        Err(self.take_error()?.unwrap_or(ErrorKind::NotConnected.into()))
    }

    fn local_addr(&self) -> io::Result<SockAddr> {
        self.0.local_addr()
    }

    fn peer_addr(&self) -> io::Result<SockAddr> {
        self.0.peer_addr()
    }

    fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.0.take_error()
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.0.shutdown(how)
    }

    #[inline]
    fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, buf, RecvFlags::DONTWAIT)?.0)
    }

    fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, buf, RecvFlags::DONTWAIT | RecvFlags::PEEK)?.0)
    }

    fn recv_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        sys::recv_vectored(&self.0, bufs)
    }

    #[inline]
    fn send(&self, buf: &[u8]) -> io::Result<usize> {
        let flags = SendFlags::from_bits_retain(sys::SEND_FLAGS.cast_unsigned());
        Ok(rustix::net::send(&self.0, buf, flags)?)
    }

    fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored_with_flags(bufs, sys::SEND_FLAGS)
    }

    fn replace(&self, with: &socket2::Socket) -> io::Result<()> {
        sys::replace(&self.0, with)
    }

    fn duplicate(&self) -> io::Result<OwnedFd> {
        self.0.as_fd().try_clone_to_owned()
    }

    fn unacknowledged(&self) -> Option<u64> {
        fault::inject(Site::SendQueue).ok()?;
        sys::send_queue_len(self.0.as_fd()).ok()
    }

    fn hangup(&self) -> Option<Hangup> {
        let events = sys::poll(self.0.as_fd(), libc::POLLIN | sys::INPUT_ENDED, 0).ok()?;
        // Where the end of input has no event of its own, it is known once nothing lies before it.
        let is_at_end = || events == libc::POLLIN && matches!(self.peek(&mut [0]), Ok(0));
        if events & (libc::POLLERR | libc::POLLHUP & !sys::INPUT_ENDED) != 0 {
            Some(Hangup::Gone)
        } else {
            (events & sys::INPUT_ENDED != 0 || is_at_end()).then_some(Hangup::InputEnded)
        }
    }
}

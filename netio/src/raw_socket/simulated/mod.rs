//! A socket of a simulation's [`network`].

mod connection;
mod network;

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use sapwood_runtime::internal::fault::{self, Site};
use sapwood_runtime::internal::simulation::{self, Simulation};
use sapwood_runtime::reactor::Interest;
use socket2::{Domain, SockAddr, Type};

use super::{Calls, Hangup, Socket};
use crate::sys;

/// It has a real socket that is never connected, for its number and its options.
#[derive(Debug)]
pub(crate) struct Simulated(Option<socket2::Socket>);

fn stand_in(domain: Domain) -> io::Result<Socket> {
    // A simulation has IPv6 whether or not the machine does.
    let domain = if domain == Domain::IPV6 {
        Domain::IPV4
    } else {
        domain
    };
    let socket = simulation::with_real_calls(|| sys::socket(domain, Type::STREAM))?;
    Ok(Socket::Simulated(Simulated(Some(socket))))
}

/// `None` outside a simulation.
pub(super) fn open(domain: Domain) -> Option<io::Result<Socket>> {
    simulation::with(|own| {
        stand_in(domain).inspect(|socket| _ = network::open(own, socket.as_raw_fd()))
    })
}

/// Likewise.
pub(super) fn pair() -> Option<io::Result<[Socket; 2]>> {
    simulation::with(|own| {
        let pair = [stand_in(Domain::UNIX)?, stand_in(Domain::UNIX)?];
        network::connect_pair(own, pair.each_ref().map(Socket::as_raw_fd)).map(|()| pair)
    })
}

impl Simulated {
    /// Fails once the socket has been closed, and outside its simulation.
    fn with<R>(
        &self,
        call: impl FnOnce(&Rc<network::Socket>, &Simulation) -> io::Result<R>,
    ) -> io::Result<R> {
        network::with(self.kernel().as_raw_fd(), call)
            .unwrap_or(Err(ErrorKind::NotConnected.into()))
    }

    /// The descriptor is about to be given away, and leads nowhere.
    fn fail_run(&self) {
        let why = "a simulated socket has been turned into a bare descriptor";
        network::with(self.kernel().as_raw_fd(), |_, own| own.fail(why));
    }

    fn leave(&self) {
        if let Some(kernel) = &self.0 {
            let aborts = kernel
                .linger()
                .is_ok_and(|time| time == Some(Duration::ZERO));
            network::with(kernel.as_raw_fd(), |socket, own| socket.close(own, aborts));
        }
    }
}

impl Calls for Simulated {
    fn kernel(&self) -> &socket2::Socket {
        self.0.as_ref().expect("it is there until it is given away")
    }

    fn bind(&self, address: &SockAddr) -> io::Result<()> {
        self.with(|socket, own| {
            socket.bind(own, address, self.kernel().reuse_port().unwrap_or(false))
        })
    }

    fn listen(&self, backlog: i32) -> io::Result<()> {
        self.with(|socket, _| socket.listen(backlog))
    }

    fn accept(&self) -> io::Result<(Socket, SockAddr)> {
        self.with(|listener, own| {
            let socket = stand_in(listener.local_addr()?.domain())?;
            let peer = listener.accept(own, socket.as_raw_fd())?;
            Ok((socket, peer))
        })
    }

    fn has_backlog(&self) -> bool {
        self.with(|socket, _| Ok(socket.is_ready(Interest::Read)))
            .unwrap_or(false)
    }

    fn connect(&self, address: &SockAddr) -> io::Result<()> {
        self.with(|socket, own| socket.connect(own, address))
    }

    fn finish_connect(&self) -> io::Result<()> {
        self.with(|socket, _| socket.finish_connect())
    }

    fn local_addr(&self) -> io::Result<SockAddr> {
        self.with(|socket, _| socket.local_addr())
    }

    fn peer_addr(&self) -> io::Result<SockAddr> {
        self.with(|socket, _| socket.peer_addr())
    }

    fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.with(|socket, _| Ok(socket.end().ok().and_then(|end| end.take_error())))
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.with(|socket, _| socket.end()?.shutdown(how))
    }

    fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.recv_vectored(&mut [IoSliceMut::new(buf)])
    }

    fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.with(|socket, own| {
            socket
                .end()?
                .read(own, buf.len(), true)?
                .as_slice()
                .read(buf)
        })
    }

    fn recv_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let room = bufs.iter().map(|buf| buf.len()).sum();
        self.with(|socket, own| {
            socket
                .end()?
                .read(own, room, false)?
                .as_slice()
                .read_vectored(bufs)
        })
    }

    fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.send_vectored(&[IoSlice::new(buf)])
    }

    fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.with(|socket, own| socket.end()?.write(own, bufs))
    }

    fn replace(&self, with: &socket2::Socket) -> io::Result<()> {
        self.leave();
        sys::replace(self.kernel(), with)
    }

    fn duplicate(&self) -> io::Result<OwnedFd> {
        self.fail_run();
        self.kernel().as_fd().try_clone_to_owned()
    }

    fn unacknowledged(&self) -> Option<u64> {
        fault::inject(Site::SendQueue).ok()?;
        Some(
            self.with(|socket, _| Ok(socket.end()?.unacknowledged()))
                .unwrap_or(0),
        )
    }

    fn hangup(&self) -> Option<Hangup> {
        self.with(|socket, _| Ok(socket.end().ok().and_then(|end| end.hangup())))
            .unwrap_or(Some(Hangup::Gone))
    }
}

impl From<Simulated> for OwnedFd {
    fn from(mut socket: Simulated) -> OwnedFd {
        socket.fail_run();
        socket.leave();
        socket.0.take().expect("it is given away once").into()
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.leave();
    }
}

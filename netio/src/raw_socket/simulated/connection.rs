//! A simulated connection: two streams of bytes, which end as TCP's do on Linux.
//!
//! ```text
//!   write --> [ on its way | arrived ] --> read
//!               the sender's  the receiver's
//!               send queue    receive buffer
//! ```
//!
//! Bytes arrive as there is room, at once or after a delay. A reset destroys those on their way, and
//! an end that is closed answers input with a reset. Servers lose responses in just that way, so the
//! model must keep it.
//!
//! What is written to a Unix socket arrives at once, so there a delay holds up the reader instead.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Wake;

use libc::c_int;
use parking_lot::Mutex;
use sapwood_runtime::internal::simulation::{self, Simulation};
use sapwood_runtime::reactor::Interest;
use socket2::SockAddr;

use crate::raw_socket::Hangup;

const RECEIVE_BUFFER: usize = 128 << 10;
const TCP_SEND_QUEUE: usize = 2 << 20;
const UNIX_SEND_QUEUE: usize = 64 << 10;

/// With those faults on, one call in this many is split, and one delivery in this many is delayed.
const SPLIT_ONE_IN: u8 = 2;
const DELAY_ONE_IN: u8 = 3;
/// One connection in this many is reset, within so many calls.
const RESET_ONE_IN: u8 = 4;
const RESET_WITHIN: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fin {
    Unsent,
    OnItsWay,
    Arrived,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Delay {
    None,
    Running,
    /// It has just ended, and must not be followed by another.
    Over,
}

/// One end, and what is coming to it.
struct Side {
    /// None before it is accepted and after it is closed.
    fd: Option<RawFd>,
    address: SockAddr,
    maps_to_ipv6: bool,
    input: VecDeque<u8>,
    /// How much of `input` can be read.
    arrived: usize,
    fin: Fin,
    delay: Delay,
    stopped_reading: bool,
    /// It answers input with a reset: it is closed, or on TCP shut down in both directions.
    refuses_input: bool,
    is_closed: bool,
    /// `SO_ERROR`.
    error: Option<c_int>,
    /// Whether it has become readable, and writable, since its waiters were last told.
    events: [bool; 2],
}

impl Side {
    fn on_its_way(&self) -> usize {
        self.input.len() - self.arrived
    }

    fn has_delivery(&self) -> bool {
        match self.on_its_way() {
            0 => self.fin == Fin::OnItsWay,
            _ => self.arrived < RECEIVE_BUFFER || self.refuses_input,
        }
    }
}

struct Connection {
    is_tcp: bool,
    /// False while it waits for room in the listener's backlog.
    is_established: bool,
    is_reset: bool,
    calls_until_reset: Option<u64>,
    sides: [Side; 2],
}

impl Connection {
    fn send_queue(&self) -> usize {
        if self.is_tcp {
            TCP_SEND_QUEUE
        } else {
            UNIX_SEND_QUEUE
        }
    }

    /// Moves what is on its way to side `to`, as far as there is room.
    fn deliver(&mut self, to: usize) {
        let side = &mut self.sides[to];
        if side.refuses_input && side.on_its_way() > 0 {
            return self.reset();
        }
        side.arrived = side.input.len().min(RECEIVE_BUFFER);
        if side.fin == Fin::OnItsWay && side.on_its_way() == 0 {
            side.fin = Fin::Arrived;
        }
        side.events[Interest::Read as usize] = true;
        self.sides[1 - to].events[Interest::Write as usize] = true;
    }

    fn reset(&mut self) {
        if std::mem::replace(&mut self.is_reset, true) {
            return;
        }
        for side in &mut self.sides {
            if self.is_tcp {
                side.input.truncate(side.arrived);
            }
            // What is written to a Unix socket is in the peer's buffer at once.
            side.arrived = side.input.len();
            side.events = [true; 2];
            side.error = Some(match side.fin {
                _ if !self.is_established => libc::ECONNREFUSED,
                Fin::Arrived if self.is_tcp => libc::EPIPE,
                _ => libc::ECONNRESET,
            });
        }
    }

    /// Counts a read or a write of `length` bytes, and returns how many it may move.
    fn inject_faults(&mut self, simulation: &Simulation, length: usize) -> usize {
        self.calls_until_reset = self
            .calls_until_reset
            .and_then(|calls| calls.checked_sub(1));
        if self.calls_until_reset == Some(0) {
            self.reset();
        }
        let splits = simulation.faults().splits && simulation.random().u8(..SPLIT_ONE_IN) == 0;
        if splits && length > 1 {
            simulation.magnitude(length as u64) as usize
        } else {
            length
        }
    }
}

/// One end of a connection.
#[derive(Clone)]
pub(super) struct End {
    connection: Arc<Mutex<Connection>>,
    side: usize,
}

fn error<T>(number: c_int) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(number))
}

impl End {
    /// Two ends with these addresses, which are not established yet.
    pub(super) fn pair(
        simulation: &Simulation,
        is_tcp: bool,
        addresses: [SockAddr; 2],
    ) -> [End; 2] {
        let resets = simulation.faults().resets && simulation.random().u8(..RESET_ONE_IN) == 0;
        let connection = Arc::new(Mutex::new(Connection {
            is_tcp,
            is_established: false,
            is_reset: false,
            calls_until_reset: resets.then(|| simulation.magnitude(RESET_WITHIN)),
            sides: addresses.map(|address| Side {
                fd: None,
                address,
                maps_to_ipv6: false,
                input: VecDeque::new(),
                arrived: 0,
                fin: Fin::Unsent,
                delay: Delay::None,
                stopped_reading: false,
                refuses_input: false,
                is_closed: false,
                error: None,
                events: [false; 2],
            }),
        }));
        [0, 1].map(|side| End {
            connection: connection.clone(),
            side,
        })
    }

    /// Makes a change, then the deliveries that it allows, and then tells the waiters of both ends.
    fn change<R>(&self, change: impl FnOnce(&mut Connection) -> R) -> R {
        let mut connection = self.connection.lock();
        let result = change(&mut connection);
        for to in 0..2 {
            let (is_tcp, is_reset) = (connection.is_tcp, connection.is_reset);
            let side = &mut connection.sides[to];
            if !is_reset && side.has_delivery() && !(is_tcp && self.must_wait(side, to)) {
                connection.deliver(to);
            }
        }
        let events = connection
            .sides
            .each_mut()
            .map(|side| (side.fd, std::mem::take(&mut side.events)));
        drop(connection);
        for (fd, [readable, writable]) in events {
            if let Some(fd) = fd.filter(|_| readable || writable) {
                simulation::notify(fd, readable, writable);
            }
        }
        result
    }

    /// Whether a delay holds up the input of `side`, which is number `index`. This may start one.
    fn must_wait(&self, side: &mut Side, index: usize) -> bool {
        let draw = |own: &Simulation| {
            let delays = own.faults().delays && own.random().u8(..DELAY_ONE_IN) == 0;
            delays.then(|| own.delay())
        };
        match side.delay {
            Delay::Running => {}
            Delay::Over => side.delay = Delay::None,
            Delay::None => {
                if let Some(time) = simulation::with(draw).flatten() {
                    side.delay = Delay::Running;
                    let receiver = End {
                        side: index,
                        ..self.clone()
                    };
                    simulation::wake_after(time, Arc::new(DelayTimer(receiver)).into());
                }
            }
        }
        side.delay == Delay::Running
    }

    /// Makes `fd` the descriptor that hears of this end's events.
    pub(super) fn attach(&self, fd: RawFd) {
        self.connection.lock().sides[self.side].fd = Some(fd);
    }

    /// Completes the handshake. False if the other end has given up.
    pub(super) fn establish(&self) -> bool {
        self.change(|connection| {
            let peer = &mut connection.sides[1 - self.side];
            peer.events[Interest::Write as usize] |= !connection.is_established;
            connection.is_established |= !peer.is_closed;
            connection.is_established
        })
    }

    /// Makes this end see both addresses as a socket for IPv6 does.
    pub(super) fn map_to_ipv6(&self) {
        self.connection.lock().sides[self.side].maps_to_ipv6 = true;
    }

    /// The address of side `index`, as this end sees it.
    fn address_of(&self, index: usize) -> SockAddr {
        let sides = &self.connection.lock().sides;
        match sides[index]
            .address
            .as_socket_ipv4()
            .filter(|_| sides[self.side].maps_to_ipv6)
        {
            Some(v4) => SocketAddr::from((v4.ip().to_ipv6_mapped(), v4.port())).into(),
            None => sides[index].address.clone(),
        }
    }

    pub(super) fn is_established(&self) -> bool {
        self.connection.lock().is_established
    }

    pub(super) fn local_addr(&self) -> SockAddr {
        self.address_of(self.side)
    }

    /// The other end's address, even after a reset.
    pub(super) fn origin(&self) -> SockAddr {
        self.address_of(1 - self.side)
    }

    pub(super) fn peer_addr(&self) -> io::Result<SockAddr> {
        self.check_connected().map(|()| self.origin())
    }

    fn check_connected(&self) -> io::Result<()> {
        let connection = self.connection.lock();
        if connection.is_tcp && connection.is_reset {
            error(libc::ENOTCONN)
        } else {
            Ok(())
        }
    }

    pub(super) fn take_error(&self) -> Option<io::Error> {
        let error = self.connection.lock().sides[self.side].error.take();
        error.map(io::Error::from_raw_os_error)
    }

    pub(super) fn is_ready(&self, interest: Interest) -> bool {
        let connection = self.connection.lock();
        let (own, peer) = (
            &connection.sides[self.side],
            &connection.sides[1 - self.side],
        );
        if interest == Interest::Read && !connection.is_tcp && own.delay == Delay::Running {
            return false;
        }
        connection.is_reset
            || match interest {
                Interest::Read => own.arrived > 0 || own.fin == Fin::Arrived || own.stopped_reading,
                Interest::Write => {
                    let fails =
                        peer.fin != Fin::Unsent || !connection.is_tcp && peer.stopped_reading;
                    connection.is_established
                        && (fails || peer.on_its_way() < connection.send_queue())
                }
            }
    }

    /// What has been written and has not arrived. As on Linux, a FIN counts as a byte.
    pub(super) fn unacknowledged(&self) -> u64 {
        let peer = &self.connection.lock().sides[1 - self.side];
        peer.on_its_way() as u64 + u64::from(peer.fin == Fin::OnItsWay)
    }

    pub(super) fn hangup(&self) -> Option<Hangup> {
        let connection = self.connection.lock();
        if connection.is_reset || !connection.is_tcp && connection.sides[1 - self.side].is_closed {
            return Some(Hangup::Gone);
        }
        (connection.sides[self.side].fin == Fin::Arrived).then_some(Hangup::InputEnded)
    }

    /// Takes at most `room` bytes, or with `peeks` copies them.
    pub(super) fn read(
        &self,
        simulation: &Simulation,
        room: usize,
        peeks: bool,
    ) -> io::Result<Vec<u8>> {
        self.change(|connection| {
            let mut length = room.min(connection.sides[self.side].arrived);
            if length > 0 && !peeks {
                if !connection.is_tcp && self.must_wait(&mut connection.sides[self.side], self.side)
                {
                    return error(libc::EAGAIN);
                }
                length = connection.inject_faults(simulation, length);
            }
            let own = &mut connection.sides[self.side];
            if own.arrived == 0 && room > 0 && !(connection.is_tcp && own.fin == Fin::Arrived) {
                if let Some(number) = own.error.take() {
                    return error(number);
                }
                if !connection.is_reset && !own.stopped_reading && own.fin != Fin::Arrived {
                    return error(libc::EAGAIN);
                }
            }
            let (front, back) = own.input.as_slices();
            let split = length.min(front.len());
            let bytes = [&front[..split], &back[..length - split]].concat();
            if !peeks {
                own.input.drain(..length);
                own.arrived -= length;
            }
            Ok(bytes)
        })
    }

    pub(super) fn write(
        &self,
        simulation: &Simulation,
        parts: &[io::IoSlice<'_>],
    ) -> io::Result<usize> {
        self.change(|connection| {
            let wanted: usize = parts.iter().map(|part| part.len()).sum();
            let room = connection
                .send_queue()
                .saturating_sub(connection.sides[1 - self.side].on_its_way());
            let length = connection.inject_faults(simulation, wanted.min(room));
            if connection.is_reset {
                return error(
                    connection.sides[self.side]
                        .error
                        .take()
                        .unwrap_or(libc::EPIPE),
                );
            }
            let peer = &mut connection.sides[1 - self.side];
            if peer.fin != Fin::Unsent || !connection.is_tcp && peer.stopped_reading {
                return error(libc::EPIPE);
            }
            if length == 0 && wanted > 0 {
                return error(libc::EAGAIN);
            }
            let mut left = length;
            for part in parts {
                let part = &part[..left.min(part.len())];
                peer.input.extend(part);
                left -= part.len();
            }
            Ok(length)
        })
    }

    pub(super) fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.check_connected()?;
        self.change(|connection| shut_down(connection, self.side, how));
        Ok(())
    }

    /// Ends the stream after what has been written. With unread input, or if it `aborts`, this resets
    /// the connection instead.
    pub(super) fn close(&self, aborts: bool) {
        self.change(|connection| {
            let own = &mut connection.sides[self.side];
            (own.fd, own.is_closed) = (None, true);
            if aborts || own.arrived > 0 {
                connection.reset();
            } else {
                shut_down(connection, self.side, Shutdown::Both);
            }
        });
    }
}

fn shut_down(connection: &mut Connection, side: usize, how: Shutdown) {
    let peer = &mut connection.sides[1 - side];
    if how != Shutdown::Read && peer.fin == Fin::Unsent {
        peer.fin = Fin::OnItsWay;
    }
    peer.events[Interest::Write as usize] = true;
    let stopped_writing = peer.fin != Fin::Unsent;
    let own = &mut connection.sides[side];
    own.stopped_reading |= how != Shutdown::Write;
    own.refuses_input =
        own.is_closed || connection.is_tcp && own.stopped_reading && stopped_writing;
    own.events = [true; 2];
}

/// Ends the delay of an end's input.
struct DelayTimer(End);

impl Wake for DelayTimer {
    fn wake(self: Arc<Self>) {
        let DelayTimer(receiver) = &*self;
        receiver.change(|connection| {
            let side = &mut connection.sides[receiver.side];
            side.delay = Delay::Over;
            side.events[Interest::Read as usize] = true;
        });
    }
}

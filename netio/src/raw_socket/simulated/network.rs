//! A simulation's network: its stream sockets by descriptor, its ports and paths, and its listeners.
//!
//! It lives in memory. A pair of the kernel's sockets would not do: one that is closed stays open
//! while another thread's child process holds a copy, so its peer would hear of that at a time that
//! no seed decides.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::rc::Rc;

use super::connection::End;
use sapwood_runtime::internal::simulation::{self, Simulation};
use sapwood_runtime::reactor::Interest;
use socket2::SockAddr;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=60_999;

#[derive(Default)]
struct Network {
    /// Only for looking up: the order of descriptors depends on other threads.
    sockets: RefCell<BTreeMap<RawFd, Rc<Socket>>>,
    /// The sockets that hold an address, oldest first.
    bound: RefCell<Vec<Rc<Socket>>>,
    ports_given: Cell<usize>,
}

/// A simulated socket.
pub(crate) struct Socket {
    fd: RawFd,
    role: RefCell<Role>,
}

enum Role {
    New,
    Bound(Bound),
    Stream(End),
}

struct Bound {
    address: SockAddr,
    shares_port: bool,
    /// None until it listens.
    backlog: Option<usize>,
    /// Those past the backlog have not been established.
    queue: VecDeque<End>,
}

fn os_error(number: libc::c_int) -> io::Error {
    io::Error::from_raw_os_error(number)
}

/// Calls `f` if `fd` is a socket of the caller's simulation.
#[inline(always)]
pub(crate) fn with<R>(fd: RawFd, f: impl FnOnce(&Rc<Socket>, &Simulation) -> R) -> Option<R> {
    simulation::with(|simulation| {
        let socket = simulation
            .local::<Network>()
            .sockets
            .borrow()
            .get(&fd)
            .cloned()?;
        Some(f(&socket, simulation))
    })?
}

/// Makes `fd`, which is new, a stream socket of `simulation`.
pub(crate) fn open(simulation: &Simulation, fd: RawFd) -> Rc<Socket> {
    simulation::set_sockets(simulation, |fd, interest| {
        with(fd, |socket, _| socket.is_ready(interest))
    });
    let socket = Rc::new(Socket {
        fd,
        role: RefCell::new(Role::New),
    });
    simulation
        .local::<Network>()
        .sockets
        .borrow_mut()
        .insert(fd, socket.clone());
    socket
}

/// Connects two new sockets to each other, as Unix sockets without names.
pub(crate) fn connect_pair(simulation: &Simulation, fds: [RawFd; 2]) -> io::Result<()> {
    let ends = End::pair(
        simulation,
        false,
        [SockAddr::unix("")?, SockAddr::unix("")?],
    );
    ends[0].establish();
    for (fd, end) in fds.into_iter().zip(ends) {
        open(simulation, fd).become_stream(end);
    }
    Ok(())
}

impl Network {
    /// A port that no socket is bound to. They are given in turn.
    fn free_port(&self) -> io::Result<u16> {
        let is_taken = |port| {
            let has_port = |own: &Bound| {
                own.address
                    .as_socket()
                    .is_some_and(|own| own.port() == port)
            };
            self.bound
                .borrow()
                .iter()
                .any(|socket| socket.is_bound(has_port))
        };
        let next = |_| {
            let count = self.ports_given.replace(self.ports_given.get() + 1);
            EPHEMERAL_PORTS.start() + (count % EPHEMERAL_PORTS.len()) as u16
        };
        let free = EPHEMERAL_PORTS.map(next).find(|&port| !is_taken(port));
        free.ok_or_else(|| os_error(libc::EADDRINUSE))
    }
}

/// Whether a socket that is bound to `bound` takes connections to `target`.
fn covers(bound: &SockAddr, target: &SockAddr) -> bool {
    let Some((bound, target)) = bound.as_socket().zip(target.as_socket()) else {
        return bound == target;
    };
    let covers_ip = match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => target.is_ipv4(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => true,
        ip => ip == target.ip(),
    };
    covers_ip && bound.port() == target.port()
}

impl Socket {
    fn is_bound(&self, test: impl FnOnce(&Bound) -> bool) -> bool {
        matches!(&*self.role.borrow(), Role::Bound(bound) if test(bound))
    }

    fn with_bound<R>(&self, f: impl FnOnce(&mut Bound) -> io::Result<R>) -> io::Result<R> {
        match &mut *self.role.borrow_mut() {
            Role::Bound(bound) => f(bound),
            _ => Err(os_error(libc::EINVAL)),
        }
    }

    pub(super) fn end(&self) -> io::Result<End> {
        match &*self.role.borrow() {
            Role::Stream(end) => Ok(end.clone()),
            _ => Err(os_error(libc::ENOTCONN)),
        }
    }

    fn become_stream(&self, end: End) {
        end.attach(self.fd);
        self.role.replace(Role::Stream(end));
    }

    pub(crate) fn bind(
        self: &Rc<Self>,
        simulation: &Simulation,
        address: &SockAddr,
        shares_port: bool,
    ) -> io::Result<()> {
        let network = simulation.local::<Network>();
        let address = match address.as_socket() {
            Some(ip) if ip.port() == 0 => SocketAddr::new(ip.ip(), network.free_port()?).into(),
            _ => address.clone(),
        };
        let conflicts = |other: &Bound| {
            let overlaps = covers(&other.address, &address) || covers(&address, &other.address);
            overlaps && !(shares_port && other.shares_port)
        };
        if network
            .bound
            .borrow()
            .iter()
            .any(|other| other.is_bound(conflicts))
        {
            return Err(os_error(libc::EADDRINUSE));
        }
        network.bound.borrow_mut().push(self.clone());
        self.role.replace(Role::Bound(Bound {
            address,
            shares_port,
            backlog: None,
            queue: VecDeque::new(),
        }));
        Ok(())
    }

    pub(crate) fn listen(&self, backlog: i32) -> io::Result<()> {
        // Linux queues one more than it is asked to.
        self.with_bound(|bound| Ok(bound.backlog.replace(backlog.unsigned_abs() as usize + 1)))
            .map(drop)
    }

    /// As a non-blocking `connect`.
    pub(crate) fn connect(&self, simulation: &Simulation, target: &SockAddr) -> io::Result<()> {
        let network = simulation.local::<Network>();
        let (own, target) = match target.as_socket() {
            Some(mut target) => {
                let loopback: IpAddr = if target.is_ipv4() {
                    Ipv4Addr::LOCALHOST.into()
                } else {
                    Ipv6Addr::LOCALHOST.into()
                };
                if target.ip().is_unspecified() {
                    target.set_ip(loopback);
                }
                (
                    SocketAddr::new(loopback, network.free_port()?).into(),
                    target.into(),
                )
            }
            None => (SockAddr::unix("")?, target.clone()),
        };
        let takes = |bound: &Bound| bound.backlog.is_some() && covers(&bound.address, &target);
        let mut listeners = network.bound.borrow().clone();
        listeners.retain(|socket| socket.is_bound(takes));
        let listener = simulation
            .random()
            .choice(listeners)
            .ok_or_else(|| nobody_listens(&target))?;

        let is_tcp = !target.is_unix();
        let has_room = listener.is_bound(|bound| Some(bound.queue.len()) < bound.backlog);
        if !has_room && !is_tcp {
            return Err(os_error(libc::EAGAIN));
        }
        let [near, far] = End::pair(simulation, is_tcp, [own, target]);
        self.become_stream(near);
        listener.with_bound(|bound| {
            if bound.address.is_ipv6() {
                far.map_to_ipv6();
            }
            bound.queue.push_back(far.clone());
            Ok(())
        })?;
        if !has_room {
            return Err(os_error(libc::EINPROGRESS));
        }
        far.establish();
        simulation::notify(listener.fd, true, false);
        Ok(())
    }

    /// Makes `fd`, which is new, the next connection. Returns the address of its other end.
    pub(crate) fn accept(&self, simulation: &Simulation, fd: RawFd) -> io::Result<SockAddr> {
        loop {
            let (end, next_in) = self.with_bound(|bound| {
                let end = bound
                    .queue
                    .pop_front()
                    .ok_or_else(|| os_error(libc::EAGAIN))?;
                Ok((
                    end,
                    bound
                        .backlog
                        .and_then(|backlog| bound.queue.get(backlog - 1))
                        .cloned(),
                ))
            })?;
            next_in.inspect(|end| _ = end.establish());
            if end.establish() {
                let origin = end.origin();
                open(simulation, fd).become_stream(end);
                return Ok(origin);
            }
        }
    }

    pub(crate) fn is_ready(&self, interest: Interest) -> bool {
        match &*self.role.borrow() {
            Role::New => true,
            Role::Bound(bound) => interest == Interest::Read && !bound.queue.is_empty(),
            Role::Stream(end) => end.is_ready(interest),
        }
    }

    /// How a connect that was in progress has ended.
    pub(crate) fn finish_connect(&self) -> io::Result<()> {
        let end = self.end()?;
        if end.is_established() {
            return Ok(());
        }
        Err(end.take_error().unwrap_or(ErrorKind::WouldBlock.into()))
    }

    pub(crate) fn local_addr(&self) -> io::Result<SockAddr> {
        let bound = self.with_bound(|bound| Ok(bound.address.clone()));
        bound.or_else(|_| Ok(self.end()?.local_addr()))
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SockAddr> {
        self.end()?.peer_addr()
    }

    /// Frees its descriptor's number and its address. A listener resets the connections in its
    /// backlog, and a stream that `aborts` its own.
    pub(crate) fn close(&self, simulation: &Simulation, aborts: bool) {
        let network = simulation.local::<Network>();
        network.sockets.borrow_mut().remove(&self.fd);
        match self.role.replace(Role::New) {
            Role::New => {}
            Role::Stream(end) => end.close(aborts),
            Role::Bound(bound) => {
                network
                    .bound
                    .borrow_mut()
                    .retain(|other| other.fd != self.fd);
                bound.queue.iter().for_each(|end| end.close(true));
            }
        }
    }
}

/// The kind is the kernel's. The message is for a program that meant to reach a real server.
fn nobody_listens(target: &SockAddr) -> io::Error {
    let (kind, name) = match (target.as_socket(), target.as_pathname()) {
        (Some(address), _) => (ErrorKind::ConnectionRefused, address.to_string()),
        (_, Some(path)) => (ErrorKind::NotFound, format!("{path:?}")),
        _ => (ErrorKind::ConnectionRefused, "that name".into()),
    };
    io::Error::new(kind, format!("nothing in the simulation listens on {name}"))
}

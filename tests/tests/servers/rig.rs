//! Servers to test, each with a shutdown of its own.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use sapwood::net::TcpStream;
use sapwood::serve::{self, Cap, Counters, Shutdown};
use sapwood::thread::{self, JoinHandle};
use sapwood::web::{self, Request, Response};
use sapwood_tests::{Config, assert_passed, isolated, until};

/// A limit that a test waits for.
pub const SHORT: Duration = Duration::from_millis(100);
/// A limit that the watchdog beats.
pub const LONG: Duration = Duration::from_secs(3600);
/// More than the kernel buffers for a peer that is not reading.
pub const BIG: usize = 16 << 20;
/// Less than the kernel buffers, but more than the peer's side of them holds.
pub const BUFFERED: usize = 1 << 20;
/// Room for the two large read buffers that a server may keep after one client at a time.
pub const SPARE_BUFFERS: isize = 256 << 10;

/// A loopback address that no other test uses, even in a run beside this one, so a freed port cannot
/// be taken by one of them.
pub fn unique_addr() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let (process, test) = (
        1 + std::process::id() % 8190,
        NEXT.fetch_add(1, Ordering::Relaxed),
    );
    (Ipv4Addr::from(127 << 24 | process << 11 | test), 0).into()
}

/// Runs `test` as a task in a process of its own.
pub fn alone(config: Config, test: impl FnOnce() + Send + 'static) {
    assert_passed(isolated(|| config.run(test)));
}

pub fn patient_shutdown() -> Shutdown {
    let shutdown = Shutdown::new();
    shutdown.set_grace(LONG);
    shutdown
}

pub struct Rig {
    pub addr: SocketAddr,
    pub shutdown: Shutdown,
    pub counters: Counters,
    pub gate: Gate,
    pub task: JoinHandle<io::Result<usize>>,
}

impl Rig {
    /// A bare accept loop that runs [`echo`].
    pub fn echo(cap: &Cap) -> Self {
        Self::bare(
            serve::Server::builder()
                .cap(cap)
                .shutdown(&patient_shutdown()),
            echo,
        )
    }

    pub fn bare(
        builder: serve::Builder,
        handler: impl Fn(TcpStream) + Send + Sync + 'static,
    ) -> Self {
        let server = builder.bind(unique_addr()).unwrap();
        Self {
            addr: server.local_addr().unwrap(),
            shutdown: server.shutdown().clone(),
            counters: server.counters(),
            gate: Gate::default(),
            task: thread::spawn(|| server.serve(handler)),
        }
    }

    /// A web server that runs [`route`], with no deadline but those that `configure` sets.
    pub fn web(configure: impl FnOnce(web::Builder) -> web::Builder) -> Self {
        let gate = Gate::default();
        let held = gate.clone();
        let builder = configure(web::Server::builder().timeout(LONG));
        Self {
            gate,
            ..Self::web_with(builder, move |request| route(request, &held))
        }
    }

    pub fn web_with(
        builder: web::Builder,
        handler: impl Fn(Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        Self::serving(builder, |server| server.serve(handler))
    }

    pub fn serving(
        builder: web::Builder,
        serve: impl FnOnce(web::Server) -> io::Result<usize> + Send + 'static,
    ) -> Self {
        let shutdown = patient_shutdown();
        let server = builder.shutdown(&shutdown).bind(unique_addr()).unwrap();
        Self {
            addr: server.local_addr().unwrap(),
            shutdown,
            counters: server.counters(),
            gate: Gate::default(),
            task: thread::spawn(|| serve(server)),
        }
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(self.addr).unwrap()
    }

    /// Connects, and waits until the loop has handed the connection to a task.
    pub fn admit(&self) -> TcpStream {
        let before = self.counters.admitted();
        let stream = self.connect();
        until(|| self.counters.admitted() > before);
        stream
    }

    pub fn until_inflight(&self, count: usize) {
        until(|| self.shutdown.inflight() == count);
    }

    /// Requests shutdown, and waits until the port is free.
    pub fn begin_drain(&self) {
        self.shutdown.request();
        until(|| self.shutdown.listeners() == 0);
        until_refused(self.addr);
    }

    pub fn join(self) -> io::Result<usize> {
        self.task.join().unwrap()
    }

    /// Lets a drain run out on a handler at the gate, and checks that it is reported and then ends.
    pub fn cancel_one_gated_handler(self) {
        self.gate.until_arrivals(1);
        let shutdown = self.shutdown.clone();
        shutdown.set_grace(SHORT);
        shutdown.request();
        assert_eq!(self.join().unwrap(), 1);
        assert_eq!(shutdown.drain(LONG), 0);
    }

    /// Shuts down, and checks that nothing was left.
    pub fn finish(self) {
        self.shutdown.request();
        let (shutdown, counters) = (self.shutdown.clone(), self.counters.clone());
        assert_eq!(self.join().unwrap(), 0);
        assert_eq!(
            (shutdown.listeners(), shutdown.inflight(), counters.open()),
            (0, 0, 0)
        );
    }
}

/// A child that another test is starting holds a copy of every descriptor until it calls `exec`.
pub fn until_refused(addr: SocketAddr) {
    until(|| TcpStream::connect(addr).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused));
}

pub fn echo(mut stream: impl Read + Write) {
    let mut byte = [0];
    while stream.read_exact(&mut byte).is_ok() && stream.write_all(&byte).is_ok() {}
}

#[track_caller]
pub fn assert_echoes(mut stream: impl Read + Write) {
    let mut byte = [0];
    stream.write_all(b"x").unwrap();
    stream.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"x");
}

/// Holds handlers until the test opens it.
#[derive(Clone, Default)]
pub struct Gate {
    opened: Shutdown,
    arrivals: Arc<AtomicUsize>,
}

impl Gate {
    pub fn open(&self) {
        self.opened.request();
    }

    pub fn arrivals(&self) -> usize {
        self.arrivals.load(Ordering::SeqCst)
    }

    pub fn until_arrivals(&self, count: usize) {
        until(|| self.arrivals() == count);
    }

    pub fn pass(&self) {
        self.arrivals.fetch_add(1, Ordering::SeqCst);
        let _ = self.opened.wait_within(LONG);
    }
}

fn route(request: Request, gate: &Gate) -> Response {
    Response::new(match request.uri().path() {
        "/ping" => "pong".into(),
        "/echo" => request.into_body(),
        "/big" => vec![0; BIG].into(),
        "/buffered" => vec![0; BUFFERED].into(),
        "/medium" => vec![0; 100].into(),
        "/peer" => web::peer_addr().unwrap().to_string().into(),
        "/gate" => {
            gate.pass();
            "passed".into()
        }
        _ => std::panic::resume_unwind(Box::new("no such route")),
    })
}

//! Every name goes to an injected resolver, so no query leaves the process.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use sapwood::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket, set_resolver};
use sapwood::{Runtime, blocking, fs, thread};
use sapwood_tests::{isolated, scenario, until};

use crate::{Gate, assert_passed, gives_up, leaves_workers_free, times_out};

static GATES: Mutex<Vec<&Gate>> = Mutex::new(Vec::new());
static LOOK_UPS: AtomicUsize = AtomicUsize::new(0);

fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    LOOK_UPS.fetch_add(1, SeqCst);
    let index: usize = host
        .trim_end_matches(".invalid")
        .parse()
        .map_err(|_| ErrorKind::NotFound)?;
    let gate = GATES.lock().unwrap()[index];
    gate.wait();
    Ok(vec![([127, 0, 0, 1], port).into()])
}

/// A name for the loopback address, whose look-ups hang until the gate opens.
fn slow_name() -> (String, &'static Gate) {
    static INSTALLED: OnceLock<()> = OnceLock::new();
    INSTALLED.get_or_init(|| set_resolver(resolve));
    let (mut gates, gate) = (GATES.lock().unwrap(), Gate::new());
    gates.push(gate);
    (format!("{}.invalid", gates.len() - 1), gate)
}

scenario! {
    fn a_look_up_leaves_the_workers_free() {
        let ((host, gate), listener) = (slow_name(), TcpListener::bind("127.0.0.1:0").unwrap());
        let name = format!("{host}:{}", listener.local_addr().unwrap().port());
        leaves_workers_free(|| drop(TcpStream::connect(&name).unwrap()), || gate.open());
    }

    fn a_look_up_gives_up_wherever_a_name_is_taken() {
        let ((host, gate), socket) = (slow_name(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let name = (&*host, 0);
        gives_up(|| name.to_socket_addrs());
        times_out(|| TcpStream::connect(name));
        times_out(|| TcpListener::bind(name));
        times_out(|| socket.send_to(b"x", name));
        gate.open();
        assert_eq!(TcpStream::connect("unknown.invalid:1").unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn stuck_look_ups_starve_neither_files_nor_literals() {
    assert_passed(isolated(|| {
        Runtime::builder().build().unwrap().run(|| {
            let (host, gate) = slow_name();
            thread::scope(|scope| {
                for _ in 0..600 {
                    scope.spawn(|| (&*host, 1).to_socket_addrs().unwrap());
                }
                until(|| LOOK_UPS.load(SeqCst) == 64);
                assert!(fs::exists("/").unwrap() && blocking(|| true));
                assert!(
                    "[::1]:1".to_socket_addrs().is_ok()
                        && ("127.0.0.1", 1).to_socket_addrs().is_ok()
                );
                assert_eq!(LOOK_UPS.load(SeqCst), 64);
                gate.open();
            });
        });
    }));
}

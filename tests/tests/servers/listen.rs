//! The one-line servers, which all use the process's own shutdown.

use std::net::{SocketAddr, TcpListener};

use sapwood::net::TcpStream;
use sapwood::serve::Shutdown;
use sapwood::web::{self, Request, Response};
use sapwood::{metrics, thread};
use sapwood_tests::{assert_passed, isolated, until};

use crate::client::Client;
use crate::frames::Frames;
use crate::rig::unique_addr;
use crate::tls::Identity;

fn pong(_: Request) -> Response<&'static str> {
    Response::new("pong")
}

/// These servers do not report their address, so find a free port where no other test listens.
fn free_addr() -> SocketAddr {
    let probe = TcpListener::bind(unique_addr()).unwrap();
    probe.local_addr().unwrap()
}

#[test]
fn each_serves_its_protocol_until_the_global_shutdown() {
    let child = isolated(|| {
        let identity = Identity::new();
        let file = tempfile::NamedTempFile::new().unwrap();
        let (certificate, key) = identity.pem();
        std::fs::write(&file, certificate + &key).unwrap();
        let pem = file.path().to_owned();

        let [plain, secure, h2c, scrape] = std::array::from_fn(|_| free_addr());
        let servers = [
            thread::spawn(move || web::listen(plain, pong)),
            thread::spawn(move || web::listen_tls(secure, &pem, &pem, pong)),
            thread::spawn(move || web::listen_h2c(h2c, pong)),
            thread::spawn(move || metrics::serve(scrape)),
        ];
        until(|| Shutdown::global().listeners() == servers.len());

        let connect = |addr| TcpStream::connect(addr).unwrap();
        assert_eq!(connect(plain).get("/").body, "pong");
        assert_eq!(identity.client(connect(secure), &[]).get("/").body, "pong");
        assert_eq!(Frames::open(connect(h2c), &[]).get(1, "/ping"), "pong");
        let text = connect(scrape).get("/metrics").body;
        assert!(
            text.contains("\nhttp_server_connections_admitted_total "),
            "{text}"
        );

        Shutdown::global().request();
        for server in servers {
            assert_eq!(server.join().unwrap().unwrap(), 0);
        }
    });
    assert_passed(child);
}

//! TLS: the choice of protocol, the slot of a handshake, and the PEM files.

use std::io::{self, Write};
use std::sync::{Arc, RwLock};

use rcgen::{CertifiedKey, KeyPair};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};
use sapwood::net::TcpStream;
use sapwood::serve::Cap;
use sapwood::web::{self, Tls};
use sapwood_tests::scenario;

use crate::client::Client;
use crate::frames::Frames;
use crate::rig::*;

pub struct Identity(CertifiedKey<KeyPair>);

impl Identity {
    pub fn new() -> Self {
        Self(rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap())
    }

    pub fn pem(&self) -> (String, String) {
        (self.0.cert.pem(), self.0.signing_key.serialize_pem())
    }

    pub fn serve(&self, configure: impl FnOnce(web::Builder) -> web::Builder) -> Rig {
        let (certificate, key) = self.pem();
        Rig::web(|web| configure(web.tls(load(&certificate, &key).unwrap())))
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.cert.der().clone()).unwrap();
        roots
    }

    pub fn client(
        &self,
        stream: TcpStream,
        alpn: &[&str],
    ) -> StreamOwned<ClientConnection, TcpStream> {
        #[allow(deprecated, reason = "ring is the only provider in this build")]
        let mut config = ClientConfig::builder()
            .with_root_certificates(self.roots())
            .with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
        StreamOwned::new(session.unwrap(), stream)
    }
}

pub fn load(certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Tls> {
    let directory = tempfile::tempdir()?;
    let paths = ["cert.pem", "key.pem"].map(|name| directory.path().join(name));
    std::fs::write(&paths[0], certificate)?;
    std::fs::write(&paths[1], key)?;
    Tls::from_pem_files(&paths[0], &paths[1])
}

/// Serves whichever certificate was loaded last.
#[derive(Debug)]
struct Reloading(RwLock<Tls>);

impl ResolvesServerCert for Reloading {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<rustls::sign::CertifiedKey>> {
        assert_eq!(hello.server_name(), Some("localhost"));
        self.0.read().unwrap().config().cert_resolver.resolve(hello)
    }
}

scenario! {
    fn a_certificate_is_replaced_without_a_dropped_connection() {
        let (old, new) = (Identity::new(), Identity::new());
        let tls = |identity: &Identity| load(identity.pem().0, identity.pem().1).unwrap();
        let (resolver, mut config) = (Arc::new(Reloading(tls(&old).into())), tls(&old).config().clone());
        config.cert_resolver = resolver.clone();
        let rig = Rig::web(|web| web.tls(config.into()));
        let mut before = old.client(rig.connect(), &[]);
        before.send_get("/gate");
        rig.gate.until_arrivals(1);

        *resolver.0.write().unwrap() = tls(&new);
        assert_eq!(new.client(rig.connect(), &[]).get("/ping").body, "pong");
        rig.gate.open();
        assert_eq!([before.answer().body, before.get("/ping").body], ["passed", "pong"]);
        drop(before);
        rig.finish();
    }

    #[allow(deprecated, reason = "ring is the only provider in this build")]
    fn a_handler_sees_the_certificate_that_its_client_has_proved() {
        let (server, client) = (Identity::new(), Identity::new());
        let chain = |identity: &Identity| vec![identity.0.cert.der().clone()];
        let key = |identity: &Identity| identity.0.signing_key.serialize_der().try_into().unwrap();
        let verifier = WebPkiClientVerifier::builder(client.roots().into()).build().unwrap();
        let config = ServerConfig::builder().with_client_cert_verifier(verifier);
        let builder = web::Server::builder().tls(config.with_single_cert(chain(&server), key(&server)).unwrap().into());
        let expected = chain(&client);
        let rig = Rig::web_with(builder, move |_| {
            web::Response::new((*web::peer_certificates().unwrap() == *expected).to_string().into())
        });
        let connect = |alpn: &str| {
            let config = ClientConfig::builder().with_root_certificates(server.roots());
            let mut config = config.with_client_auth_cert(chain(&client), key(&client)).unwrap();
            config.alpn_protocols = vec![alpn.into()];
            let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
            StreamOwned::new(session.unwrap(), rig.connect())
        };
        assert_eq!(connect("http/1.1").get("/").body, "true");
        assert_eq!(Frames::open(connect("h2"), &[]).get(1, "/"), "true");
        let refusal = io::read_to_string(server.client(rig.connect(), &[])).unwrap_err();
        assert!(refusal.to_string().contains("CertificateRequired"), "{refusal}");
        rig.finish();
    }

    fn a_drain_waits_for_the_rest_of_a_record() {
        let identity = Identity::new();
        let rig = identity.serve(|web| web);
        let (mut client, mut record) = (identity.client(rig.connect(), &[]), Vec::new());
        client.get("/ping");
        client.conn.writer().write_all(b"GET /ping HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        client.conn.write_tls(&mut record).unwrap();
        client.sock.write_all(&record[..9]).unwrap();
        sapwood::thread::sleep(SHORT);
        rig.begin_drain();
        client.sock.write_all(&record[9..]).unwrap();
        assert_eq!(client.answer().body, "pong");
        drop(client);
        rig.finish();
    }

    fn alpn_chooses_the_protocol() {
        let identity = Identity::new();
        let rig = identity.serve(|web| web);
        for alpn in [&[][..], &["http/1.1"]] {
            assert_eq!(identity.client(rig.connect(), alpn).get("/ping").body, "pong");
        }
        let both = identity.client(rig.connect(), &["http/1.1", "h2"]);
        assert_eq!(Frames::open(both, &[]).get(1, "/ping"), "pong");
        rig.finish();
    }

    fn a_connection_holds_its_slot_from_the_accept_until_its_handshake_fails() {
        let (identity, cap) = (Identity::new(), Cap::refuse(1));
        let rig = identity.serve(|web| web.cap(&cap));
        for junk in ["", "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00 cut short"] {
            let mut peer = rig.admit();
            assert_eq!(cap.available(), 0);
            peer.send(junk);
            drop(peer);
            rig.until_inflight(0);
            assert_eq!(cap.available(), 1);
        }
        assert_eq!(identity.client(rig.connect(), &[]).get("/ping").body, "pong");
        rig.finish();
    }

    fn past_the_cap_the_peer_reads_eof_and_not_a_server_hello() {
        let identity = Identity::new();
        let rig = identity.serve(|web| web.max_connections(1));
        let occupant = rig.admit();
        let StreamOwned { mut conn, mut sock } = identity.client(rig.connect(), &[]);
        assert!(conn.write_tls(&mut sock).unwrap() > 0);
        sock.assert_eof();
        assert_eq!(rig.counters.refused(), 1);
        drop(occupant);
        rig.finish();
    }

    fn the_handshake_has_a_deadline() {
        let rig = Identity::new().serve(|web| web.handshake_timeout(SHORT));
        let mut partial = rig.connect();
        partial.send("\x16\x03\x01\x02\x00");
        rig.connect().assert_eof();
        partial.assert_dropped();
        rig.finish();
    }

    fn a_peer_that_does_not_read_loses_its_slot() {
        let identity = Identity::new();
        let rig = identity.serve(|web| web.write_timeout(SHORT));
        let mut peer = identity.client(rig.admit(), &[]);
        peer.send_get("/big");
        rig.until_inflight(0);
        rig.finish();
    }

    fn a_drain_closes_the_silent_and_the_idle_and_answers_the_rest() {
        let identity = Identity::new();
        let rig = identity.serve(|web| web);
        let [mut shaken, mut idle, mut begun] =
            std::array::from_fn(|_| identity.client(rig.admit(), &[]));
        let mut silent = rig.admit();
        shaken.conn.complete_io(&mut shaken.sock).unwrap();
        idle.get("/ping");
        begun.send("GET /pi");

        rig.begin_drain();
        idle.assert_eof();
        silent.assert_eof();
        shaken.assert_eof();
        begun.send("ng HTTP/1.1\r\nHost: test\r\n\r\n");
        assert_eq!(begun.answer().body, "pong");
        begun.assert_eof();
        rig.finish();
    }
}

//! Starts the `serve` example on loopback and checks three things that it must survive: 10,000
//! open connections, restarts under load, and 100,000 refusals.
//!
//! Usage: `overload PATH_TO_SERVE`. The clients are plain threads with std's sockets.
//!
//! - **Hold.** Opens 10,000 connections, then has a request outstanding on all of them at once, three times.
//! - **Restart.** Hands the listener to a new process and drains the old one, 20 times, while 8 clients make
//!   one request a connection.
//! - **Flood.** With the only slot taken, reads a whole `503` on each of 100,000 connections, and keeps the
//!   latest 1,000 open.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

const OPEN_CONNECTIONS: usize = 10_000;
const RESTARTS: usize = 20;
const RESTART_CLIENTS: usize = 8;
const REFUSALS: usize = 100_000;
const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let serve = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .context("usage: overload PATH_TO_SERVE")?,
    );
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(
        maximum.is_none_or(|limit| limit > 11_000),
        "this needs `ulimit -Hn` above 11000"
    );
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;

    hold(&serve).context("holding connections")?;
    restart(&serve).context("restarting under load")?;
    flood(&serve).context("refusing connections")
}

/// Opens every connection, then has a request outstanding on all of them at once, three times.
fn hold(serve: &Path) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let addr = listener.local_addr()?;
    let server = Server::start(serve, &listener, OPEN_CONNECTIONS)?;
    let empty = server.resident_kib()?;
    let mut peers = Vec::new();
    for _ in 0..OPEN_CONNECTIONS {
        let peer = connect(addr)?;
        ping(&peer)?;
        peers.push(peer);
    }
    let start = Instant::now();
    for _ in 0..3 {
        peers.iter().try_for_each(send_ping)?;
        peers.iter().try_for_each(expect_pong)?;
    }
    let (round, full) = (start.elapsed() / 3, server.resident_kib()?);
    let start = Instant::now();
    server.drain()?;
    println!(
        "hold: {OPEN_CONNECTIONS} open, all answered in {round:.0?} a round; {:.1} KiB each; \
         drained in {:.0?}",
        (full - empty) as f64 / OPEN_CONNECTIONS as f64,
        start.elapsed()
    );
    Ok(())
}

/// Replaces the server again and again while clients make one request a connection.
fn restart(serve: &Path) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let addr = listener.local_addr()?;
    let mut server = Server::start(serve, &listener, 512)?;
    let done = AtomicBool::new(false);
    let client = || {
        let mut results = Vec::new();
        while !done.load(Ordering::Relaxed) {
            let start = Instant::now();
            results.push(
                connect(addr)
                    .and_then(|peer| ping(&peer))
                    .map(|()| start.elapsed()),
            );
        }
        results
    };
    let (replaced, results) = thread::scope(|scope| {
        let clients: Vec<_> = (0..RESTART_CLIENTS).map(|_| scope.spawn(client)).collect();
        let replaced = (0..RESTARTS).try_for_each(|_| {
            thread::sleep(Duration::from_millis(100));
            std::mem::replace(&mut server, Server::start(serve, &listener, 512)?).drain()
        });
        done.store(true, Ordering::Relaxed);
        (
            replaced,
            clients
                .into_iter()
                .flat_map(|c| c.join().unwrap())
                .collect::<Vec<_>>(),
        )
    });
    replaced?;
    server.drain()?;
    let failed = results.iter().filter(|result| result.is_err()).count();
    let slowest = results
        .iter()
        .flatten()
        .max()
        .context("no request was answered")?;
    let requests = results.len();
    println!("restart: {RESTARTS} restarts, {failed} of {requests} failed; slowest {slowest:.0?}");
    results.into_iter().try_for_each(|result| result.map(drop))
}

/// Fills the one slot, then reads a 503 from each of many connections. Each stays open until 1,000
/// more have been made, so the server's reaper is always full.
fn flood(serve: &Path) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let addr = listener.local_addr()?;
    let server = Server::start(serve, &listener, 1)?;
    let occupant = connect(addr)?;
    ping(&occupant)?;

    let (mut open, mut samples, mut descriptors) = (VecDeque::new(), Vec::new(), 0);
    for count in 1..=REFUSALS {
        let peer = connect(addr)?;
        send_ping(&peer)?;
        let answer = io::read_to_string(&peer)?;
        ensure!(
            answer.starts_with("HTTP/1.1 503") && answer.ends_with("\r\n\r\n"),
            "{answer:?}"
        );
        open.push_back(peer);
        if open.len() > 1000 {
            open.pop_front();
        }
        if count % (REFUSALS / 10) == 0 {
            samples.push(server.resident_kib()?);
            descriptors = server.process()?.fd_count()?.max(descriptors);
        }
    }
    ping(&occupant)?;
    server.drain()?;
    println!(
        "flood: {REFUSALS} whole 503s; at most {descriptors} descriptors; \
         KiB resident at each tenth: {samples:?}"
    );
    ensure!(samples[9] < samples[0] + 512, "memory grew");
    Ok(())
}

fn connect(addr: SocketAddr) -> Result<TcpStream> {
    let peer = TcpStream::connect_timeout(&addr, TIMEOUT)?;
    peer.set_read_timeout(Some(TIMEOUT))?;
    Ok(peer)
}

fn ping(peer: &TcpStream) -> Result<()> {
    send_ping(peer).and_then(|()| expect_pong(peer))
}

fn send_ping(mut peer: &TcpStream) -> Result<()> {
    Ok(peer.write_all(b"GET /ping HTTP/1.1\r\nHost: localhost\r\n\r\n")?)
}

fn expect_pong(mut peer: &TcpStream) -> Result<()> {
    let (mut answer, mut length) = ([0; 512], 0);
    while !answer[..length].ends_with(b"\r\n\r\npong") {
        let read = peer.read(&mut answer[length..])?;
        ensure!(
            read > 0,
            "got {:?}",
            String::from_utf8_lossy(&answer[..length])
        );
        length += read;
    }
    Ok(())
}

/// A `serve` process, which is killed if it has not been drained.
struct Server(Child);

impl Server {
    fn start(serve: &Path, listener: &TcpListener, cap: usize) -> Result<Self> {
        let child = Command::new(serve)
            .args([
                "--inherit",
                "--timeout-ms",
                "600000",
                "--max-connections",
                &cap.to_string(),
            ])
            .stdin(OwnedFd::from(listener.try_clone()?))
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", serve.display()))?;
        let mut server = Self(child);
        let mut line = String::new();
        BufReader::new(server.0.stdout.take().context("no output")?).read_line(&mut line)?;
        ensure!(line.starts_with("listening on"), "the server did not start");
        Ok(server)
    }

    fn process(&self) -> Result<procfs::process::Process> {
        Ok(procfs::process::Process::new(self.0.id().try_into()?)?)
    }

    fn resident_kib(&self) -> Result<u64> {
        self.process()?.status()?.vmrss.context("no VmRSS")
    }

    fn drain(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        let status = self.0.wait()?;
        ensure!(status.success(), "the server ended with {status}");
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

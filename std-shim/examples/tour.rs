//! A tour of Sapwood: ordinary blocking code, on green threads.
//!
//! ```text
//! cargo run --release --example tour
//! SAPWOOD_GREEN=0 cargo run --release --example tour   # the same code, one OS thread a task
//! ```

use sapwood::net::{TcpListener, TcpStream};
use sapwood::serve::{self, Cap, Server};
use sapwood::{Backend, Runtime, fs, thread};
use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    match tour() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tour: {error}");
            ExitCode::FAILURE
        }
    }
}

#[allow(unsafe_code, reason = "the small mode needs a promise")]
fn tour() -> Result {
    // What the builder is not told comes from the environment, the backend included.
    let runtime = Runtime::builder().build()?;
    let backend = runtime.handle().backend();
    println!("backend: {backend}");
    let tasks = match (backend, room_for_stacks()) {
        (Backend::Green, Some(room @ ..100_000)) => {
            println!("limit: before Linux 6.13, vm.max_map_count bounds the number of stacks");
            room
        }
        (Backend::Green, _) if !cfg!(debug_assertions) => 100_000,
        _ => 2_000,
    };

    runtime.run(move || {
        park_and_wake(tasks)?;
        if sapwood::Handle::current().has_own_thread_locals() {
            use_a_library(100);
        }
        echo(100)?;
        time_out(Duration::from_millis(200))?;
        refusal_and_drain()
    })?;
    drop(runtime);

    // SAFETY: these tasks use no thread-local, and hold no lock of the system's.
    let small = unsafe { Runtime::builder().migrate_started_tasks() }.build()?;
    println!("small mode: the same again, in less time and memory");
    small.run(move || park_and_wake(tasks))
}

/// parking_lot knows nothing of Sapwood, and tells threads apart by a thread-local. If tasks shared
/// those, one would walk into the lock while another sleeps in it.
fn use_a_library(count: usize) {
    let total = parking_lot::ReentrantMutex::new(std::cell::Cell::new(0));
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| {
                let held = total.lock();
                let seen = held.get();
                thread::sleep(Duration::from_micros(100));
                total.lock().set(seen + 1);
            });
        }
    });
    let total = total.into_inner().get();
    println!("library: {count} tasks slept inside a re-entrant lock, and counted to {total}");
}

/// Before Linux 6.13 a guarded stack takes two of the process's mappings. This leaves it a fifth.
fn room_for_stacks() -> Option<usize> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(['.', '-']).map(str::parse::<u32>);
    if (numbers.next()?.ok()?, numbers.next()?.ok()?) >= (6, 13) {
        return None;
    }
    let mappings = fs::read_to_string("/proc/sys/vm/max_map_count").ok()?;
    Some(mappings.trim().parse::<usize>().ok()? / 5 * 2)
}

/// Has `count` tasks parked at once, then wakes them all.
fn park_and_wake(count: usize) -> Result {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    static GO: AtomicBool = AtomicBool::new(false);

    WAITING.store(0, SeqCst);
    GO.store(false, SeqCst);
    let start = Instant::now();
    let mut tasks = Vec::new();
    for _ in 0..count {
        // As in std, `Builder::spawn` returns the error with which `thread::spawn` would panic.
        tasks.push(thread::Builder::new().spawn(|| {
            WAITING.fetch_add(1, SeqCst);
            while !GO.load(SeqCst) {
                thread::park();
            }
        })?);
    }
    // A task that has ended by now could not start. Joining it says why.
    while WAITING.load(SeqCst) < count && !tasks.iter().any(|task| task.is_finished()) {
        thread::sleep(Duration::from_millis(5));
    }
    let parking = start.elapsed();

    let start = Instant::now();
    GO.store(true, SeqCst);
    tasks.iter().for_each(|task| task.thread().unpark());
    for task in tasks {
        task.join().map_err(|_| "a task could not start")?;
    }
    let (parked, waking) = (WAITING.load(SeqCst), start.elapsed());
    println!("tasks: parked {parked} in {parking:.1?}, woke and joined them in {waking:.1?}");
    Ok(())
}

/// Serves `clients` loopback connections, with a task for each end of each.
fn echo(clients: usize) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || -> io::Result<()> {
        for stream in listener.incoming().take(clients) {
            let stream = stream?;
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
        Ok(())
    });

    let start = Instant::now();
    let calls: Vec<_> = (0..clients)
        .map(|client| thread::spawn(move || call(address, &format!("hello from client {client}"))))
        .collect();
    let mut bytes = 0;
    for call in calls {
        bytes += call.join().map_err(|_| "a client panicked")??;
    }
    let elapsed = start.elapsed();
    println!("echo: served {clients} connections on {address}, {bytes} bytes, in {elapsed:.1?}");
    Ok(())
}

/// Sends `message`, checks that it comes back, and returns its length.
fn call(address: SocketAddr, message: &str) -> Result<usize> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(message.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    let reply = io::read_to_string(stream)?;
    if reply != message {
        return Err(format!("sent {message:?} but got {reply:?} back").into());
    }
    Ok(reply.len())
}

/// Reads from a peer that never writes. The timeout ends the read, on either backend.
fn time_out(limit: Duration) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut stream = TcpStream::connect(listener.local_addr()?)?;
    let _silent_peer = listener.accept()?;

    stream.set_read_timeout(Some(limit))?;
    let start = Instant::now();
    let outcome = stream.read(&mut [0; 64]);
    let waited = start.elapsed();
    match outcome {
        // `WouldBlock` is what std reports for a socket timeout on Unix.
        Err(error) if error.kind() == ErrorKind::WouldBlock && waited >= limit => {
            println!(
                "timeout: a {limit:?} timeout ended a read from a silent peer after {waited:.1?}"
            );
            Ok(())
        }
        other => Err(format!("a read from a silent peer gave {other:?} after {waited:.1?}").into()),
    }
}

/// A server with one slot refuses a second peer, and its drain waits for the first.
fn refusal_and_drain() -> Result {
    let shutdown = serve::Shutdown::new();
    let server = Server::builder()
        .shutdown(&shutdown)
        .cap(&Cap::refuse(1))
        .bind("127.0.0.1:0")?;
    let addr = server.local_addr()?;
    let serving = thread::spawn(|| {
        server.serve(|peer| {
            let _ = peer.set_read_timeout(Some(Duration::from_secs(30)));
            let _ = io::copy(&mut &peer, &mut &peer);
        })
    });

    let mut first = TcpStream::connect(addr)?;
    let refusal = io::read_to_string(TcpStream::connect(addr)?)?;
    println!(
        "refusal: past a cap of 1, a second peer reads: {}",
        refusal.lines().next().unwrap_or_default()
    );

    shutdown.request();
    let mut echo = [0; 10];
    first.write_all(b"still here")?;
    first.read_exact(&mut echo)?;
    println!(
        "drain: the first peer is still served: {}",
        String::from_utf8_lossy(&echo)
    );
    drop(first);
    let unfinished = serving.join().map_err(|_| "the server panicked")??;
    println!("drain: ended with {unfinished} unfinished");
    Ok(())
}

//! A web server with streams, WebSocket, a cap, deadlines, metrics and a drain.
//!
//! ```text
//! cargo run --release --features full --example serve -- --metrics-addr 127.0.0.1:9090
//! curl http://127.0.0.1:8080/ping
//! ```

mod routes;
mod websocket;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use sapwood::serve::Shutdown;
use sapwood::{Runtime, metrics, thread, web};

/// Serves HTTP until SIGTERM, SIGINT or SIGHUP, then drains.
///
/// GET /ping answers pong, and GET /sleep?ms=N answers after N ms. POST /echo returns a body of up to
/// 8 MiB, and POST /count the length of any. GET /bytes?n=N sends up to 2^40 bytes, and
/// GET /events?n=N&ms=M up to 10^9 server-sent events, at most an hour apart. GET /ws is a WebSocket echo.
/// A missing, malformed or too large value gets 400.
///
/// Exits with 0 after a clean drain, and with 1 if work was left unfinished or it could not start.
#[derive(Parser)]
#[command(name = "serve")]
struct Options {
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:8080")]
    addr: String,
    /// Take the listening socket from standard input, as a successor process does
    #[arg(long, conflicts_with = "addr")]
    inherit: bool,
    /// Where to serve /metrics
    #[arg(long, value_name = "ADDR")]
    metrics_addr: Option<String>,
    /// The cap; past it HTTP/1.1 answers 503, TLS closes and h2c waits
    #[arg(long, value_name = "N", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// The deadline for each of the handshake, the head, the body, a write and idling
    #[arg(long, value_name = "MS", default_value_t = 5000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout_ms: u64,
    /// How long the drain may take
    #[arg(long, value_name = "MS", default_value_t = 15_000)]
    grace_ms: u64,
    /// Let tasks share their workers' thread-locals, which takes less memory
    #[arg(long)]
    small: bool,
    /// Speak HTTP/2 without TLS
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_key"])]
    h2c: bool,
    /// Speak TLS with this PEM certificate chain
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key",
        allow_hyphen_values = true
    )]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    // If the key itself is passed by mistake, clap must not quote it as an unknown option.
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_cert",
        allow_hyphen_values = true
    )]
    tls_key: Option<PathBuf>,
}

#[allow(unsafe_code)]
fn main() -> ExitCode {
    let options = Options::parse();
    let mut runtime = Runtime::builder();
    if options.small {
        // SAFETY: neither this program nor the server holds or lends a thread-local across a wait.
        runtime = unsafe { runtime.share_thread_locals() };
    }
    match runtime
        .build()
        .and_then(|runtime| runtime.run(|| run(options)))
    {
        Ok(0) => {
            say("drained cleanly");
            return ExitCode::SUCCESS;
        }
        Ok(unfinished) => complain(&format!("the drain ended with {unfinished} unfinished")),
        Err(error) => complain(&error),
    }
    ExitCode::FAILURE
}

fn run(options: Options) -> io::Result<usize> {
    let shutdown = Shutdown::global();
    shutdown.set_grace(Duration::from_millis(options.grace_ms));
    shutdown.on_signals()?;

    let timeout = Duration::from_millis(options.timeout_ms);
    let mut builder = web::Server::builder()
        .max_connections(options.max_connections as usize)
        .timeout(timeout)
        .on_error(|error| complain(&error.to_string()));
    let mut scheme = "http";
    if let (Some(certificate), Some(key)) = (&options.tls_cert, &options.tls_key) {
        builder = builder.tls(web::Tls::from_pem_files(certificate, key)?);
        scheme = "https";
    } else if options.h2c {
        builder = builder.h2c();
    }
    let server = if options.inherit {
        builder.adopt(io::stdin().as_fd().try_clone_to_owned()?.into())?
    } else {
        builder.bind(&options.addr)?
    };
    let scrapes = options
        .metrics_addr
        .map(|addr| metrics::builder().bind(addr))
        .transpose()?;

    say(&format!("listening on {scheme}://{}", server.local_addr()?));
    if let Some(scrapes) = scrapes {
        say(&format!(
            "metrics on http://{}/metrics",
            scrapes.local_addr()?
        ));
        thread::spawn(|| {
            scrapes
                .serve(metrics::handler)
                .inspect_err(|error| complain(error))
        });
    }
    server.serve_streaming(routes::route)
}

// `println!` panics if the reader of the log has gone, which is no reason to stop serving.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn complain(problem: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "serve: {problem}");
}

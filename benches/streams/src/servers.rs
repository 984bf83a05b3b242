//! Building, starting and watching the contestants.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::{Process, Status};

const SERVE_OPTIONS: &str = "--addr 127.0.0.1:0 --timeout-ms 600000 --max-connections 20000";

#[derive(Clone)]
pub struct Contestant {
    pub name: &'static str,
    program: PathBuf,
    options: String,
    cores: &'static str,
}

impl Contestant {
    /// The same build of the `serve` example, in the small mode.
    pub fn small(&self) -> Self {
        let (name, options) = ("small", format!("{} --small", self.options));
        Self {
            name,
            options,
            ..self.clone()
        }
    }

    pub fn on_one_core(self) -> Self {
        Self { cores: "0", ..self }
    }

    /// Builds Sapwood, hyper and Go, with the settings and in the directory of the other benchmarks.
    pub fn build_all() -> Result<[Self; 3]> {
        let benches = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let release = benches.join("target/release");
        let run = |program: &str, directory: &str, arguments: &str| {
            let status = Command::new(program)
                .args(arguments.split(' '))
                .current_dir(benches.join(directory))
                .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
                .env("CARGO_PROFILE_RELEASE_DEBUG", "line-tables-only")
                .status();
            let status = status.with_context(|| format!("cannot run {program}"))?;
            ensure!(status.success(), "`{program} {arguments}` failed");
            Ok(())
        };
        let go = "build -buildvcs=false -o ../../target/release/bench-go-http ./http";
        run("go", "contestants/go", go)?;
        for what in [
            "--package bench-tokio",
            "--manifest-path ../std-shim/Cargo.toml --features full --example serve",
        ] {
            let arguments = format!("build --release --target-dir target {what}");
            run(env!("CARGO"), ".", &arguments)?;
        }
        let other = |name, program, options: &str| Self {
            name,
            program: release.join(program),
            options: options.into(),
            cores: "0,1",
        };
        Ok([
            other("Sapwood", "examples/serve", SERVE_OPTIONS),
            other("hyper", "bench-tokio", "http-server"),
            other("Go", "bench-go-http", ""),
        ])
    }

    pub fn start(&self) -> Result<Server> {
        let child = Command::new("taskset")
            .args(["-c", self.cores])
            .arg(&self.program)
            .args(self.options.split_whitespace())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        let mut server = Server {
            child,
            addr: ([127, 0, 0, 1], 0).into(),
        };
        let mut line = String::new();
        let output = server.child.stdout.take().context("no output")?;
        BufReader::new(output).read_line(&mut line)?;
        let port = line.trim().rsplit(':').next().unwrap_or_default().parse();
        (server.addr).set_port(port.with_context(|| format!("{} did not start", self.name))?);
        Ok(server)
    }
}

/// A running contestant, which is killed when this is dropped.
pub struct Server {
    child: Child,
    pub addr: SocketAddr,
}

impl Server {
    pub fn cpu_time(&self) -> Result<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.child.id().try_into()?))?;
        Ok(clock.now()?.into())
    }

    pub fn resident_kib(&self) -> Result<f64> {
        Ok(self.status()?.vmrss.context("no VmRSS")? as f64)
    }

    pub fn peak_kib(&self) -> Result<f64> {
        Ok(self.status()?.vmhwm.context("no VmHWM")? as f64)
    }

    fn status(&self) -> Result<Status> {
        Ok(Process::new(self.child.id().try_into()?)?.status()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

//! Building the contestants' programs, and the commands that start them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::contestant::Contestant;
use crate::experiment::{Experiment, Method, Protocol};

pub const BENCHES: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Program {
    /// A package of this workspace.
    Package(&'static str),
    Go,
    /// Sapwood's `serve` example.
    Serve,
    Wrk,
}

const TOKIO: Program = Program::Package("bench-tokio");

impl Program {
    fn of(experiment: &Experiment, contestant: Contestant) -> Program {
        let http = matches!(
            experiment.method,
            Method::Wrk | Method::Paced | Method::Load(Protocol::Http, _)
        );
        match contestant {
            Contestant::Sapwood if http => Program::Serve,
            Contestant::Sapwood if experiment.section() == "simulation" => {
                Program::Package("bench-simulation")
            }
            Contestant::Sapwood | Contestant::Small => Program::Package("bench-sapwood"),
            Contestant::Go => Program::Go,
            Contestant::Tokio => TOKIO,
            Contestant::May => Program::Package("bench-may"),
            Contestant::Threads => Program::Package("bench-threads"),
        }
    }

    fn all_for(experiment: &Experiment, contestant: Contestant) -> impl Iterator<Item = Program> {
        let load = match experiment.method {
            Method::Client | Method::Load(..) => Some(TOKIO),
            Method::Wrk => Some(Program::Wrk),
            Method::Alone | Method::Idle | Method::Paced => None,
        };
        load.into_iter()
            .chain([Program::of(experiment, contestant)])
    }

    fn path(self) -> PathBuf {
        let release = Path::new(BENCHES).join("target/release");
        match self {
            Program::Package(name) => release.join(name),
            Program::Go => release.join("bench-go"),
            Program::Serve => release.join("examples/serve"),
            Program::Wrk => "wrk".into(),
        }
    }

    /// Returns why the program cannot be had, if it cannot.
    fn build(self) -> Result<Option<&'static str>> {
        let cargo = |arguments: &str| {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(BENCHES);
            cargo.args(["build", "--release", "--target-dir", "target"]);
            cargo.args(arguments.split(' '));
            cargo
        };
        let mut command = match self {
            Program::Package(name) => cargo(&format!("--package {name}")),
            Program::Serve => {
                let mut cargo =
                    cargo("--manifest-path ../std-shim/Cargo.toml --features full --example serve");
                cargo.env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1");
                cargo.env("CARGO_PROFILE_RELEASE_DEBUG", "line-tables-only");
                cargo
            }
            Program::Go if is_absent("go") => return Ok(Some("go is not on PATH")),
            Program::Go => {
                let mut go = Command::new("go");
                go.current_dir(Path::new(BENCHES).join("contestants/go"));
                go.args(["build", "-buildvcs=false", "-o"]).arg(self.path());
                go
            }
            Program::Wrk => return Ok(is_absent("wrk").then_some("wrk is not on PATH")),
        };
        let status = command.status().with_context(|| format!("{command:?}"))?;
        ensure!(status.success(), "{command:?} failed");
        Ok(None)
    }
}

fn is_absent(tool: &str) -> bool {
    let usage = Command::new(tool).output();
    usage.is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// The programs built so far, each with the reason if it is missing.
#[derive(Default)]
pub struct Programs(HashMap<Program, Option<&'static str>>);

impl Programs {
    pub fn build_for(&mut self, experiment: &Experiment, contestant: Contestant) -> Result<()> {
        for program in Program::all_for(experiment, contestant) {
            if let Entry::Vacant(entry) = self.0.entry(program) {
                entry.insert(program.build()?);
            }
        }
        Ok(())
    }

    pub fn missing(&self, experiment: &Experiment, contestant: Contestant) -> Option<&'static str> {
        Program::all_for(experiment, contestant).find_map(|program| self.0[&program])
    }
}

/// The contestant's own process in an experiment.
pub fn contestant(experiment: &Experiment, contestant: Contestant) -> Command {
    let program = Program::of(experiment, contestant);
    let mut command = Command::new(program.path());
    if program == Program::Serve {
        command.args(["--addr", "127.0.0.1:0"]);
    } else if experiment.method == Method::Client {
        command.arg("echo-server");
    } else {
        command.args(experiment.arguments(contestant));
    }
    if contestant == Contestant::Small {
        command.arg("--small");
    }
    command
}

pub fn echo_client() -> Command {
    Command::new(TOKIO.path())
}

pub fn wrk() -> Command {
    Command::new(Program::Wrk.path())
}

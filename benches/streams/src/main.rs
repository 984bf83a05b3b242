//! Measures the `serve` example beside hyper on tokio and Go's net/http, on loopback: large bodies,
//! idle connections and small requests. docs/performance.md has the method.

mod client;
mod servers;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::client::Client;
use crate::servers::{Contestant, Server};

const LARGE_BODY: usize = 2 << 30;
/// How long connections are left idle before their memory is measured.
const REST: Duration = Duration::from_millis(1500);

/// Needs Linux, go, taskset and wrk on PATH, and `ulimit -Hn` above 10,100.
#[derive(Parser)]
struct Options {
    /// How many times to measure each speed. Memory for connections is measured once
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Run only the checks whose titles contain this
    #[arg(default_value = "")]
    filter: String,
}

/// A check's figures for one run. The first is the one that is compared.
type Figures = Vec<(f64, &'static str)>;

fn main() -> Result<()> {
    let options = Options::parse();
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;

    let all = Contestant::build_all()?;
    let [sapwood, hyper, go] = all.clone();
    let held = [sapwood.clone(), sapwood.small(), go];
    let pinged = [sapwood, hyper];
    let apart = pinged.clone().map(Contestant::on_one_core);

    type Check<'a> = (
        &'a str,
        &'a [Contestant],
        u16,
        fn(&Server) -> Result<Figures>,
    );
    let checks: [Check<'_>; 6] = [
        ("2 GiB upload", &all, options.rounds, |server| {
            transfer(server, Client::upload)
        }),
        ("2 GiB download", &all, options.rounds, |server| {
            transfer(server, Client::download)
        }),
        ("10,000 idle connections", &held, 1, |server| {
            hold(server, 10_000, Client::ping)
        }),
        (
            "2,000 idle connections, after 1 MiB each way",
            &held,
            1,
            |server| {
                hold(server, 2000, |client| {
                    client
                        .upload(1 << 20)
                        .and_then(|()| client.download(1 << 20))
                })
            },
        ),
        (
            "/ping, sharing two cores with wrk",
            &pinged,
            options.rounds,
            |server| wrk(server, "0,1"),
        ),
        (
            "/ping, on one core and wrk on the other",
            &apart,
            options.rounds,
            |server| wrk(server, "1"),
        ),
    ];
    for (title, contestants, rounds, measure) in checks {
        if title.contains(&options.filter) {
            println!("{title}");
            compare(contestants, rounds, measure).context(title.to_owned())?;
        }
    }
    Ok(())
}

/// Gives each contestant a new process in each round, in an order that rotates, and prints medians.
fn compare(
    contestants: &[Contestant],
    rounds: u16,
    measure: fn(&Server) -> Result<Figures>,
) -> Result<()> {
    let mut runs = vec![Vec::new(); contestants.len()];
    for round in 0..usize::from(rounds) {
        for turn in 0..contestants.len() {
            let index = (round + turn) % contestants.len();
            let server = contestants[index].start()?;
            Client::connect(server.addr)?.ping()?;
            runs[index].push(measure(&server).context(contestants[index].name)?);
        }
    }
    for (index, (contestant, own)) in contestants.iter().zip(&runs).enumerate() {
        print!("  {:8}", contestant.name);
        for (column, (_, unit)) in own[0].iter().enumerate() {
            print!("{:9.2} {unit}", median(own.iter().map(|run| run[column].0)));
        }
        if index > 0 {
            let ratio = |column: usize| {
                let rounds = runs[0].iter().zip(own);
                median(rounds.map(|(ours, theirs)| ours[column].0 / theirs[column].0))
            };
            print!("    Sapwood: {:.2}x, CPU {:.2}x", ratio(0), ratio(1));
        }
        println!();
    }
    Ok(())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn transfer(server: &Server, run: fn(&mut Client, usize) -> Result<()>) -> Result<Figures> {
    let mut client = Client::connect(server.addr)?;
    let (resident, cpu, start) = (server.resident_kib()?, server.cpu_time()?, Instant::now());
    run(&mut client, LARGE_BODY)?;
    let gib = (LARGE_BODY >> 30) as f64;
    Ok(vec![
        (gib / start.elapsed().as_secs_f64(), "GiB/s"),
        ((server.cpu_time()? - cpu).as_secs_f64(), "s of CPU"),
        ((server.peak_kib()? - resident) / 1024.0, "MiB grown"),
    ])
}

fn hold(server: &Server, count: u32, work: fn(&mut Client) -> Result<()>) -> Result<Figures> {
    let (resident, cpu) = (server.resident_kib()?, server.cpu_time()?);
    let mut clients = Vec::new();
    for _ in 0..count {
        let mut client = Client::connect(server.addr)?;
        work(&mut client)?;
        clients.push(client);
    }
    std::thread::sleep(REST);
    let (grown, cpu) = (server.resident_kib()? - resident, server.cpu_time()? - cpu);
    // They must all have been open.
    clients.iter_mut().try_for_each(Client::ping)?;
    Ok(vec![
        (grown / f64::from(count), "KiB each"),
        ((cpu / count).as_secs_f64() * 1e6, "µs of CPU each"),
    ])
}

fn wrk(server: &Server, cores: &str) -> Result<Figures> {
    let cpu = server.cpu_time()?;
    let output = Command::new("taskset")
        .args(["-c", cores, "wrk"])
        .args([
            "-t1",
            "-c64",
            "-d1s",
            &format!("http://{}/ping", server.addr),
        ])
        .output()
        .context("cannot run wrk")?;
    let (cpu, report) = (server.cpu_time()? - cpu, String::from_utf8(output.stdout)?);
    ensure!(
        !report.contains("Non-2xx") && !report.contains("Socket errors"),
        "{report}"
    );
    let figure = |find: fn(&str) -> Option<&str>| -> Result<f64> {
        let text = report.lines().find_map(find);
        Ok(text
            .with_context(|| format!("wrk said {report:?}"))?
            .trim()
            .parse()?)
    };
    let rate = figure(|line| line.strip_prefix("Requests/sec:"))?;
    let requests = figure(|line| Some(line.split_once(" requests in ")?.0))?;
    Ok(vec![
        (rate / 1000.0, "thousand a second"),
        (cpu.as_secs_f64() * 1e6 / requests, "µs of CPU each"),
    ])
}

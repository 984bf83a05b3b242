//! Builds the contestants, runs each experiment for each of them, and prints the comparison.
//!
//! `catalog` says what is measured, `measure` takes one sample, `results` compares samples, and
//! `table`, `chart` and `publish` present them.

mod catalog;
mod chart;
mod child;
mod contestant;
mod experiment;
mod load;
mod measure;
mod programs;
mod publish;
mod results;
mod squeeze;
mod table;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::contestant::Contestant;
use crate::experiment::Experiment;
use crate::load::FullLoad;
use crate::programs::Programs;
use crate::results::{Outcome, Record, Results};

/// Runs Sapwood beside Go, tokio, may and OS threads.
///
/// Exits non-zero if a run fails or gives a wrong result, but not for a missed target.
#[derive(Parser)]
struct Options {
    /// Run the experiments whose name contains one of these, such as `main/` or `echo`
    filters: Vec<String>,
    /// Runs of each contestant in each experiment
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these contestants
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    only: Vec<Contestant>,
    /// One short round at small sizes, to check that everything works
    #[arg(long, conflicts_with = "rounds")]
    quick: bool,
    /// Replace these experiments' figures in docs/performance.md and its chart
    #[arg(long, conflicts_with_all = ["only", "quick"])]
    write: bool,
    /// List the experiments and the arguments that the contestants get
    #[arg(long)]
    list: bool,
    /// Be the process that keeps one core busy
    #[arg(long, hide = true)]
    spin: bool,
}

impl Options {
    fn selects(&self, experiment: &Experiment) -> bool {
        let mut filters = self.filters.iter();
        self.filters.is_empty() || filters.any(|filter| experiment.name.contains(filter))
    }

    fn contestants(&self, experiment: &Experiment) -> Vec<Contestant> {
        let all = experiment.contestants.iter().copied();
        all.filter(|one| self.only.is_empty() || self.only.contains(one))
            .collect()
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if options.spin {
        squeeze::spin();
        return Ok(ExitCode::SUCCESS);
    }
    let mut experiments = catalog::all();
    experiments.retain(|one| options.selects(one) && !options.contestants(one).is_empty());
    ensure!(
        !experiments.is_empty(),
        "no experiment matches; --list shows them"
    );
    if options.list {
        for one in &experiments {
            let arguments = one.arguments(Contestant::Sapwood);
            println!("{:32} {}", one.name, arguments.join(" "));
        }
        return Ok(ExitCode::SUCCESS);
    }

    let mut programs = Programs::default();
    for experiment in &mut experiments {
        if options.quick {
            experiment.shorten();
        }
        for contestant in options.contestants(experiment) {
            programs.build_for(experiment, contestant)?;
        }
    }

    if options.quick {
        println!("A quick check: no run has over 1,000 tasks, whatever its row says.");
    }
    let start = Instant::now();
    let mut results = Results::new();
    for (index, experiment) in experiments.iter().enumerate() {
        eprint!("[{}/{}] {} ", index + 1, experiments.len(), experiment.name);
        let record = run(experiment, &options, &programs)?;
        eprintln!(" {} s", start.elapsed().as_secs());
        print!("{}", table::text(experiment, &record));
        if options.write {
            publish::update(experiment, &record)?;
        }
        results.insert(experiment.name.clone(), record);
    }
    print!("{}", table::summary(&experiments, &results));
    Ok(ExitCode::from(u8::from(
        results.values().any(Record::has_failure),
    )))
}

/// Interleaves the contestants, so that a slow spell of the machine falls on all of them.
fn run(experiment: &Experiment, options: &Options, programs: &Programs) -> Result<Record> {
    let mut order = options.contestants(experiment);
    let mut record = Record::new()?;
    let mut full_load = FullLoad::default();
    for _ in 0..options.rounds.min(experiment.most_rounds) {
        for &contestant in &order {
            let entry = record.outcomes.entry(contestant);
            let outcome = entry.or_insert_with(|| match programs.missing(experiment, contestant) {
                Some(reason) => Outcome::Skipped(reason.to_owned()),
                None => Outcome::Measured(Vec::new()),
            });
            if let Outcome::Measured(samples) = outcome {
                eprint!(".");
                match measure::once(experiment, contestant, &mut full_load) {
                    Ok(sample) => samples.push(sample),
                    Err(error) => *outcome = Outcome::Failed(format!("{error:#}")),
                }
            }
        }
        order.rotate_left(1);
    }
    record.compare_checksums();
    Ok(record)
}

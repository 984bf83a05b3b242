//! Samples, and what they say about a target.

use std::collections::BTreeMap;

use anyhow::Result;
use procfs::{CpuInfo, Current, KernelVersion};
use serde::{Deserialize, Serialize};

use crate::contestant::Contestant;
use crate::experiment::{Row, Target};

/// The figures of one run, by name.
pub type Sample = BTreeMap<String, f64>;
/// By the name of the experiment.
pub type Results = BTreeMap<String, Record>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Measured(Vec<Sample>),
    Skipped(String),
    Failed(String),
}

/// All the rounds of one experiment. Figures are compared only within a record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub machine: String,
    pub outcomes: BTreeMap<Contestant, Outcome>,
}

pub struct Summary {
    pub median: f64,
    /// Half the range as a share of the median, where there is one.
    pub spread: Option<f64>,
}

impl Summary {
    fn of(values: impl Iterator<Item = f64>) -> Option<Summary> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (count, range) = (values.len(), values.last()? - values.first()?);
        let median = values[(count - 1) / 2].midpoint(values[count / 2]);
        let spread = (count > 1 && median > 0.0).then(|| range / 2.0 / median);
        Some(Summary { median, spread })
    }
}

/// How one kind of Sapwood task did in one row.
pub struct Verdict {
    /// The best peer, and the median over the rounds of Sapwood's figure over that peer's.
    pub ratio: Option<(Contestant, f64)>,
    pub target: Target,
    /// `None` without a target, or without a peer to hold it against.
    pub met: Option<bool>,
}

impl Record {
    pub fn new() -> Result<Record> {
        let (cpu, kernel) = (CpuInfo::current()?, KernelVersion::current()?);
        let machine = format!(
            "{} cores of {}, Linux {}.{}",
            std::thread::available_parallelism()?,
            cpu.model_name(0).unwrap_or(std::env::consts::ARCH),
            kernel.major,
            kernel.minor,
        );
        let outcomes = BTreeMap::new();
        Ok(Record { machine, outcomes })
    }

    pub fn samples(&self, contestant: Contestant) -> &[Sample] {
        match self.outcomes.get(&contestant) {
            Some(Outcome::Measured(samples)) => samples,
            _ => &[],
        }
    }

    pub fn has_failure(&self) -> bool {
        let mut outcomes = self.outcomes.values();
        outcomes.any(|outcome| matches!(outcome, Outcome::Failed(_)))
    }

    /// Fails every contestant that did not compute what the first one did.
    pub fn compare_checksums(&mut self) {
        let mut first = None;
        for outcome in self.outcomes.values_mut() {
            if let Outcome::Measured(samples) = outcome {
                let mut sums = samples.iter().map(|sample| sample.get("checksum").copied());
                if sums.any(|sum| sum != *first.get_or_insert(sum)) {
                    *outcome = Outcome::Failed("its checksum differs from the others'".to_owned());
                }
            }
        }
    }

    fn values(&self, contestant: Contestant, figure: &str) -> impl Iterator<Item = f64> {
        let samples = self.samples(contestant).iter();
        samples.filter_map(move |sample| sample.get(figure).copied())
    }

    pub fn summary(&self, contestant: Contestant, figure: &str) -> Option<Summary> {
        Summary::of(self.values(contestant, figure))
    }

    /// Compares round by round, since the machine's speed changes by more between rounds than in one.
    fn ratio(&self, ours: Contestant, peer: Contestant, figure: &str) -> Option<f64> {
        let rounds = self.values(ours, figure).zip(self.values(peer, figure));
        Some(Summary::of(rounds.map(|(ours, theirs)| ours / theirs))?.median)
    }

    pub fn verdict(&self, row: &Row, sapwood: Contestant) -> Option<Verdict> {
        let median = |contestant| Some(self.summary(contestant, &row.figure)?.median);
        let ours = median(sapwood)?;
        let peers = row.against.iter();
        let ratio = peers
            .filter_map(|&peer| Some((peer, median(peer)?)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .filter(|&(_, best)| best > 0.0)
            .and_then(|(peer, _)| Some((peer, self.ratio(sapwood, peer, &row.figure)?)));
        let target = match sapwood {
            Contestant::Small => row.small,
            _ => row.default,
        };
        let met = match target {
            Target::Reported => None,
            Target::Times(most) => ratio.map(|(_, ratio)| ratio <= most),
            Target::AtMost(most) => Some(ours <= most),
        };
        Some(Verdict { ratio, target, met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contestant::Contestant::{Go, May, Sapwood, Small, Tokio};

    fn record(figure: &str, runs: &[(Contestant, &[f64])]) -> Record {
        let mut record = Record::new().unwrap();
        for (contestant, values) in runs {
            let samples = values.iter().map(|&value| [(figure.into(), value)].into());
            let outcome = Outcome::Measured(samples.collect());
            record.outcomes.insert(*contestant, outcome);
        }
        record
    }

    #[test]
    fn each_kind_of_task_is_held_to_its_own_target_against_the_best_peer_round_by_round() {
        let runs: [(_, &[_]); _] = [
            (Sapwood, &[540.0, 60.0, 500.0]),
            (Small, &[50.0, 60.0, 63.0]),
            (Go, &[1.0, 200.0, 300.0]),
            (May, &[900.0, 100.0, 90.0]),
        ];
        let record = record("wall_ns", &runs);
        let row = Row::time("").targets(Target::Times(1.0), Target::Times(0.5));
        for (sapwood, met) in [(Sapwood, true), (Small, false)] {
            let verdict = record.verdict(&row, sapwood).unwrap();
            assert!(verdict.ratio == Some((May, 0.6)));
            assert_eq!(verdict.met, Some(met));
        }
    }

    #[test]
    fn a_ratio_is_not_met_for_want_of_peers() {
        let record = record("wall_ns", &[(Sapwood, &[1.0])]);
        let row = Row::time("").target(Target::Times(1.0));
        assert_eq!(record.verdict(&row, Sapwood).unwrap().met, None);
    }

    #[test]
    fn a_different_checksum_in_any_round_is_a_failure() {
        let mut record = record("checksum", &[(Go, &[7.0, 7.0]), (Tokio, &[7.0, 8.0])]);
        record.compare_checksums();
        assert!(record.has_failure());
        assert_eq!(
            (record.samples(Go).len(), record.samples(Tokio).len()),
            (2, 0)
        );
    }
}

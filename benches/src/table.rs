//! Results as text, for the terminal and for Markdown.

use std::collections::BTreeSet;

use crate::contestant::{Contestant, SAPWOOD};
use crate::experiment::{Experiment, Row, Target, Unit};
use crate::results::{Outcome, Record, Results, Verdict};

/// A whole number with commas.
pub fn grouped(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

fn quantity(value: f64, unit: Unit) -> String {
    let (value, suffix) = match unit {
        Unit::Bytes => return grouped(value) + " B",
        Unit::Count => return grouped(value),
        Unit::Ratio => return format!("{value:.3}×"),
        Unit::Nanos if value == 0.0 => return "0".to_owned(),
        Unit::Nanos if value < 1e3 => (value, "ns"),
        Unit::Nanos if value < 1e6 => (value / 1e3, "µs"),
        Unit::Nanos => (value / 1e6, "ms"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {suffix}")
}

/// What there is to say of one contestant in one row, the figure first.
fn cell(experiment: &Experiment, row: &Row, record: &Record, who: Contestant) -> Vec<String> {
    let Some(summary) = record.summary(who, &row.figure) else {
        let word = match record.outcomes.get(&who) {
            Some(Outcome::Skipped(_)) => "skipped",
            Some(Outcome::Failed(_)) => "FAILED",
            _ => "–",
        };
        return vec![word.to_owned()];
    };
    let mut parts = vec![quantity(summary.median, row.unit)];
    if let Some(spread) = summary.spread {
        parts[0] += &format!(" ±{:.0}%", spread * 100.0);
    }
    parts.extend(row.beside.and_then(|(caption, figure, unit)| {
        let median = record.summary(who, figure)?.median;
        Some(format!("{caption} {}", quantity(median, unit)))
    }));
    let reduced = experiment.reduced(who);
    parts.extend(reduced.map(|tasks| format!("of {}", grouped(tasks as f64))));
    parts
}

fn judgement(row: &Row, verdict: &Verdict) -> Vec<String> {
    let ratio = verdict.ratio.iter();
    let mut parts =
        Vec::from_iter(ratio.map(|(peer, ratio)| format!("{ratio:.2}× {}", peer.label())));
    let limit = match verdict.target {
        Target::Reported => return parts,
        Target::Times(most) => format!("{most:?}×"),
        Target::AtMost(most) => quantity(most, row.unit),
    };
    parts.push(match verdict.met {
        Some(true) => format!("≤ {limit} met"),
        Some(false) => format!("≤ {limit} MISSED"),
        None => format!("≤ {limit} needs a peer"),
    });
    parts
}

/// One experiment, with a line a contestant.
pub fn text(experiment: &Experiment, record: &Record) -> String {
    let mut lines = Vec::new();
    for row in &experiment.rows {
        lines.push(format!("  {}", row.label));
        for (&who, outcome) in &record.outcomes {
            let mut parts = cell(experiment, row, record, who);
            if let Outcome::Skipped(why) | Outcome::Failed(why) = outcome {
                parts.push(why.clone());
            }
            let verdict = record.verdict(row, who).filter(|_| SAPWOOD.contains(&who));
            parts.extend(verdict.iter().flat_map(|verdict| judgement(row, verdict)));
            let columns = String::from_iter(parts.iter().map(|part| format!("{part:17} ")));
            lines.push(format!("    {:19}{}", who.label(), columns.trim_end()));
        }
    }
    lines.join("\n") + "\n"
}

/// Each row of those `experiments` that have a record.
pub fn rows<'a>(
    experiments: &'a [Experiment],
    results: &'a Results,
) -> impl Iterator<Item = (&'a Experiment, &'a Row, &'a Record)> {
    let recorded = experiments
        .iter()
        .filter_map(|one| Some((one, results.get(&one.name)?)));
    recorded.flat_map(|(one, record)| one.rows.iter().map(move |row| (one, row, record)))
}

/// The count of targets met, then each miss and failure.
pub fn summary(experiments: &[Experiment], results: &Results) -> String {
    let (mut met, mut missed) = (0, Vec::new());
    for (experiment, row, record) in rows(experiments, results) {
        for &who in SAPWOOD {
            match record.verdict(row, who) {
                Some(verdict) if verdict.met == Some(false) => {
                    let figure = cell(experiment, row, record, who).remove(0);
                    let words = judgement(row, &verdict).join(", ");
                    missed.push(format!(
                        "  {:32}{:19}{figure:17} {words}\n",
                        experiment.name,
                        who.label()
                    ));
                }
                Some(verdict) if verdict.met == Some(true) => met += 1,
                _ => {}
            }
        }
    }
    let mut text = format!("\n{met} of {} targets met\n", met + missed.len()) + &missed.concat();
    for (name, _) in results.iter().filter(|(_, record)| record.has_failure()) {
        text += &format!("  {name} had a run that FAILED\n");
    }
    text
}

/// One section, with a column a contestant.
pub fn markdown(section: &[Experiment], results: &Results) -> String {
    let rows = Vec::from_iter(rows(section, results));
    if rows.is_empty() {
        return "Not measured.\n".to_owned();
    }
    let columns = BTreeSet::from_iter(section.iter().flat_map(|one| one.contestants).copied());
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));

    let mut head = vec!["Workload".to_owned()];
    head.extend(columns.iter().map(|who| who.label().to_owned()));
    head.extend(["Default, result", "Small, result"].map(str::to_owned));
    let rule = line(vec!["---".to_owned(); head.len()]);
    let mut text = line(head) + &rule;
    for &(experiment, row, record) in &rows {
        let figures = columns
            .iter()
            .map(|&who| cell(experiment, row, record, who));
        let verdicts = SAPWOOD.iter().map(|&who| {
            let verdict = record.verdict(row, who);
            verdict.map_or_else(Vec::new, |verdict| judgement(row, &verdict))
        });
        let cells = figures.chain(verdicts).map(|parts| parts.join("<br>"));
        text += &line([row.label.clone()].into_iter().chain(cells).collect());
    }
    let machines = BTreeSet::from_iter(rows.iter().map(|(_, _, record)| record.machine.as_str()));
    text + &format!(
        "\nMeasured on {}.\n",
        Vec::from_iter(machines).join(" and on ")
    )
}

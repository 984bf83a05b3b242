//! Results as text, for the terminal and for Markdown.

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

/// The first row of each experiment, with Sapwood's two modes and the best peer. A miss is in bold.
pub fn markdown(experiments: &[&Experiment], results: &Results) -> String {
    let mut text =
        "| Workload | Default | Small | Best peer | Ratios |\n|---|---|---|---|---|\n".to_owned();
    for &experiment in experiments {
        let (row, Some(record)) = (&experiment.rows[0], results.get(&experiment.name)) else {
            continue;
        };
        let figures = |who| {
            let mut parts = cell(experiment, row, record, who);
            let spread = parts[0].find(" ±").unwrap_or(parts[0].len());
            parts[0].truncate(spread);
            parts.join("<br>")
        };
        let verdicts = Vec::from_iter(SAPWOOD.iter().filter_map(|&who| record.verdict(row, who)));
        let peer = verdicts.iter().find_map(|verdict| verdict.ratio);
        let peer = peer.map_or("–".into(), |(who, _)| {
            format!("{}: {}", who.label(), figures(who))
        });
        let ratios = verdicts.iter().filter_map(|verdict| {
            let bold = if verdict.met == Some(false) { "**" } else { "" };
            Some(format!("{bold}{:.2}{bold}", verdict.ratio?.1))
        });
        let [default, small] = [0, 1].map(|mode| figures(SAPWOOD[mode]));
        let ratios = Vec::from_iter(ratios).join(", ");
        text += &format!(
            "| {} | {default} | {small} | {peer} | {ratios} |\n",
            row.label
        );
    }
    text
}

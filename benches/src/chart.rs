//! The main table as an SVG: a line a workload, with each contestant's ratio to the best peer.

use crate::contestant::{ALL, Contestant, SAPWOOD};
use crate::experiment::{Experiment, Target};
use crate::results::Results;
use crate::table;

const WIDTH: f64 = 920.0;
const LEFT: f64 = 300.0;
const RIGHT: f64 = 885.0;
const TOP: f64 = 92.0;
const LINE: f64 = 34.0;
/// The axis runs from 1/16 to 16, in powers of two.
const OCTAVES: i32 = 4;

fn x_of(ratio: f64) -> f64 {
    let octaves = f64::from(OCTAVES);
    LEFT + (RIGHT - LEFT) * (ratio.log2().clamp(-octaves, octaves) + octaves) / (2.0 * octaves)
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.0}' y='{y:.0}' {style}>{words}</text>\n")
}

fn marker(who: Contestant, x: f64, y: f64) -> String {
    let colour = match who {
        Contestant::Sapwood => "#1b7837",
        Contestant::Small => "#7fbc41",
        Contestant::Go => "#56b4e9",
        Contestant::Tokio => "#e69f00",
        Contestant::May => "#cc79a7",
        Contestant::Threads => "#555555",
    };
    if SAPWOOD.contains(&who) {
        format!("<path d='M{x:.1} {y:.1}m0 -7l7 7l-7 7l-7 -7z' fill='{colour}'/>\n")
    } else {
        format!("<circle cx='{x:.1}' cy='{y:.1}' r='4' fill='{colour}'/>\n")
    }
}

pub fn svg(section: &[Experiment], results: &Results) -> String {
    let rows = table::rows(section, results);
    let rows = Vec::from_iter(rows.filter(|(_, row, _)| !matches!(row.default, Target::AtMost(_))));
    let bottom = TOP + LINE * rows.len() as f64;
    let height = bottom + 32.0;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13' fill='#222'>\n\
         <rect width='{WIDTH}' height='{height}' fill='white'/>\n"
    );
    let title = "Cost as a multiple of the best peer's: further left is better";
    svg += &text(16.0, 30.0, "font-size='17' font-weight='bold'", title);
    let mut x = 24.0;
    for &who in ALL {
        svg += &(marker(who, x, 60.0) + &text(x + 12.0, 65.0, "", who.label()));
        x += 44.0 + 7.0 * who.label().len() as f64;
    }

    for (index, (_, row, _)) in rows.iter().enumerate() {
        let top = TOP + LINE * index as f64;
        if index % 2 == 0 {
            svg += &format!("<rect y='{top}' width='{WIDTH}' height='{LINE}' fill='#f4f4f4'/>\n");
        }
        svg += &text(16.0, top + LINE / 2.0 + 5.0, "", &row.label);
    }
    for octave in -OCTAVES..=OCTAVES {
        let (x, factor) = (x_of(2f64.powi(octave)), 1 << octave.abs());
        let colour = if octave == 0 { "#222" } else { "#ddd" };
        svg += &format!("<path d='M{x:.1} {TOP}V{bottom}' stroke='{colour}'/>\n");
        let label = match octave {
            OCTAVES => format!("≥ {factor}×"),
            0.. => format!("{factor}×"),
            _ => format!("1/{factor}"),
        };
        svg += &text(x, bottom + 20.0, "text-anchor='middle'", &label);
    }
    for (index, (_, row, record)) in rows.iter().enumerate() {
        // Each contestant has a level of its own, so that equal ratios stay visible.
        for (level, &who) in ALL.iter().enumerate().rev() {
            if let Some((_, ratio)) = record.verdict(row, who).and_then(|verdict| verdict.ratio) {
                let y = TOP + LINE * index as f64 + 8.0 + 4.0 * level as f64;
                svg += &marker(who, x_of(ratio), y);
            }
        }
    }
    svg + "</svg>\n"
}

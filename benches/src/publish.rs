//! Keeping docs/performance.md and its chart in step with the stored samples.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::experiment::Experiment;
use crate::programs::BENCHES;
use crate::results::{Record, Results};
use crate::{catalog, chart, table};

/// Stores `record` in place of the experiment's last one, and redraws the tables and the chart.
pub fn update(experiment: &Experiment, record: &Record) -> Result<()> {
    let benches = Path::new(BENCHES);
    let (store, page) = (
        benches.join("results.json"),
        benches.join("../docs/performance.md"),
    );
    let read = |path: &Path| fs::read_to_string(path).with_context(|| path.display().to_string());

    let catalog = catalog::all();
    let mut results: Results = serde_json::from_str(&read(&store)?).context("results.json")?;
    results.insert(experiment.name.clone(), record.clone());
    results.retain(|name, _| catalog.iter().any(|one| one.name == *name));
    fs::write(store, serde_json::to_string(&results)? + "\n")?;

    let mut text = read(&page)?;
    for section in catalog.chunk_by(|a, b| a.section() == b.section()) {
        let name = section[0].section();
        text = replace_region(&text, name, &table::markdown(section, &results))?;
        if name == "main" {
            fs::write(page.with_extension("svg"), chart::svg(section, &results))?;
        }
    }
    Ok(fs::write(page, text)?)
}

fn replace_region(page: &str, name: &str, content: &str) -> Result<String> {
    let (begin, end) = (
        format!("<!-- begin {name} -->"),
        format!("<!-- end {name} -->"),
    );
    let lacks = |marker| format!("docs/performance.md lacks {marker}");
    let (before, rest) = page.split_once(&begin).with_context(|| lacks(&begin))?;
    let (_, after) = rest.split_once(&end).with_context(|| lacks(&end))?;
    Ok(format!("{before}{begin}\n\n{content}\n{end}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_a_region_for_every_section_and_only_that_is_replaced() {
        let page = include_str!("../../docs/performance.md");
        for experiment in catalog::all() {
            let once = replace_region(page, experiment.section(), "OLD").unwrap();
            let twice = replace_region(&once, experiment.section(), "NEW").unwrap();
            assert_eq!(twice, once.replace("OLD", "NEW"));
            assert_eq!(
                twice.matches("\n## ").count(),
                page.matches("\n## ").count()
            );
        }
    }
}

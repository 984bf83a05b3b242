//! Keeping docs/performance.md and its chart in step with the stored samples.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::experiment::Experiment;
use crate::programs::BENCHES;
use crate::results::{Record, Results};
use crate::{catalog, chart, table};

/// Each marked region of the page, and its experiments. The page shows the first row of each.
const TABLES: [(&str, &str); 5] = [
    (
        "tasks",
        "main/park-wake main/ping-pong main/yield main/spawn main/skynet main/fan-in main/mutex \
               programs/subtask programs/actors main/compute main/echo-one main/echo-hundred",
    ),
    (
        "memory",
        "main/memory stacks/start stacks/burst growth/tasks-100k",
    ),
    (
        "pressure",
        "fairness/backlog fairness/sleep-beside-loops squeezed/busy-cores-ring squeezed/busy-cores-subtask",
    ),
    (
        "blocking",
        "blocked/undeclared-block files/fs-read files/fs-records",
    ),
    ("load", "load/echo-50 load/http-10 load/http-90"),
];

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
    for (region, names) in TABLES {
        let find = |name| catalog.iter().find(|one| one.name == name).context(name);
        let shown: Result<Vec<_>> = names.split_whitespace().map(find).collect();
        text = replace_region(&text, region, &table::markdown(&shown?, &results))?;
    }
    let main = &catalog[..catalog.partition_point(|one| one.section() == "main")];
    fs::write(page.with_extension("svg"), chart::svg(main, &results))?;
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
    fn the_page_has_a_region_for_every_table_and_only_that_is_replaced() {
        let page = include_str!("../../docs/performance.md");
        for (region, _) in TABLES {
            let once = replace_region(page, region, "OLD").unwrap();
            let twice = replace_region(&once, region, "NEW").unwrap();
            assert_eq!(twice, once.replace("OLD", "NEW"));
            assert_eq!(
                twice.matches("\n## ").count(),
                page.matches("\n## ").count()
            );
        }
    }
}

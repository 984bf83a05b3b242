//! The figures of one run.

use std::process;

#[derive(Default)]
pub struct Report(Vec<(String, f64)>);

impl Report {
    pub fn with(mut self, name: &str, value: f64) -> Report {
        self.0.push((name.to_owned(), value));
        self
    }

    /// Adds `NAME_p50_ns`, `NAME_p99_ns` and `NAME_p999_ns`.
    pub fn with_percentiles(self, name: &str, nanos: &mut [f64]) -> Report {
        self.with(&format!("{name}_p50_ns"), percentile(nanos, 0.5))
            .with(&format!("{name}_p99_ns"), percentile(nanos, 0.99))
            .with(&format!("{name}_p999_ns"), percentile(nanos, 0.999))
    }

    /// Adds the low half of `value`, which the driver compares among the contestants.
    pub fn with_checksum(self, value: u64) -> Report {
        self.with("checksum", f64::from(value as u32))
    }

    /// Prints the figures and exits, without waiting for tasks that are still parked.
    pub fn exit(self) -> ! {
        for (name, value) in self.0 {
            println!("{name} {value:.3}");
        }
        process::exit(0);
    }
}

/// The smallest of `values` that is no less than `share` of them.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    values[rank.max(1) - 1]
}

//! Reading settings from the environment.

use std::io;
use std::ops::RangeInclusive;

/// The prefixes to try, in order.
pub(super) struct Env(pub(super) Vec<String>);

impl Env {
    /// The first variable with this suffix that is set and not blank, parsed.
    fn read<T>(
        &self,
        suffix: &str,
        allowed: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> io::Result<Option<T>> {
        for name in self.0.iter().map(|prefix| format!("{prefix}_{suffix}")) {
            let raw = std::env::var_os(&name).unwrap_or_default();
            let value = raw.to_string_lossy().trim().to_ascii_lowercase();
            if !value.is_empty() {
                let bad = || invalid(format!("{name}={raw:?} is not valid: use {allowed}"));
                return parse(&value).map(Some).ok_or_else(bad);
            }
        }
        Ok(None)
    }

    pub(super) fn switch(&self, suffix: &str) -> io::Result<Option<bool>> {
        self.read(
            suffix,
            "1, on, true, yes or y, or else 0, off, false, no or n",
            |value| match value {
                "1" | "on" | "true" | "yes" | "y" => Some(true),
                "0" | "off" | "false" | "no" | "n" => Some(false),
                _ => None,
            },
        )
    }

    pub(super) fn number(
        &self,
        suffix: &str,
        range: RangeInclusive<usize>,
    ) -> io::Result<Option<usize>> {
        let allowed = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(suffix, &allowed, |value| {
            value.parse().ok().filter(|number| range.contains(number))
        })
    }
}

pub(super) fn invalid(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

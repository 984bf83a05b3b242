//! Reading settings from the environment.

use std::io;
use std::ops::RangeInclusive;

/// The prefixes to try, in order.
pub(crate) struct Env(pub(super) Vec<String>);

impl Env {
    /// For the variables that start with `prefix`, or else for Sapwood's own.
    pub(crate) fn new(prefix: Option<&str>) -> io::Result<Env> {
        Ok(Env(match prefix {
            None => vec!["SAPWOOD".into(), "PITH".into()],
            Some(prefix) if prefix.is_empty() || prefix.contains(['=', '\0']) => {
                return Err(invalid(format!(
                    "env_prefix {prefix:?} cannot start a variable's name"
                )));
            }
            Some(prefix) => vec![prefix.trim_end_matches('_').into()],
        }))
    }

    /// The seed of the simulation that the environment asks for.
    pub(crate) fn seed(&self) -> io::Result<Option<u64>> {
        let seed = self.number("SIM_SEED", 0..=usize::MAX)?;
        Ok(seed.map(|seed| seed as u64))
    }

    pub(super) fn cannot_simulate(&self, why: &str) -> io::Error {
        invalid(format!("{}_SIM_SEED is set, but {why}", self.0[0]))
    }

    /// The first variable with this suffix that is set and not blank, parsed.
    pub(super) fn read<T>(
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

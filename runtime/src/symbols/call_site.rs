//! The places in a C host's code that spawn tasks. Each is known by its return address.
//! Its line is looked up only when a dump wants it.

use super::generated::name_of_call;
use std::fmt;
use std::num::NonZeroU16;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BITS: u32 = 10;
const SITES: usize = 1 << BITS;
/// The places that are tried for one address, before the table counts as full.
const PROBES: usize = 32;

/// A hash table from which nothing is removed. Zero is vacant, and the first place is never used.
pub(crate) static ADDRESSES: [AtomicUsize; SITES] = [const { AtomicUsize::new(0) }; SITES];
static DETAILS: [OnceLock<Box<Details>>; SITES] = [const { OnceLock::new() }; SITES];

struct Details {
    /// What can be said without debug information.
    brief: String,
    source: OnceLock<String>,
}

/// An index into the tables, small enough to fit in a task's padding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallSite(NonZeroU16);

impl CallSite {
    /// The site of the call that will return to `address`. `None` if the table is full.
    #[inline]
    pub(crate) fn of(address: usize) -> Option<CallSite> {
        let first = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BITS);
        let indexes = (first..first + PROBES).filter_map(|at| NonZeroU16::new((at % SITES) as u16));
        for site in indexes.map(CallSite) {
            let place = &ADDRESSES[site.index()];
            if place.load(Relaxed) == 0
                && place.compare_exchange(0, address, Relaxed, Relaxed).is_ok()
            {
                site.record();
                return Some(site);
            }
            if place.load(Relaxed) == address {
                return Some(site);
            }
        }
        None
    }

    fn index(self) -> usize {
        self.0.get().into()
    }

    fn address(self) -> usize {
        ADDRESSES[self.index()].load(Relaxed)
    }

    #[cold]
    fn record(self) {
        let address = self.address();
        let _ = DETAILS[self.index()].set(Box::new(Details {
            brief: name_of_call(address).unwrap_or_else(|| super::offset_of_call(address)),
            source: OnceLock::new(),
        }));
    }

    /// Looks up the function and the line, for display from now on. It takes time and a large stack.
    pub(crate) fn resolve(self) {
        let Some(Details { brief, source }) = DETAILS[self.index()].get().map(Box::as_ref) else {
            return;
        };
        let describe = |symbol: super::Symbol| match symbol.place.as_ref().unwrap_or(brief) {
            place if *place == symbol.function => symbol.function,
            place => format!("{place} in {}", symbol.function),
        };
        source.get_or_init(|| {
            let symbols = super::of_call(self.address()).into_iter();
            Vec::from_iter(symbols.map(describe)).join(", inlined at ")
        });
    }
}

/// Takes no lock and allocates nothing, so a signal handler may use it.
impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(details) = DETAILS[self.index()].get() else {
            return write!(f, "{:#x}", self.address());
        };
        f.write_str(details.source.get().unwrap_or(&details.brief))
    }
}

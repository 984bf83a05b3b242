//! A table that grows without moving its elements, so that a lookup takes no lock.

use std::sync::OnceLock;

/// The length of the first segment. Each later one is twice as long as the one before.
const FIRST: usize = 64;
/// Enough segments for any `u32`.
const SEGMENTS: usize = 27;

/// A table of default values, indexed by small numbers such as descriptors.
#[derive(Debug, Default)]
pub struct SegmentedTable<T>([OnceLock<Box<[T]>>; SEGMENTS]);

/// The segment that holds `index`, and the position in it.
#[inline]
fn locate(index: u32) -> (usize, usize) {
    let position = index as usize + FIRST;
    let segment = (position / FIRST).ilog2() as usize;
    (segment, position - (FIRST << segment))
}

impl<T: Default> SegmentedTable<T> {
    /// A table that has allocated nothing.
    pub const fn new() -> Self {
        SegmentedTable([const { OnceLock::new() }; SEGMENTS])
    }

    /// The element at `index`, if the table has grown to hold it.
    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        let (segment, position) = locate(index);
        Some(&self.0[segment].get()?[position])
    }

    /// The element at `index`. This may allocate about `index` elements.
    pub fn get_or_grow(&self, index: u32) -> &T {
        let (segment, position) = locate(index);
        let make = || (0..FIRST << segment).map(|_| T::default()).collect();
        &self.0[segment].get_or_init(make)[position]
    }

    /// Every element that has been allocated.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(OnceLock::get).flatten()
    }
}

//! Listing and making directories.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::calls::{look, query};
use super::{FileType, Metadata};

/// How many entries are fetched at a time, since that may take a trip to another thread.
const BATCH: usize = 64;

/// Lists a directory.
///
/// See [`std::fs::read_dir`].
pub fn read_dir<P: AsRef<Path>>(path: P) -> io::Result<ReadDir> {
    let path = path.as_ref().to_owned();
    let batch = Batch {
        fetched: VecDeque::new(),
        rest: Some(look(&path, |path| fs::read_dir(path))?),
    };
    Ok(ReadDir { path, batch })
}

/// The entries of a directory, like [`std::fs::ReadDir`].
///
/// A deadline or a cancellation is yielded as an error and ends the listing, so that a loop which
/// skips errors ends too.
pub struct ReadDir {
    path: PathBuf,
    batch: Batch,
}

struct Batch {
    fetched: VecDeque<io::Result<DirEntry>>,
    rest: Option<fs::ReadDir>,
}

impl Batch {
    fn fetch(mut source: fs::ReadDir) -> Self {
        let fetched: VecDeque<_> = source
            .by_ref()
            .take(BATCH)
            .map(|entry| entry.map(DirEntry::new))
            .collect();
        let rest = (fetched.len() == BATCH).then_some(source);
        Self { fetched, rest }
    }
}

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.batch.fetched.is_empty() {
            let rest = self.batch.rest.take()?;
            match query(|| Ok(Batch::fetch(rest))) {
                Ok(next) => self.batch = next,
                Err(error) => return Some(Err(error)),
            }
        }
        self.batch.fetched.pop_front()
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReadDir").field(&self.path).finish()
    }
}

/// One name in a directory, like [`std::fs::DirEntry`].
pub struct DirEntry {
    entry: fs::DirEntry,
    /// Most file systems give this with the name, so it is not worth a trip of its own.
    file_type: Option<FileType>,
}

impl DirEntry {
    fn new(entry: fs::DirEntry) -> Self {
        Self {
            file_type: entry.file_type().ok(),
            entry,
        }
    }

    /// The directory's path joined with this name.
    pub fn path(&self) -> PathBuf {
        self.entry.path()
    }

    /// The name alone.
    pub fn file_name(&self) -> OsString {
        self.entry.file_name()
    }

    /// Describes the entry, without following a symbolic link.
    pub fn metadata(&self) -> io::Result<Metadata> {
        query(|| self.entry.metadata())
    }

    /// What kind of thing the entry is, without following a symbolic link.
    pub fn file_type(&self) -> io::Result<FileType> {
        self.file_type
            .map_or_else(|| Ok(self.metadata()?.file_type()), Ok)
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        self.entry.ino()
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entry.fmt(f)
    }
}

/// Says how to make a directory, like [`std::fs::DirBuilder`].
pub struct DirBuilder {
    recursive: bool,
    mode: u32,
}

impl DirBuilder {
    /// Starts with mode `0o777`, and without making parents.
    #[allow(clippy::new_without_default, reason = "std has none")]
    pub fn new() -> Self {
        Self {
            recursive: false,
            mode: 0o777,
        }
    }

    /// Makes missing parents too, and accepts a directory that exists.
    pub fn recursive(&mut self, recursive: bool) -> &mut Self {
        self.recursive = recursive;
        self
    }

    /// Makes the directory at `path`.
    pub fn create<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        let path = path.as_ref();
        super::complete(|| self.to_std().create(path))
    }

    fn to_std(&self) -> fs::DirBuilder {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(self.recursive).mode(self.mode);
        builder
    }
}

impl DirBuilderExt for DirBuilder {
    fn mode(&mut self, mode: u32) -> &mut Self {
        self.mode = mode;
        self
    }
}

impl fmt::Debug for DirBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_std().fmt(f)
    }
}

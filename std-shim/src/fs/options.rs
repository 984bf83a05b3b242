//! How a file is opened.

use std::io::IsTerminal;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::{fmt, fs, io};

use sapwood_runtime::internal::simulation;

use super::File;
use super::calls::{complete, in_place, look, poll_until};
use crate::sys::files;

/// Says how to open a [`File`], like [`std::fs::OpenOptions`].
#[derive(Clone)]
pub struct OpenOptions {
    inner: fs::OpenOptions,
    /// What has been asked of `inner`, which does not tell.
    switches: Switches,
    custom_flags: i32,
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: bool) -> &mut Self {
            self.inner.$name($name);
            self.switches.$name = $name;
            self
        }
    )*};
}

#[derive(Clone, Default)]
struct Switches {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
}

impl OpenOptions {
    /// Starts with every switch off.
    #[allow(clippy::new_without_default, reason = "std has none")]
    pub fn new() -> Self {
        Self {
            inner: fs::OpenOptions::new(),
            switches: Switches::default(),
            custom_flags: 0,
        }
    }

    switches! {
        /// Allows reading.
        read;
        /// Allows writing.
        write;
        /// Allows writing, always at the end.
        append;
        /// Empties the file.
        truncate;
        /// Creates the file if it is missing.
        create;
        /// Creates the file, and fails if it exists.
        create_new;
    }

    /// Opens the file at `path`.
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        let (path, options, asked) = (path.as_ref(), self.clone(), &self.switches);
        let writes = asked.write || asked.append;
        let opened = if writes || self.custom_flags & (libc::O_CREAT | libc::O_TRUNC) != 0 {
            complete(|| options.open_unless_it_waits(path))
        } else {
            look(path, move |path| options.open_unless_it_waits(path))
        };
        opened?.map_or_else(|| self.open_fifo(path, writes), Ok)
    }

    /// `None` for a FIFO, if the call would wait for its other end.
    fn open_unless_it_waits(&self, path: &Path) -> io::Result<Option<File>> {
        let asked = &self.switches;
        // A file that is made just now is a regular one, which saves asking.
        let is_create = asked.create && asked.truncate && !asked.append;
        if is_create && let Ok(file) = self.inner.clone().create_new(true).open(path) {
            return Ok(Some(File::of_kind(file, None)));
        }
        let kind = fs::metadata(path).ok().map(|found| found.file_type());
        let is_one_end = asked.read != (asked.write || asked.append);
        let waits = is_one_end && !asked.create_new && files::open_waits(self.custom_flags);
        if waits && kind.is_some_and(|kind| kind.is_fifo()) && !simulation::is_active() {
            return Ok(None);
        }
        let file = self.inner.open(path)?;
        // A terminal that says it has room may block a write all the same, unless it is non-blocking.
        let is_terminal = kind.is_some_and(|kind| kind.is_char_device()) && file.is_terminal();
        Ok(Some(
            match is_terminal && files::open_waits(self.custom_flags) && !simulation::is_active() {
                true => File::of_new_stream(file),
                false => File::of_kind(file, kind),
            },
        ))
    }

    /// A wait in the kernel's `open` could not be given up, so this looks for the other end by itself.
    fn open_fifo(&self, path: &Path, writes: bool) -> io::Result<File> {
        let mut options = self.inner.clone();
        options.custom_flags(self.custom_flags | libc::O_NONBLOCK);
        let fifo = poll_until(|| match in_place(|| options.open(path)) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
            opened => opened.map(Some),
        })?;
        match writes {
            true => Ok(File::of_new_stream(fifo)),
            false => once_it_has_a_writer(fifo),
        }
    }
}

/// Until a FIFO has had a writer, a read that does not wait would take it for ended.
pub(super) fn once_it_has_a_writer(fifo: fs::File) -> io::Result<File> {
    poll_until(|| Ok(in_place(|| files::has_had_writer(&fifo)).then_some(())))?;
    Ok(File::of_new_stream(fifo))
}

impl OpenOptionsExt for OpenOptions {
    fn mode(&mut self, mode: u32) -> &mut Self {
        self.inner.mode(mode);
        self
    }

    fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.inner.custom_flags(flags);
        self.custom_flags = flags;
        self
    }
}

impl fmt::Debug for OpenOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

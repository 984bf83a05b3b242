//! `std::os`, with Unix sockets, and extensions that fit Sapwood's files and commands.
//!
//! ```
//! use sapwood::io::{self, Write};
//! use sapwood::os::unix::net::UnixStream;
//!
//! let (mut near, far) = UnixStream::pair()?;
//! sapwood::thread::spawn(move || near.write_all(b"hello"));
//! assert_eq!(io::read_to_string(far)?, "hello");
//! # Ok::<(), io::Error>(())
//! ```

pub use std::os::{fd, raw};

pub use crate::sys::os::*;

/// `std::os::unix`. There is no `thread` module, since the kernel does not know a task's `pthread_t`.
///
/// ```
/// use sapwood::os::unix::{io::AsRawFd, net::UnixStream};
///
/// let (near, far) = UnixStream::pair()?;
/// assert_ne!(near.as_raw_fd(), far.as_raw_fd());
/// # Ok::<(), std::io::Error>(())
/// ```
pub mod unix {
    pub use std::os::unix::{ffi, io};

    /// `std::os::unix::net`: sockets that are named by a path, and that park the task.
    ///
    /// ```
    /// use sapwood::os::unix::net::UnixDatagram;
    ///
    /// let (near, far) = UnixDatagram::pair()?;
    /// sapwood::thread::spawn(move || near.send(b"ping"));
    /// assert_eq!(far.recv(&mut [0; 16])?, 4);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub mod net {
        pub use std::os::unix::net::SocketAddr;

        pub use sapwood_netio::{UnixDatagram, UnixIncoming as Incoming, UnixListener, UnixStream};
    }

    /// `std::os::unix::process`.
    ///
    /// ```
    /// use sapwood::os::unix::process::CommandExt;
    /// use sapwood::process::Command;
    ///
    /// let output = Command::new("sh").arg0("worker").args(["-c", "echo $0"]).output()?;
    /// assert_eq!(output.stdout, b"worker\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub mod process {
        pub use std::os::unix::process::{ExitStatusExt, parent_id};

        pub use crate::process::unix::CommandExt;
    }

    /// `std::os::unix::fs`. The functions run as those of [`fs`](crate::fs) do.
    ///
    /// ```
    /// use sapwood::{fs, os::unix::fs::symlink};
    ///
    /// let link = std::env::temp_dir().join(format!("sapwood-{}.link", std::process::id()));
    /// symlink("elsewhere", &link)?;
    /// assert_eq!(fs::read_link(&link)?.as_os_str(), "elsewhere");
    /// fs::remove_file(&link)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub mod fs {
        use std::os::fd::AsFd;

        pub use std::os::unix::fs::{
            DirBuilderExt, DirEntryExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt,
            PermissionsExt,
        };

        crate::fs::changes! { std::os::unix::fs:
            /// Changes a file's owner or group.
            fn chown(path: P; uid: Option<u32>, gid: Option<u32>) -> ();
            /// Changes the process's root directory.
            fn chroot(path: P) -> ();
            /// Changes an owner or group without following a final symbolic link.
            fn lchown(path: P; uid: Option<u32>, gid: Option<u32>) -> ();
            /// Makes `link` a symbolic link to `original`.
            fn symlink(original: P, link: Q) -> ();
        }

        /// Changes an open file's owner or group.
        ///
        /// See [`std::os::unix::fs::fchown`].
        pub fn fchown<F: AsFd>(fd: F, uid: Option<u32>, gid: Option<u32>) -> std::io::Result<()> {
            let fd = fd.as_fd();
            crate::fs::complete(move || std::os::unix::fs::fchown(fd, uid, gid))
        }
    }

    /// The extension traits, for a glob import.
    ///
    /// ```
    /// use sapwood::os::unix::prelude::*;
    ///
    /// let mut child = sapwood::process::Command::new("sleep").arg("60").process_group(0).spawn()?;
    /// child.kill()?;
    /// assert_eq!(child.wait()?.signal(), Some(9));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub mod prelude {
        pub use std::os::unix::prelude::*;

        pub use super::process::CommandExt;
    }
}

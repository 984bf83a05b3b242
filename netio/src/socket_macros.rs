//! The methods and trait implementations that the public socket types have in common.

/// Implements the descriptor traits, `Debug`, and conversions from and to `$std`, for a type that
/// has a field `inner: Descriptor<Socket>` and is `From<OwnedFd>`. C's calls want `$control`.
macro_rules! socket_conversions {
    ($type:ty, $std:ty, $control:ident) => {
        impl $type {
            /// Adopts a socket whose calls wait whatever its mode. For the C interface; not a stable one.
            #[doc(hidden)]
            pub fn always_waiting(fd: std::os::fd::OwnedFd) -> $type {
                let socket = <$type>::from(fd);
                if $crate::sys::HAS_DONTWAIT {
                    socket.inner.hand_over($crate::mode::Control::$control);
                }
                socket
            }
        }

        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.inner.expose_socket()
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(&self.inner.expose_socket())
            }
        }

        /// While clones of the socket remain the result is a duplicate, and running out of
        /// descriptors panics.
        impl From<$type> for std::os::fd::OwnedFd {
            fn from(socket: $type) -> Self {
                socket.inner.export()
            }
        }

        impl std::os::fd::IntoRawFd for $type {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::IntoRawFd::into_raw_fd(self.inner.export())
            }
        }

        /// Keeps the socket's mode and timeouts.
        impl From<$std> for $type {
            fn from(socket: $std) -> Self {
                std::os::fd::OwnedFd::from(socket).into()
            }
        }

        /// Converts by way of [`OwnedFd`](std::os::fd::OwnedFd).
        impl From<$type> for $std {
            fn from(socket: $type) -> Self {
                socket.inner.export().into()
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::sys::as_std(self.inner.get_ref(), |socket: &$std| {
                    std::fmt::Debug::fmt(socket, f)
                })
            }
        }

        $crate::sys::from_raw_fd!($type);
    };
}
pub(crate) use socket_conversions;

/// Writes the methods for timeouts, deadlines and the mode of a socket that carries data, inside
/// the `impl` of a type that has a field `inner: Descriptor<Socket>`.
macro_rules! transfer_limits {
    () => {
        /// Limits how long each read may wait before it fails with `WouldBlock`. Zero is refused.
        pub fn set_read_timeout(
            &self,
            timeout: Option<std::time::Duration>,
        ) -> std::io::Result<()> {
            self.inner
                .set_timeout(sapwood_runtime::reactor::Interest::Read, timeout)
        }

        /// Limits how long each write may wait before it fails with `WouldBlock`. Zero is refused.
        pub fn set_write_timeout(
            &self,
            timeout: Option<std::time::Duration>,
        ) -> std::io::Result<()> {
            self.inner
                .set_timeout(sapwood_runtime::reactor::Interest::Write, timeout)
        }

        /// How long each read may wait.
        pub fn read_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.inner.timeout(sapwood_runtime::reactor::Interest::Read))
        }

        /// How long each write may wait.
        pub fn write_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self
                .inner
                .timeout(sapwood_runtime::reactor::Interest::Write))
        }

        /// Sets the moment from which reads fail with `TimedOut`, even if there is data.
        ///
        /// It applies to reads that are already parked. `Deadline::NEVER` clears it.
        pub fn set_read_deadline(&self, deadline: impl Into<sapwood_runtime::Deadline>) {
            self.inner
                .set_deadline(sapwood_runtime::reactor::Interest::Read, deadline.into());
        }

        /// Sets the moment from which writes fail with `TimedOut`, even if there is room.
        ///
        /// It applies to writes that are already parked. `Deadline::NEVER` clears it.
        pub fn set_write_deadline(&self, deadline: impl Into<sapwood_runtime::Deadline>) {
            self.inner
                .set_deadline(sapwood_runtime::reactor::Interest::Write, deadline.into());
        }

        /// Chooses whether a call that would park fails with `WouldBlock` instead.
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            self.inner.set_nonblocking(nonblocking)
        }

        /// Removes and returns the socket's pending error (`SO_ERROR`).
        pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
            self.inner.take_error()
        }
    };
}
pub(crate) use transfer_limits;

/// Implements `Read` and `Write` for each of the types, which have a field
/// `inner: Descriptor<Socket>` and a method `short_means_drained`.
macro_rules! stream_io {
    ($($type:ty),*) => {$(
        impl std::io::Read for $type {
            fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
                self.inner.recv(buf, self.short_means_drained())
            }

            fn read_vectored(&mut self, bufs: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                self.inner.recv_vectored(bufs)
            }
        }

        impl std::io::Write for $type {
            fn write(&mut self, buf: &[u8]) -> std::io::Result<usize> {
                self.inner.send(buf)
            }

            fn write_vectored(&mut self, bufs: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.inner.send_vectored(bufs)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    )*};
}
pub(crate) use stream_io;

/// Writes the methods for futures, inside the `impl` of a stream with a field `inner: Descriptor<Socket>`.
macro_rules! stream_polls {
    () => {
        /// Reads on behalf of a future. The socket's timeouts, deadlines and mode do not apply.
        pub fn poll_read(
            &self,
            cx: &mut std::task::Context<'_>,
            buf: &mut [u8],
        ) -> std::task::Poll<std::io::Result<usize>> {
            let drained_below = if self.short_means_drained() {
                buf.len()
            } else {
                0
            };
            self.inner
                .poll_read(drained_below, cx, |socket| socket.recv(buf))
        }

        /// Writes on behalf of a future. The socket's timeouts, deadlines and mode do not apply.
        pub fn poll_write(
            &self,
            cx: &mut std::task::Context<'_>,
            buf: &[u8],
        ) -> std::task::Poll<std::io::Result<usize>> {
            self.inner
                .poll_io(sapwood_runtime::reactor::Interest::Write, cx, |socket| {
                    $crate::socket::send(socket, buf)
                })
        }

        /// [`poll_write`](Self::poll_write) for several buffers.
        pub fn poll_write_vectored(
            &self,
            cx: &mut std::task::Context<'_>,
            bufs: &[std::io::IoSlice<'_>],
        ) -> std::task::Poll<std::io::Result<usize>> {
            self.inner
                .poll_io(sapwood_runtime::reactor::Interest::Write, cx, |socket| {
                    $crate::socket::send_vectored(socket, bufs)
                })
        }
    };
}
pub(crate) use stream_polls;

/// Writes closing, cloning and adoption for a type whose fields are `inner: Descriptor<Socket>`
/// and `placeholder: Placeholder`.
macro_rules! bound_socket {
    ($type:ident) => {
        impl $type {
            fn around(inner: Descriptor<Socket>) -> $type {
                $type {
                    inner,
                    placeholder: Placeholder::new(),
                }
            }

            /// Closes the socket, which frees its port if it has one. Parked and later calls, on
            /// every clone, fail with `NotConnected`.
            ///
            /// The descriptor's number stays reserved until the last clone is dropped. Another
            /// process that shares the socket goes on using it. Closing again does nothing.
            pub fn close(&self) -> std::io::Result<()> {
                self.inner.close_bound(&self.placeholder)
            }

            /// Another handle to the same descriptor, limits and mode.
            pub fn try_clone(&self) -> std::io::Result<$type> {
                Ok($type {
                    inner: self.inner.clone(),
                    placeholder: self.placeholder.clone(),
                })
            }
        }

        impl From<std::os::fd::OwnedFd> for $type {
            fn from(fd: std::os::fd::OwnedFd) -> $type {
                $type::around(Descriptor::adopt(fd))
            }
        }
    };
}
pub(crate) use bound_socket;

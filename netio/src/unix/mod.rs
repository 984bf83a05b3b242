//! Unix domain sockets.

mod datagram;
mod listener;
mod stream;

pub use datagram::UnixDatagram;
pub use listener::{UnixIncoming, UnixListener};
pub use stream::UnixStream;

/// Writes what every Unix socket has, for a type with a field `inner: Descriptor<Socket>` whose
/// counterpart is `$std`.
macro_rules! unix_socket {
    ($type:ident, $std:ty, $control:ident) => {
        impl $type {
            /// The address of this socket.
            pub fn local_addr(&self) -> std::io::Result<std::os::unix::net::SocketAddr> {
                if !self.inner.get_ref().is_kernels() {
                    return $crate::sys::std_unix_address(&self.inner.open()?.local_addr()?);
                }
                self.inner.with_std(<$std>::local_addr)
            }
        }

        $crate::socket::socket_conversions!($type, $std, $control);
    };
}
use unix_socket;

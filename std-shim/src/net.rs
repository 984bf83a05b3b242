//! [`std::net`] for tasks, with absolute deadlines and `close` from any task.
//!
//! ```
//! use sapwood::net::{TcpListener, TcpStream};
//! use std::io::{ErrorKind, Read};
//! use std::time::Duration;
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let mut stream = TcpStream::connect(listener.local_addr()?)?;
//! stream.set_read_timeout(Some(Duration::from_millis(10)))?;
//! assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
//! # Ok::<(), std::io::Error>(())
//! ```

pub use sapwood_netio::{Incoming, TcpListener, TcpStream, ToSocketAddrs, UdpSocket, set_resolver};
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
};

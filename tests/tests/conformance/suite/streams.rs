//! What a blocking call on a stream promises, and whose a descriptor's mode is.

use std::os::fd::{AsFd, OwnedFd};

use socket2::SockRef;

use super::lib::io::{self, ErrorKind, IoSlice, PipeReader, prelude::*};
use super::lib::net::{TcpListener, TcpStream, UdpSocket};
use super::lib::os::unix::net::UnixStream;
use super::lib::thread;
use super::{SHORT, kind, until};

const LARGE: usize = 8 << 20;

fn one_write_carries_everything(
    mut reader: impl Read + AsFd,
    mut writer: impl Write + Send + 'static,
) {
    let writer = thread::spawn(move || {
        let bytes = vec![7; LARGE];
        let (head, tail) = bytes.split_at(100);
        [
            writer.write(&bytes),
            writer.write_vectored(&[IoSlice::new(head), IoSlice::new(tail)]),
        ]
        .map(Result::unwrap)
    });
    until(|| rustix::io::ioctl_fionread(&reader).unwrap() > 0);
    assert_eq!(
        io::copy(&mut reader, &mut io::sink()).unwrap(),
        2 * LARGE as u64
    );
    assert_eq!(writer.join().unwrap(), [LARGE; 2]);
}

cases! {
    fn a_write_goes_on_until_it_is_done() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        one_write_carries_everything(listener.accept().unwrap().0, near);
        let (near, far) = UnixStream::pair().unwrap();
        one_write_carries_everything(near, far);
        let (reader, writer) = io::pipe().unwrap();
        one_write_carries_everything(reader, writer);
    }

    fn a_write_that_times_out_counts_what_it_has_sent() {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        near.set_write_timeout(Some(SHORT)).unwrap();
        let count = near.write(&vec![7; LARGE]).unwrap();
        drop(near);
        assert!(count < LARGE && io::copy(&mut far, &mut io::sink()).unwrap() == count as u64);
    }

    fn the_methods_and_the_descriptor_agree_on_the_mode() {
        let (mut near, _far) = UnixStream::pair().unwrap();
        near.set_write_timeout(Some(SHORT * 100)).and(near.set_nonblocking(true)).unwrap();
        assert!(SockRef::from(&near).nonblocking().unwrap());
        assert_eq!(SockRef::from(&near).write_timeout().unwrap(), Some(SHORT * 100));
        near.set_nonblocking(false).unwrap();
        assert!(!SockRef::from(&near).nonblocking().unwrap());
        SockRef::from(&near).set_read_timeout(Some(SHORT)).unwrap();
        assert_eq!(kind(near.read(&mut [0])), ErrorKind::WouldBlock);
        near.set_read_timeout(None).and(SockRef::from(&near).set_nonblocking(true)).unwrap();
        assert_eq!(kind(near.read(&mut [0])), ErrorKind::WouldBlock);
    }

    fn what_is_adopted_in_non_blocking_mode_does_not_wait() {
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        assert_eq!(kind(UdpSocket::from(OwnedFd::from(socket)).recv(&mut [0])), ErrorKind::WouldBlock);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        assert_eq!(kind(TcpListener::from(OwnedFd::from(listener)).accept()), ErrorKind::WouldBlock);
        let (reader, _writer) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&reader, true).unwrap();
        assert_eq!(kind(PipeReader::from(OwnedFd::from(reader)).read(&mut [0])), ErrorKind::WouldBlock);
    }
}

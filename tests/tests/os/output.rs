//! Each test reruns in a process of its own, where it replaces descriptor 1 or 2.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::stdio::{dup2_stderr, dup2_stdout};
use sapwood::{io, thread};
use sapwood_tests::{Config, assert_passed, each_config, isolated, until_parked};

use crate::{gives_up, is_non_blocking, may_block};

/// More than a pipe, a socket or a terminal holds.
const LINES: usize = 5_000;
const LINE: [u8; 100] = {
    let mut line = [b'x'; 100];
    line[99] = b'\n';
    line
};

/// Runs `test` with the stream sent to `sink`, then puts it back, which closes `sink`.
fn redirected(
    stream: impl AsFd,
    dup2: fn(OwnedFd) -> rustix::io::Result<()>,
    sink: OwnedFd,
    test: impl FnOnce(),
) {
    let original = stream.as_fd().try_clone_to_owned().unwrap();
    dup2(sink).unwrap();
    test();
    dup2(original).unwrap();
}

fn in_a_child(config: Config, test: fn()) {
    assert_passed(isolated(|| config.run(test)));
}

/// Tasks write more than fits, and only then does a reader start.
fn overfill<W: Write + AsFd>(
    stream: fn() -> W,
    dup2: fn(OwnedFd) -> rustix::io::Result<()>,
    (source, sink): (OwnedFd, OwnedFd),
) {
    let mut reader = None;
    let read = move || {
        let mut received = Vec::new();
        // A terminal ends with an error.
        let _ = std::fs::File::from(source).read_to_end(&mut received);
        received.iter().filter(|&&byte| byte == b'x').count()
    };
    redirected(stream(), dup2, sink, || {
        let write = || {
            (0..LINES / 2).for_each(|_| stream().write_all(&LINE).unwrap());
            stream().write_all(&LINE.repeat(LINES / 2)).unwrap();
        };
        let (writers, begun) = (
            sapwood::Handle::current().workers() + 1,
            AtomicUsize::new(0),
        );
        thread::scope(|scope| {
            for _ in 0..writers {
                scope.spawn(|| (begun.fetch_add(1, SeqCst), write()));
            }
            sapwood_tests::until(|| begun.load(SeqCst) == writers && !has_room(stream()));
            thread::sleep(crate::SHORT);
            reader = Some(std::thread::spawn(read));
        });
        assert!(!is_non_blocking(&stream()));
    });
    let writers = sapwood::Handle::current().workers() + 1;
    assert_eq!(reader.unwrap().join().unwrap(), writers * LINES * 99);
}

fn has_room(stream: impl AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(
        &mut [PollFd::new(&stream, PollFlags::OUT)],
        Some(&Timespec::default()),
    ) == Ok(1)
}

fn pipe() -> (OwnedFd, OwnedFd) {
    let (reader, writer) = std::io::pipe().unwrap();
    (reader.into(), writer.into())
}

fn terminal() -> (OwnedFd, OwnedFd) {
    use std::os::fd::FromRawFd;
    use std::ptr::null_mut;
    let (mut master, mut slave) = (0, 0);
    // SAFETY: the call stores two new descriptors, and its other arguments may be null.
    unsafe {
        assert_eq!(
            libc::openpty(
                &raw mut master,
                &raw mut slave,
                null_mut(),
                null_mut(),
                null_mut()
            ),
            0
        );
        (OwnedFd::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
    }
}

each_config! {
    fn a_reader_that_has_stopped_leaves_the_workers_free(config) {
        in_a_child(config, || {
            overfill(io::stdout, dup2_stdout, pipe());
            overfill(io::stderr, dup2_stderr, pipe());
            // A terminal that says it has room may block all the same.
            if may_block() {
                overfill(io::stdout, dup2_stdout, terminal());
            }
            let (near, far) = UnixStream::pair().unwrap();
            overfill(io::stdout, dup2_stdout, (near.into(), far.into()));
        });
    }

    #[cfg(target_os = "linux")]
    fn a_write_to_a_terminal_that_was_opened_here_gives_up(config) {
        config.run(|| {
            use std::os::fd::AsRawFd;
            let (_master, slave) = terminal();
            let path = format!("/proc/self/fd/{}", slave.as_raw_fd());
            let mut file = sapwood::fs::File::options().write(true).open(path).unwrap();
            crate::times_out(|| file.write_all(&LINE.repeat(LINES)));
        });
    }

    fn a_write_gives_up_only_if_it_must_wait(config) {
        in_a_child(config, || {
            let (source, sink) = pipe();
            redirected(io::stderr(), dup2_stderr, sink, || {
                let last_words = thread::spawn(|| {
                    thread::current().cancel();
                    io::stderr().write_all(&LINE)
                });
                last_words.join().unwrap().unwrap();
                let mut written = LINE.len();
                while has_room(io::stderr()) {
                    written += io::stderr().write(&LINE).unwrap();
                }
                gives_up(|| io::stderr().write(&LINE));
                let _held = io::stderr().lock();
                thread::spawn(|| gives_up(|| io::stderr().write(&LINE))).join().unwrap();
                assert_eq!(rustix::io::ioctl_fionread(&source).unwrap(), written as u64);
            });
        });
    }

    fn output_is_buffered_by_line_and_locked_by_task(config) {
        in_a_child(config, || {
            let (source, sink) = pipe();
            redirected(io::stdout(), dup2_stdout, sink, || {
                let (mut outer, mut inner) = (io::stdout().lock(), io::stdout().lock());
                let other = thread::spawn(|| writeln!(io::stdout(), "other").unwrap());
                until_parked(other.thread());
                write!(outer, "a").unwrap();
                drop(outer);
                print!("b");
                write!(io::stdout(), "c").unwrap();
                assert_eq!(rustix::io::ioctl_fionread(&source).unwrap(), 0);
                write!(inner, "d\ne").unwrap();
                assert_eq!(rustix::io::ioctl_fionread(&source).unwrap(), 5);
                drop(inner);
                other.join().unwrap();
            });
            assert_eq!(io::read_to_string(std::fs::File::from(source)).unwrap(), "abcd\neother\n");
        });
    }

    fn writers_may_hold_a_lock_of_stds_while_the_reader_keeps_up(config) {
        in_a_child(config, || {
            let (source, sink) = terminal();
            let reader = std::thread::spawn(|| std::io::copy(&mut std::fs::File::from(source), &mut std::io::sink()));
            let loggers = [(); 2].map(|()| std::sync::Mutex::new(io::stdout()));
            redirected(io::stdout(), dup2_stdout, sink, || {
                thread::scope(|scope| {
                    for logger in loggers.iter().cycle().take(16) {
                        scope.spawn(|| (0..3).for_each(|_| writeln!(logger.lock().unwrap(), "x").unwrap()));
                    }
                });
            });
            assert!(reader.join().is_ok());
        });
    }

    fn our_lock_and_stds_are_one(config) {
        in_a_child(config, || {
            let (source, sink) = pipe();
            redirected(io::stdout(), dup2_stdout, sink, || {
                thread::scope(|scope| for _ in 0..8 {
                    scope.spawn(|| for _ in 0..50 {
                        writeln!(io::stdout(), "ab").unwrap();
                        let mut stds = std::io::stdout().lock();
                        write!(stds, "a").and(writeln!(io::stdout(), "b")).unwrap();
                    });
                });
                if may_block() && sapwood::Handle::current().has_own_thread_locals() {
                    let mut ours = io::stdout().lock();
                    write!(ours, "a").unwrap();
                    let other = thread::spawn(|| println!("ab"));
                    thread::sleep(crate::SHORT);
                    writeln!(ours, "b").unwrap();
                    drop(ours);
                    other.join().unwrap();
                }
            });
            let text = io::read_to_string(std::fs::File::from(source)).unwrap();
            assert!(text.lines().count() >= 800 && text.lines().all(|line| line == "ab"), "{text}");
        });
    }

    fn a_panic_hook_writes_without_parking_where_tasks_share_a_thread(config) {
        let child = isolated(|| config.run(|| {
            std::panic::set_hook(Box::new(|_| writeln!(io::stderr(), "from the hook").unwrap()));
            let _held = (!sapwood::Handle::current().has_own_thread_locals()).then(|| io::stderr().lock());
            thread::spawn(|| panic!()).join().unwrap_err();
        }));
        if let Some(child) = child {
            assert!(child.status.success() && child.stderr.ends_with(b"from the hook\n"), "{child:?}");
        }
    }

    fn half_a_line_is_flushed_at_exit(config) {
        let child = isolated(|| config.run(|| {
            write!(io::stdout(), "half a line").unwrap();
            sapwood::process::exit(0);
        }));
        assert!(child.unwrap().stdout.ends_with(b"half a line"));
    }
}

//! Each test reruns in a process of its own, where it replaces descriptor 0.

use std::io::{ErrorKind, Read, Seek, Write};

use rustix::stdio::dup2_stdin;
use sapwood::{Backend, Runtime, io};
use sapwood_tests::isolated;

use crate::{assert_passed, gives_up, is_non_blocking, leaves_workers_free, times_out};

fn on_both_backends(test: fn()) {
    assert_passed(isolated(|| {
        for backend in [Backend::Green, Backend::Threads] {
            Runtime::builder()
                .backend(backend)
                .workers(1)
                .build()
                .unwrap()
                .run(test);
        }
    }));
}

fn keyboard() -> std::io::PipeWriter {
    let (reader, writer) = std::io::pipe().unwrap();
    dup2_stdin(reader).unwrap();
    writer
}

#[test]
fn a_read_that_gives_up_loses_nothing() {
    on_both_backends(|| {
        let mut keyboard = keyboard();
        let mut lines = io::stdin().lines();
        keyboard.write_all(&"half é".as_bytes()[..6]).unwrap();
        times_out(|| lines.next().unwrap());
        keyboard.write_all(b"\xa9\r\n\xff\nab").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), "half é");
        assert_eq!(
            lines.next().unwrap().unwrap_err().kind(),
            ErrorKind::InvalidData
        );
        times_out(|| io::stdin().read(&mut [0]));
        drop(lines);
        gives_up(|| io::stdin().read_exact(&mut [0; 3]));
        gives_up(|| io::stdin().read_line(&mut String::new()));
        assert!(!is_non_blocking(&io::stdin()));
        drop(keyboard);
        assert_eq!(io::read_to_string(io::stdin()).unwrap(), "ab");
    });
}

#[test]
fn a_read_that_gave_up_takes_nothing_from_a_child() {
    on_both_backends(|| {
        let mut keyboard = keyboard();
        times_out(|| io::stdin().read(&mut [0]));
        keyboard.write_all(b"for cat").unwrap();
        drop(keyboard);
        let cat = sapwood::process::Command::new("cat")
            .stdin(std::process::Stdio::inherit())
            .output();
        assert_eq!(cat.unwrap().stdout, b"for cat");
    });
}

#[test]
fn our_handle_and_stds_share_one_buffer() {
    on_both_backends(|| {
        let (mut keyboard, mut text) = (keyboard(), String::new());
        keyboard.write_all(b"1\n2\n3\n").unwrap();
        io::stdin().read_line(&mut text).unwrap();
        std::io::stdin().read_line(&mut text).unwrap();
        std::io::stdin().read_line(&mut text).unwrap();
        times_out(|| io::stdin().read_line(&mut text));
        keyboard.write_all(b"4\n5\n").unwrap();
        std::io::stdin().read_line(&mut text).unwrap();
        io::stdin().read_line(&mut text).unwrap();
        assert_eq!(text, "1\n2\n3\n4\n5\n");
        rustix::io::ioctl_fionbio(io::stdin(), true).unwrap();
        assert_eq!(
            io::stdin().read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
    });
}

#[test]
fn reading_leaves_the_workers_free() {
    on_both_backends(|| {
        let keyboard = keyboard();
        leaves_workers_free(
            || assert_eq!(io::stdin().read(&mut [0]).unwrap(), 0),
            || drop(keyboard),
        );
    });
}

#[test]
fn input_may_be_a_file_or_nothing() {
    on_both_backends(|| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all("a line\n".repeat(20_000).as_bytes())
            .and(file.rewind())
            .unwrap();
        dup2_stdin(file).unwrap();
        assert_eq!(
            io::stdin()
                .lines()
                .filter(|line| line.as_ref().unwrap() == "a line")
                .count(),
            20_000
        );
        dup2_stdin(std::fs::File::open("/dev/null").unwrap()).unwrap();
        assert_eq!(io::stdin().read_line(&mut String::new()).unwrap(), 0);
    });
}

#[test]
fn a_zero_limit_takes_the_lock_if_it_is_free() {
    on_both_backends(|| {
        let lock = || io::stdin().lock_within(std::time::Duration::ZERO);
        let _held = lock().unwrap();
        assert_eq!(lock().unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

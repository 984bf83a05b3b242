//! Files and FIFOs. `model` has more.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use sapwood::fs::{self, File};
use sapwood::{deadline, thread};
use sapwood_tests::{scenario, until, until_parked};

use crate::{
    assert_cancelled, cancelled_after, gives_up, is_non_blocking, leaves_workers_free, new_fifo,
    times_out,
};

fn file(end: impl Into<OwnedFd>) -> File {
    File::from(end.into())
}

/// Both ends of a new FIFO.
fn fifo() -> (File, File) {
    let (_dir, path) = new_fifo();
    thread::scope(|scope| {
        let writer = scope.spawn(|| File::create(&path).unwrap());
        (File::open(&path).unwrap(), writer.join().unwrap())
    })
}

scenario! {
    fn a_cancelled_task_still_changes_files_but_reads_none() {
        let dir = tempfile::tempdir().unwrap();
        let [log, old, moved] = ["log", "old", "moved"].map(|name| dir.path().join(name));
        let mut buffered = BufWriter::new(File::create(&log).unwrap());
        buffered.write_all(b"paid").unwrap();
        thread::current().cancel();
        drop(buffered);
        fs::create_dir(&old).and(fs::write(old.join("file"), "x")).and(fs::copy(&log, old.join("copy"))).unwrap();
        fs::rename(&log, &moved).and(fs::remove_dir_all(&old)).unwrap();
        assert_cancelled(fs::read(&moved));
        assert_cancelled(fs::metadata(&moved));
        assert!(std::fs::read(&moved).unwrap() == b"paid" && !old.exists());
    }

    fn a_removal_has_ended_when_it_returns() {
        let dir = tempfile::tempdir().unwrap();
        let tree = dir.path().join("tree");
        std::fs::create_dir(&tree).unwrap();
        (0..300).for_each(|n| std::fs::write(tree.join(n.to_string()), "").unwrap());
        deadline::within(Duration::from_micros(200), || fs::remove_dir_all(&tree)).unwrap();
        assert!(!tree.exists());
    }

    fn large_appends_are_not_mixed() {
        const RECORD: usize = 3 << 20;
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        thread::scope(|scope| for byte in 0..6 {
            let mut log = File::options().append(true).open(&path).unwrap();
            scope.spawn(move || log.write_all(&vec![byte; RECORD]).unwrap());
        });
        let log = std::fs::read(&path).unwrap();
        assert!(log.len() == 6 * RECORD && log.chunks(RECORD).all(|record| *record == *vec![record[0]; RECORD]));
    }

    fn a_file_that_does_not_answer_leaves_the_workers_free() {
        let (reader, writer) = io::pipe().unwrap();
        let read = || assert_eq!(file(reader.try_clone().unwrap()).read(&mut [0]).unwrap(), 0);
        leaves_workers_free(read, || drop(writer));
    }

    #[cfg(target_os = "linux")]
    fn an_open_that_is_cancelled_keeps_what_a_writer_has_left() {
        let (_dir, fifo) = new_fifo();
        let write = |_: &_| fs::write(&fifo, "kept").unwrap();
        let mut reader = cancelled_after(write, || File::open(&fifo)).unwrap();
        assert_eq!(reader.read(&mut [0; 9]).unwrap(), 4);
    }

    fn a_read_of_a_fifo_that_gave_up_takes_and_holds_nothing() {
        let (mut reader, mut writer) = fifo();
        gives_up(|| reader.read(&mut [0; 100]));
        writer.write_all(b"next").unwrap();
        let (mut reader, mut word) = (std::fs::File::from(reader), [0; 4]);
        assert!(!is_non_blocking(&reader) && reader.read(&mut word).unwrap() == 4 && word == *b"next");
        let mut reader = File::from(reader);
        gives_up(|| reader.read(&mut [0; 100]));
        drop(reader);
        // Another test's child may hold the descriptor for a moment, as it starts.
        until(|| writer.write(b"x").is_err_and(|error| error.kind() == ErrorKind::BrokenPipe));
    }

    fn a_write_to_a_fifo_that_gave_up_counts_what_arrived() {
        let (reader, mut writer) = fifo();
        let counted = cancelled_after(until_parked, || writer.write(&vec![1; 500_000])).unwrap();
        gives_up(|| writer.write(b"more"));
        assert_eq!(rustix::io::ioctl_fionread(&reader).unwrap(), counted as u64);
    }

    fn half_a_character_waits_for_the_next_read() {
        let (reader, mut writer) = io::pipe().unwrap();
        let (mut reader, mut text) = (file(reader), String::new());
        writer.write_all(&"aé".as_bytes()[..2]).unwrap();
        times_out(|| reader.read_to_string(&mut text));
        writer.write_all(&"aé".as_bytes()[2..]).unwrap();
        drop(writer);
        reader.try_clone().unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "aé");
    }

    fn a_crowd_takes_a_lock_one_at_a_time() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let (first, holders) = (File::open(&path).unwrap(), std::sync::atomic::AtomicUsize::new(0));
        first.lock().unwrap();
        let take = || {
            use std::sync::atomic::Ordering::SeqCst;
            let file = File::open(&path).unwrap();
            file.lock().unwrap();
            assert_eq!(holders.fetch_add(1, SeqCst), 0);
            thread::yield_now();
            holders.fetch_sub(1, SeqCst);
            file.unlock().unwrap();
        };
        thread::scope(|scope| {
            let waiters = Vec::from_iter((0..40).map(|_| scope.spawn(take)));
            waiters.iter().for_each(|waiter| until_parked(waiter.thread()));
            first.unlock().unwrap();
        });
    }

    fn a_lock_that_was_given_up_is_not_taken_later() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let [holder, waiter, next] = [(); 3].map(|()| File::open(&path).unwrap());
        holder.lock().unwrap();
        gives_up(|| waiter.lock());
        gives_up(|| waiter.lock_shared());
        deadline::within(Duration::ZERO, || holder.unlock()).unwrap();
        next.try_lock().unwrap();
    }

    fn a_listing_that_gives_up_says_so_and_ends() {
        let dir = tempfile::tempdir().unwrap();
        (0..100).for_each(|n| std::fs::write(dir.path().join(n.to_string()), "").unwrap());
        let listing = fs::read_dir(dir.path()).unwrap();
        sapwood::thread::current().cancel();
        assert_cancelled(listing.last().unwrap());
    }
}

#[cfg(target_os = "linux")]
sapwood_tests::each_config! {
    /// Alone, since another test's child would hold the reading end for a moment as it starts.
    fn opening_a_fifo_waits_for_its_other_end_and_gives_up(config) {
        sapwood_tests::assert_passed(sapwood_tests::isolated(|| config.run(|| {
            let (_dir, fifo) = new_fifo();
            gives_up(|| File::open(&fifo));
            gives_up(|| fs::read(&fifo));
            gives_up(|| fs::write(&fifo, "nobody reads this"));
            thread::scope(|scope| {
                let reader = scope.spawn(|| fs::read(&fifo).unwrap());
                until_parked(reader.thread());
                fs::write(&fifo, "hello").unwrap();
                assert_eq!(reader.join().unwrap(), b"hello");
            });
        })));
    }

    /// A second write, of the rest, would end the process with `SIGXFSZ`.
    fn a_short_write_is_returned_and_not_continued(config) {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        sapwood_tests::assert_passed(sapwood_tests::isolated(|| config.run(|| {
            setrlimit(Resource::Fsize, Rlimit { current: Some(100), ..getrlimit(Resource::Fsize) }).unwrap();
            assert_eq!(file(tempfile::tempfile().unwrap()).write(&[0; 150]).unwrap(), 100);
        })));
    }
}

//! Random calls on files, FIFOs, pipes and sockets, with random deadlines and cancellations, against
//! a model. `TEST_SEEDS` sets how many seeds are tried.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use fastrand::Rng;
use sapwood::fs::{self, File};
use sapwood::os::unix::net::UnixStream;
use sapwood::{WaitError, deadline, thread};
use sapwood_tests::{
    assert_passed, each_config, isolated, seeds, start_the_poller, tcp_pair, until,
};

use crate::{new_fifo, open_descriptors};

/// Makes `call` in a task of its own, which a deadline or a cancellation may cut short. `None` if it
/// gave up.
fn hurried<T: Send>(random: &mut Rng, call: impl FnOnce() -> io::Result<T> + Send) -> Option<T> {
    let (soon, cancels) = (Duration::from_micros(random.u64(..400)), random.bool());
    let outcome = thread::scope(|scope| {
        let task =
            scope.spawn(|| deadline::within(if cancels { Duration::MAX } else { soon }, call));
        if cancels {
            thread::sleep(soon / 2);
            task.thread().cancel();
        }
        task.join().unwrap()
    });
    outcome
        .inspect_err(|error| assert!(WaitError::of(error).is_some(), "{error}"))
        .ok()
}

fn some_length(random: &mut Rng) -> usize {
    let most = random.choice([10, 5_000, 400_000]).unwrap();
    random.usize(1..most)
}

/// No two nearby stretches of this are alike.
fn pattern(start: usize, length: usize) -> &'static [u8] {
    const PERIOD: usize = 100_003;
    static BYTES: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut period = vec![0; PERIOD];
        Rng::with_seed(0).fill(&mut period);
        period.repeat(6)
    });
    &BYTES[start % PERIOD..][..length]
}

/// One call at a time, so that the reader may take all and no more than the writes have counted.
fn stream(
    random: &mut Rng,
    mut reader: impl Read + AsFd + Send,
    mut writer: impl Write + AsFd + Send,
) {
    let (mut sent, mut received) = (0, 0);
    for _ in 0..12 {
        let length = some_length(random);
        match random.u8(..9) {
            0..4 => sent += hurried(random, || writer.write(pattern(sent, length))).unwrap_or(0),
            4..8 => {
                let mut buffer = vec![0; length];
                let count = hurried(random, || reader.read(&mut buffer)).unwrap_or(0);
                assert!(received + count <= sent && buffer[..count] == *pattern(received, count));
                received += count;
            }
            // From here on, calls cannot count on `O_NONBLOCK`.
            _ => _ = (reader.as_fd(), writer.as_fd()),
        }
    }
    drop(writer);
    let mut rest = Vec::new();
    reader.read_to_end(&mut rest).unwrap();
    assert_eq!(received + rest.len(), sent);
    let chunks = rest.chunks(100_000).zip((received..).step_by(100_000));
    assert!(
        chunks
            .into_iter()
            .all(|(chunk, at)| chunk == pattern(at, chunk.len()))
    );
}

fn fifo(random: &mut Rng) {
    let (_dir, path) = new_fifo();
    assert!(hurried(random, || File::open(&path)).is_none());
    // Nor has that left a reader behind.
    assert!(hurried(random, || File::create(&path)).is_none());
    let (reader, writer) = thread::scope(|scope| {
        let reader = scope.spawn(|| File::open(&path).unwrap());
        let writer = File::create(&path).unwrap();
        (reader.join().unwrap(), writer)
    });
    stream(random, reader, writer);
}

fn file(random: &mut Rng) {
    let dir = tempfile::tempdir().unwrap();
    let (mut path, mut model) = (dir.path().join("0"), io::Cursor::new(Vec::new()));
    let mut file = File::create_new(&path).unwrap();
    for step in 1..12 {
        let length = some_length(random) / 8;
        let never_refused = "a change was refused";
        match random.u8(..6) {
            0 | 1 => {
                let bytes = pattern(step, length + 1);
                let count = hurried(random, || file.write(bytes)).expect(never_refused);
                assert_eq!(count, model.write(bytes).unwrap());
            }
            2 => {
                let (mut buffer, mut expected) = (vec![0; length], vec![0; length]);
                if let Some(count) = hurried(random, || file.read(&mut buffer)) {
                    assert!(count == model.read(&mut expected).unwrap() && buffer == expected);
                }
            }
            3 => {
                let to = SeekFrom::Start(length as u64);
                assert_eq!(hurried(random, || file.seek(to)), model.seek(to).ok());
            }
            4 => {
                hurried(random, || file.set_len(length as u64)).expect(never_refused);
                model.get_mut().resize(length, 0);
            }
            _ => {
                let old = std::mem::replace(&mut path, dir.path().join(step.to_string()));
                hurried(random, || fs::rename(&old, &path)).expect(never_refused);
            }
        }
        // All that the call has done, it has done by now.
        assert_eq!(file.stream_position().unwrap(), model.position());
        assert!(std::fs::read(&path).unwrap() == *model.get_ref());
        assert!(hurried(random, || fs::read(&path)).is_none_or(|bytes| bytes == *model.get_ref()));
    }
}

/// The threads that are inside a call on a file. A pool's idle ones wait on a futex.
fn busy_helpers() -> usize {
    let is_busy = |task: &std::fs::DirEntry| {
        let read = |name| std::fs::read_to_string(task.path().join(name)).unwrap_or_default();
        match read("comm").trim() {
            "sapwood-look" => true,
            "sapwood-files" => read("wchan").contains("pipe") || read("wchan").contains("fifo"),
            _ => false,
        }
    };
    std::fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .filter(is_busy)
        .count()
}

each_config! {
    fn nothing_is_lost_doubled_or_left_behind(config) {
        assert_passed(isolated(|| config.run(|| {
            start_the_poller();
            let before = open_descriptors();
            for seed in 0..seeds() {
                eprintln!("seed {seed}");
                let random = &mut Rng::with_seed(seed);
                file(random);
                fifo(random);
                let (reader, writer) = sapwood::io::pipe().unwrap();
                stream(random, reader, writer);
                let (reader, writer) = io::pipe().unwrap();
                stream(random, File::from(OwnedFd::from(reader)), File::from(OwnedFd::from(writer)));
                let (near, far) = UnixStream::pair().unwrap();
                stream(random, near, far);
                let (near, far) = tcp_pair();
                stream(random, near, far);
            }
            until(|| (open_descriptors(), busy_helpers()) == (before, 0));
        })));
    }
}

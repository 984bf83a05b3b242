//! Calls into the kernel, compiled for Sapwood and OS threads.
//!
//! The including crate supplies `fs` and `native` at its root.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::parent_id;

use bench_kit::work::{BLOCKS, FILE_CALLS, LINES, RECORD, SMALL_FILE, TRIPS};
use bench_kit::{Meter, Params, Report, Workload};
use tempfile::NamedTempFile;

use crate::blocking::{self, start};
use crate::{fs, native};

/// Runs one of these workloads, or else one that may has too. The caller is a task.
pub fn run(params: Params) -> Report {
    match params.workload {
        Workload::NativeBlock => block(params, |time| native(|| std::thread::sleep(time))),
        Workload::UndeclaredBlock => block(params, std::thread::sleep),
        Workload::NativeSyscall => native_syscall(params),
        Workload::FsRead => read(params),
        Workload::FsMetadata => metadata(params),
        Workload::FsLines => lines(params),
        Workload::FsRecords => records(params),
        Workload::FsCreate => create(params),
        _ => blocking::run(params),
    }
}

fn block(params: Params, call: fn(std::time::Duration)) -> Report {
    let (count, time) = (params.tasks(), params.gap());
    let mut meter = Meter::start(&params);
    while meter.batch(count * BLOCKS) {
        let task = move || (0..BLOCKS).for_each(|_| call(time));
        for task in Vec::from_iter((0..count).map(|_| start(task))) {
            task.join().unwrap();
        }
    }
    meter.finish()
}

/// Makes `call` in batches of `count`.
fn repeat(params: Params, count: usize, call: impl Fn()) -> Report {
    let mut meter = Meter::start(&params);
    while meter.batch(count) {
        (0..count).for_each(|_| call());
    }
    meter.finish()
}

fn native_syscall(params: Params) -> Report {
    let parent = parent_id();
    repeat(params, TRIPS, || assert_eq!(native(parent_id), parent))
}

fn file_with(contents: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    file
}

fn read(params: Params) -> Report {
    let contents = [b'x'; SMALL_FILE];
    let file = file_with(&contents);
    repeat(params, FILE_CALLS, || {
        assert_eq!(fs::read(&file).unwrap(), contents);
    })
}

fn metadata(params: Params) -> Report {
    let file = file_with(&[b'x'; SMALL_FILE]);
    repeat(params, FILE_CALLS, || {
        assert_eq!(fs::metadata(&file).unwrap().len(), SMALL_FILE as u64);
    })
}

fn record() -> [u8; RECORD] {
    let mut record = [b'x'; RECORD];
    record[RECORD - 1] = b'\n';
    record
}

fn lines(params: Params) -> Report {
    let file = file_with(&record().repeat(LINES));
    let mut meter = Meter::start(&params);
    while meter.batch(LINES) {
        let lines = BufReader::new(fs::File::open(&file).unwrap()).lines();
        let bytes: usize = lines.map(|line| line.unwrap().len() + 1).sum();
        assert_eq!(bytes, LINES * RECORD);
    }
    meter.finish()
}

fn records(params: Params) -> Report {
    let (path, record) = (file_with(&[]), record());
    let mut meter = Meter::start(&params);
    let mut file = fs::File::options().append(true).open(&path).unwrap();
    while meter.batch(LINES) {
        file.set_len(0).unwrap();
        (0..LINES).for_each(|_| file.write_all(&record).unwrap());
        assert_eq!(file.metadata().unwrap().len(), (LINES * RECORD) as u64);
    }
    meter.finish()
}

fn create(params: Params) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    repeat(params, FILE_CALLS, || {
        drop(fs::File::create(&path).unwrap());
        assert!(fs::metadata(&path).unwrap().is_file());
        fs::remove_file(&path).unwrap();
    })
}

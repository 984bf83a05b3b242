//! Which thread makes a call on a file, and what that must not change.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, ptr};

use rustix::fs::Advice;
use sapwood::fs::{self, File};
use sapwood::{Handle, deadline, thread};
use sapwood_tests::{Config, assert_passed, each_config, isolated, scenario};
use tempfile::TempDir;

use crate::{assert_cancelled, forbid, has_seccomp, is_non_blocking, may_block, times_out};

const LONG: Duration = Duration::from_secs(60);

/// Makes each kind of call that reads, on a file that holds "one two".
fn read_in_every_way(path: &Path) {
    assert_eq!(fs::read(path).unwrap(), b"one two");
    assert_eq!(fs::read_to_string(path).unwrap(), "one two");
    assert_eq!(fs::metadata(path).unwrap().len(), 7);
    assert!(fs::exists(path).unwrap());
    let (mut file, mut word, mut rest) = (File::open(path).unwrap(), [0; 3], String::new());
    assert!(!is_non_blocking(&file));
    assert_eq!((file.read(&mut word).unwrap(), &word), (3, b"one"));
    assert_eq!((file.read_at(&mut word, 4).unwrap(), &word), (3, b"two"));
    assert_eq!(file.seek(SeekFrom::End(-4)).unwrap(), 3);
    assert_eq!(
        (file.read_to_string(&mut rest).unwrap(), &*rest),
        (4, " two")
    );
    assert_eq!(file.metadata().unwrap().len(), 7);
}

fn file_in(dir: &TempDir) -> std::path::PathBuf {
    let path = dir.path().join("file");
    std::fs::write(&path, "one two").unwrap();
    path
}

scenario! {
    fn calls_give_the_same_with_and_without_a_deadline_and_need_no_other_thread() {
        let dir = tempfile::tempdir().unwrap();
        let (path, parks) = (file_in(&dir), || Handle::current().stats().parks);
        let calls = || {
            read_in_every_way(&path);
            assert!(!fs::exists(dir.path().join("missing")).unwrap());
            assert_eq!(fs::read(path.join("below")).unwrap_err().kind(), ErrorKind::NotADirectory);
            fs::write(&path, "one two").unwrap();
        };
        (0..2).for_each(|_| deadline::within(LONG, calls));
        let before = parks();
        calls();
        assert!(!may_block() || parks() == before);
    }

    fn a_call_that_only_reads_obeys_the_deadline_and_cancellation() {
        let dir = tempfile::tempdir().unwrap();
        let path = file_in(&dir);
        let file = File::open(&path).unwrap();
        let calls: [&(dyn Fn() -> std::io::Result<()> + Sync); 7] = [
            &|| fs::read(&path).map(drop),
            &|| fs::metadata(&path).map(drop),
            &|| fs::exists(&path).map(drop),
            &|| File::open(&path).map(drop),
            &|| file.metadata().map(drop),
            &|| (&file).read(&mut [0]).map(drop),
            &|| file.read_at(&mut [0], 0).map(drop),
        ];
        for call in calls {
            times_out(|| deadline::within(Duration::ZERO, call));
            let cancelled = || {
                thread::current().cancel();
                call()
            };
            assert_cancelled(thread::scope(|scope| scope.spawn(cancelled).join().unwrap()));
        }
        assert_eq!((&file).stream_position().unwrap(), 0);
    }

    fn a_loop_of_calls_in_place_starves_nobody() {
        let (dir, done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            for _ in 0..2 * Handle::current().workers() {
                scope.spawn(|| while !done.load(Relaxed) {
                    fs::metadata(&dir).unwrap();
                });
            }
            thread::sleep(crate::SHORT);
            done.store(true, Relaxed);
        });
    }

    fn a_file_that_is_partly_cached_is_read_in_full() {
        const LENGTH: usize = 200 << 10;
        let contents: Vec<u8> = (0..LENGTH).map(|index| (index % 251) as u8).collect();
        let mut original = tempfile::NamedTempFile::new().unwrap();
        contents.chunks(4096).for_each(|page| original.write_all(page).unwrap());
        original.as_file().sync_all().unwrap();
        let evict = || rustix::fs::fadvise(&original, 64 << 10, None, Advice::DontNeed).unwrap();
        let (mut file, mut buffer) = (File::open(&original).unwrap(), vec![0; LENGTH]);
        // Otherwise the failed attempt reads ahead, and a fast disk may answer the next.
        rustix::fs::fadvise(&file, 0, None, Advice::Random).unwrap();
        evict();
        assert!(file.read(&mut buffer).unwrap() == LENGTH && buffer == contents);
        assert_eq!(file.stream_position().unwrap(), LENGTH as u64);
        evict();
        assert!(file.read_at(&mut buffer, 1).unwrap() == LENGTH - 1 && buffer[..LENGTH - 1] == contents[1..]);
        evict();
        assert!(fs::read(&original).unwrap() == contents);
    }

    fn files_whose_length_says_nothing_are_read_to_their_end() {
        for path in ["/proc/version", "/proc/sys/kernel/pid_max"] {
            assert_eq!(fs::read(path).unwrap(), std::fs::read(path).unwrap());
        }
        assert_eq!(fs::read("/dev/null").unwrap(), b"");
    }
}

#[test]
fn a_call_that_seccomp_refuses_goes_to_the_pool() {
    let (calls, errors) = (
        [libc::SYS_openat2, libc::SYS_preadv2, libc::SYS_fstatfs],
        [libc::ENOSYS, libc::EPERM, libc::EINVAL, libc::EOPNOTSUPP],
    );
    let under_filter = || {
        let [call, errno] =
            ["CALL", "ERRNO"].map(|name| env::var(name).unwrap().parse::<i32>().unwrap());
        let dir = tempfile::tempdir().unwrap();
        forbid(call.into(), errno);
        Config::OneWorker.run(move || {
            for _ in 0..2 {
                let path = dir.path().join("file");
                File::create(&path).unwrap().write_all(b"one two").unwrap();
                read_in_every_way(&path);
                assert!(!fs::exists(dir.path().join("missing")).unwrap());
            }
        });
    };
    if !has_seccomp() {
        return eprintln!("skipped: there is no seccomp here");
    }
    for call in calls {
        for errno in errors {
            let (call, errno) = (call.to_string(), errno.to_string());
            let child =
                sapwood_tests::isolated_with(&[("CALL", &call), ("ERRNO", &errno)], under_filter);
            if child.is_none() {
                return;
            }
            assert_passed(child);
        }
    }
}

/// Mounts a FUSE file system that never answers on `dir`, for this thread and those that it
/// starts. Its calls fail once the result is dropped. It takes privileges.
fn mount_silent_server(dir: &Path) -> Option<std::fs::File> {
    let server = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/fuse")
        .ok()?;
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0",
        server.as_raw_fd()
    );
    let [dir, options] = [dir.to_str()?, &options].map(|text| CString::new(text).unwrap());
    let private = libc::MS_REC | libc::MS_PRIVATE;
    // SAFETY: each pointer is null or a string that outlives the call.
    let mounted = unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(
                ptr::null(),
                c"/".as_ptr(),
                ptr::null(),
                private,
                ptr::null(),
            ) == 0
            && libc::mount(
                c"silent".as_ptr(),
                dir.as_ptr(),
                c"fuse".as_ptr(),
                0,
                options.as_ptr().cast(),
            ) == 0
    };
    mounted.then_some(server)
}

each_config! {
    fn a_call_has_the_rights_of_its_callers_thread(config) {
        if !rustix::process::geteuid().is_root() {
            return eprintln!("skipped: it takes root");
        }
        assert_passed(isolated(|| config.run(|| {
            let dir = tempfile::tempdir().unwrap();
            let path = file_in(&dir);
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
            // A pool now has a thread that is root's.
            fs::write(&path, "secret").unwrap();
            // SAFETY: the call takes no pointer.
            let become_user = |id| unsafe { libc::setfsuid(id) };
            let calls: [&dyn Fn() -> std::io::Result<()>; 2] = [
                &|| fs::read(&path).map(drop),
                &|| fs::write(&path, "changed"),
            ];
            for call in calls {
                become_user(65_534);
                let outcome = call();
                become_user(0);
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
            }
            // Under a deadline, another thread makes the first look at a mount.
            let own = thread::Builder::new().own_thread().spawn(move || {
                become_user(65_534);
                deadline::within(LONG, || fs::read(path))
            });
            let error = own.unwrap().join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        })));
    }

    fn a_mount_that_does_not_answer_holds_no_worker(config) {
        assert_passed(isolated(|| {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().to_owned();
            let mount_and_use = move || {
                let Some(server) = mount_silent_server(&path) else {
                    return eprintln!("skipped: cannot mount a FUSE file system");
                };
                config.run(move || {
                    for path in [&path, &path.join("file")] {
                        times_out(|| fs::metadata(path));
                        times_out(|| fs::read(path));
                        times_out(|| File::open(path));
                    }
                    // Without a deadline the calls go on, and so do other tasks.
                    let begun = std::sync::atomic::AtomicUsize::new(0);
                    let count = Handle::current().workers() + 1;
                    thread::scope(|scope| {
                        for _ in 0..count {
                            scope.spawn(|| (begun.fetch_add(1, Relaxed), fs::metadata(&path).unwrap_err()));
                        }
                        sapwood_tests::until(|| begun.load(Relaxed) == count);
                        drop(server);
                    });
                });
            };
            std::thread::spawn(mount_and_use).join().unwrap();
        }));
    }
}

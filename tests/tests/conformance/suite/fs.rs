use std::fmt::Debug;

use super::lib::fs::{
    self, DirBuilder, DirEntry, File, FileTimes, OpenOptions, Permissions, ReadDir, TryLockError,
};
use super::lib::io::{self, ErrorKind, IoSlice, IoSliceMut, SeekFrom, prelude::*};
use super::lib::os::fd::{FromRawFd, OwnedFd};
use super::lib::os::unix::fs::{
    self as unix, DirBuilderExt, DirEntryExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use super::lib::thread;
use super::lib::time::{Duration, UNIX_EPOCH};
use super::{Descriptor, Handle, SHORT, kind, payload};

fn scratch() -> (tempfile::TempDir, std::path::PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a file é");
    (dir, path)
}

cases! {
    fn types_have_their_traits() {
        implements!(File => Descriptor + FromRawFd + FileExt);
        implements!(File, &File => Read + Write + Seek);
        implements!(OpenOptions => Handle + Clone);
        implements!(DirBuilder, DirEntry => Handle);
        implements!(ReadDir => Iterator<Item = io::Result<DirEntry>> + Debug + Send + Sync);
    }

    fn whole_files_are_written_read_copied_and_removed() {
        let (dir, path) = scratch();
        let (copy, moved) = (dir.path().join("copy"), dir.path().join("moved"));
        fs::write(&path, payload()).unwrap();
        assert_eq!(kind(fs::read_to_string(&path)), ErrorKind::InvalidData);
        assert_eq!(fs::copy(&path, &copy).unwrap(), payload().len() as u64);
        fs::rename(&copy, &moved).unwrap();
        assert!(fs::read(&moved).unwrap() == payload() && !fs::exists(&copy).unwrap());
        fs::write(&path, "short").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "short");
        fs::remove_file(&path).unwrap();
        assert_eq!(kind(fs::remove_file(&path)), ErrorKind::NotFound);
    }

    fn errors_keep_their_kinds() {
        let (dir, path) = scratch();
        assert_eq!(File::open(&path).unwrap_err().raw_os_error(), Some(libc::ENOENT));
        assert_eq!(kind(File::open("a\0b")), ErrorKind::InvalidInput);
        assert_eq!(kind(OpenOptions::new().open(&path)), ErrorKind::InvalidInput);
        assert_eq!(kind(fs::read(dir.path())), ErrorKind::IsADirectory);
        assert!(File::create_new(&path).is_ok());
        assert_eq!(kind(File::create_new(&path)), ErrorKind::AlreadyExists);
        assert_eq!(kind(fs::read_dir(&path)), ErrorKind::NotADirectory);
        assert_eq!(kind(fs::remove_dir(dir.path())), ErrorKind::DirectoryNotEmpty);
        assert_eq!(File::open(&path).unwrap().write(b"x").unwrap_err().raw_os_error(), Some(libc::EBADF));
        assert_eq!(File::create(&path).unwrap().read(&mut [0]).unwrap_err().raw_os_error(), Some(libc::EBADF));
        assert_eq!(kind(File::open(&path).unwrap().seek(SeekFrom::Current(-1))), ErrorKind::InvalidInput);
    }

    fn reads_writes_and_clones_share_one_position() {
        let (_dir, path) = scratch();
        let mut file = File::create_new(&path).unwrap();
        let mut clone = file.try_clone().unwrap();
        write!(file, "hello {}", 12_345).unwrap();
        assert_eq!(clone.seek(SeekFrom::End(-5)).unwrap(), 6);
        let mut two = [0; 2];
        file.read_exact(&mut two).unwrap();
        assert_eq!((&two, clone.stream_position().unwrap()), (b"12", 8));
        assert_eq!(clone.write(b"x").unwrap(), 1);
        assert_eq!(kind(file.read_exact(&mut [0; 9])), ErrorKind::UnexpectedEof);
        file.rewind().unwrap();
        assert_eq!(file.read(&mut []).unwrap(), 0);
        assert_eq!(io::read_to_string(File::from(OwnedFd::from(file))).unwrap(), "hello 12x45");
    }

    fn large_and_vectored_transfers_are_whole() {
        let (_dir, path) = scratch();
        let mut file = File::create_new(&path).unwrap();
        assert_eq!(file.write_vectored(&[IoSlice::new(b"ab"), IoSlice::new(b"c")]).unwrap(), 3);
        file.write_all(&payload()).unwrap();
        file.flush().and(file.sync_data()).and(file.sync_all()).and(file.rewind()).unwrap();
        let (mut head, mut tail, mut rest) = ([0; 1], [0; 2], Vec::new());
        assert_eq!(file.read_vectored(&mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)]).unwrap(), 3);
        assert_eq!(file.read_to_end(&mut rest).unwrap(), payload().len());
        assert!((&head, &tail) == (b"a", b"bc") && rest == payload());
        file.rewind().unwrap();
        assert_eq!(kind(io::read_to_string(&file)), ErrorKind::InvalidData);
    }

    fn positioned_calls_leave_the_position_alone() {
        let (_dir, path) = scratch();
        let mut file = File::create_new(&path).unwrap();
        file.write_all_at(b"abc", 2).unwrap();
        assert_eq!(file.write_at(b"Z", 3).unwrap(), 1);
        let mut buffer = [9; 6];
        assert_eq!((file.read_at(&mut buffer, 1).unwrap(), &buffer), (4, b"\0aZc\x09\x09"));
        assert_eq!(kind(file.read_exact_at(&mut buffer, 0)), ErrorKind::UnexpectedEof);
        assert_eq!(file.stream_position().unwrap(), 0);
    }

    fn appended_records_do_not_mix() {
        let (_dir, path) = scratch();
        let file = File::options().append(true).create(true).mode(0o600).open(&path).unwrap();
        thread::scope(|scope| {
            for letter in *b"abcd" {
                let mut file = &file;
                scope.spawn(move || (0..10).for_each(|_| file.write_all(&[letter; 100]).unwrap()));
            }
        });
        let bytes = fs::read(&path).unwrap();
        assert!(bytes.len() == 4000 && bytes.chunks(100).all(|record| record == [record[0]; 100]));
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(OpenOptions::new().read(true).write(true).truncate(true).open(&path).unwrap().read(&mut [0]).unwrap(), 0);
    }

    fn a_read_of_a_stream_does_not_hold_up_a_write() {
        let (near, far) = super::lib::os::unix::net::UnixStream::pair().unwrap();
        let file = File::from(OwnedFd::from(near));
        thread::scope(|scope| {
            let reader = scope.spawn(|| io::read_to_string(&file));
            thread::sleep(SHORT);
            (&file).write_all(b"ping").unwrap();
            io::copy(&mut (&far).take(4), &mut &far).unwrap();
            drop(far);
            assert_eq!(reader.join().unwrap().unwrap(), "ping");
        });
    }

    fn attributes_are_set_and_read() {
        let (_dir, path) = scratch();
        let file = File::create(&path).unwrap();
        let (early, late) = (UNIX_EPOCH + Duration::from_secs(1000), UNIX_EPOCH + Duration::from_secs(2000));
        file.set_len(7).unwrap();
        file.set_times(FileTimes::new().set_accessed(early)).unwrap();
        file.set_modified(late).unwrap();
        file.set_permissions(Permissions::from_mode(0o400)).unwrap();
        let found = fs::metadata(&path).unwrap();
        assert_eq!((found.len(), found.accessed().unwrap(), found.modified().unwrap()), (7, early, late));
        assert!(found.permissions().readonly());
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o640);
        unix::chown(&path, Some(found.uid()), None).and(unix::lchown(&path, None, None)).and(unix::fchown(&file, None, None)).unwrap();
    }

    fn links_are_made_and_followed() {
        let (dir, path) = scratch();
        let (soft, hard) = (dir.path().join("soft"), dir.path().join("hard"));
        fs::write(&path, "x").unwrap();
        unix::symlink(&path, &soft).unwrap();
        fs::hard_link(&path, &hard).unwrap();
        assert_eq!(fs::read_link(&soft).unwrap(), path);
        assert_eq!(fs::canonicalize(&soft).unwrap(), fs::canonicalize(&path).unwrap());
        assert!(fs::symlink_metadata(&soft).unwrap().is_symlink());
        assert_eq!(fs::metadata(&soft).unwrap().nlink(), 2);
        let refused = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&soft);
        assert_eq!(refused.unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }

    fn directories_are_made_listed_and_removed() {
        let (_dir, root) = scratch();
        assert_eq!(kind(fs::create_dir(root.join("a/b"))), ErrorKind::NotFound);
        DirBuilder::new().recursive(true).mode(0o700).create(root.join("0/deep")).unwrap();
        fs::create_dir_all(root.join("0/deep")).unwrap();
        (1..150).for_each(|n| std::fs::write(root.join(n.to_string()), "").unwrap());
        let mut entries: Vec<_> = fs::read_dir(&root).unwrap().map(Result::unwrap).collect();
        let number = |entry: &DirEntry| entry.file_name().to_str().unwrap().parse::<u32>().unwrap();
        entries.sort_by_key(number);
        assert!(entries.iter().map(number).eq(0..150));
        assert!(entries[0].file_type().unwrap().is_dir() && entries[1].file_type().unwrap().is_file());
        assert_eq!((entries[0].path(), entries[0].metadata().unwrap().mode() & 0o777), (root.join("0"), 0o700));
        assert_ne!(entries[1].ino(), entries[2].ino());
        fs::remove_dir_all(&root).unwrap();
        assert!(!fs::exists(&root).unwrap());
    }

    fn file_locks_exclude_and_wait() {
        let (_dir, path) = scratch();
        let (first, second) = (File::create(&path).unwrap(), File::open(&path).unwrap());
        first.lock_shared().unwrap();
        second.try_lock_shared().and(second.unlock().map_err(TryLockError::Error)).unwrap();
        assert!(matches!(second.try_lock(), Err(TryLockError::WouldBlock)));
        thread::scope(|scope| {
            let waiter = scope.spawn(|| second.lock().unwrap());
            thread::sleep(SHORT);
            assert!(!waiter.is_finished());
            first.unlock().unwrap();
        });
        assert!(matches!(first.try_lock_shared(), Err(TryLockError::WouldBlock)));
    }
}

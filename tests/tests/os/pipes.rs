use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use sapwood::io::{PipeReader, PipeWriter, pipe};
use sapwood_tests::scenario;

use crate::{gives_up, is_non_blocking, leaves_workers_free};

fn both_ends_give_up(mut reader: PipeReader, mut writer: PipeWriter) {
    gives_up(|| reader.read(&mut [0]));
    gives_up(|| writer.write_all(&vec![7; 4 << 20]));
    let mut byte = [0];
    reader.read_exact(&mut byte).unwrap();
    assert_eq!(byte, [7]);
}

scenario! {
    fn a_pipe_leaves_the_workers_free() {
        let (reader, writer) = pipe().unwrap();
        leaves_workers_free(|| assert_eq!((&reader).read(&mut [0]).unwrap(), 0), || drop(writer));
    }

    fn a_pipe_gives_up() {
        let (reader, writer) = pipe().unwrap();
        both_ends_give_up(reader, writer);
    }

    fn an_adopted_pipe_parks_and_keeps_its_mode() {
        let (reader, writer) = io::pipe().unwrap();
        let adopt = (OwnedFd::from(reader.try_clone().unwrap()), OwnedFd::from(writer.try_clone().unwrap()));
        both_ends_give_up(adopt.0.into(), adopt.1.into());
        assert!(!is_non_blocking(&reader) && !is_non_blocking(&writer));
    }

    fn a_duplicate_of_a_pipes_descriptor_is_blocking() {
        use std::os::fd::AsFd;
        let (reader, writer) = pipe().unwrap();
        let duplicates = [reader.as_fd(), writer.as_fd()].map(|fd| fd.try_clone_to_owned().unwrap());
        both_ends_give_up(reader, writer);
        assert!(!duplicates.iter().any(is_non_blocking));
    }

    fn a_pipe_still_parks_when_its_clone_has_been_handed_on() {
        let (reader, writer) = pipe().unwrap();
        let given = [OwnedFd::from(reader.try_clone().unwrap()), OwnedFd::from(writer.try_clone().unwrap())];
        both_ends_give_up(reader, writer);
        assert!(!given.iter().any(is_non_blocking));
    }
}

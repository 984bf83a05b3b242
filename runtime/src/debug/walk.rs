//! Finding a task's frames: by unwind tables where its code has them, and elsewhere by frame pointers.
#![allow(unsafe_code)]

use crate::symbols::generated::name_of_call;
use crate::sys::unwind::{self, Frame};
use crate::task::Task;
use std::ops::Range;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Trace {
    /// Innermost first.
    pub(super) return_addresses: Vec<usize>,
    /// There are more frames, which could not be found.
    pub(super) is_cut: bool,
}

/// The trace of the caller, `task`, which has moved to a scratch stack.
pub(super) fn trace(task: &Task) -> Trace {
    let (stacks, mut frames) = (task.frames.outer_stacks(), unwind::callers());
    // Once the pointer of code without a name has been followed, all that comes after is a guess.
    let mut is_sure = true;
    let has_ended = loop {
        let Some(&last) = frames
            .last()
            .filter(|it| it.return_address != 0 && !it.has_table())
        else {
            break true;
        };
        let Some(caller) = caller_of(last, &stacks) else {
            break false;
        };
        is_sure &= name_of_call(last.return_address).is_some();
        if !caller.has_table() {
            frames.push(caller);
        } else if is_sure {
            // SAFETY: whoever named the code has promised such a frame pointer.
            let outer = unsafe { unwind::callers_of(last) };
            if outer.is_empty() {
                break false;
            }
            frames.extend(outer);
        } else {
            // The unwinder would follow a wrong guess anywhere.
            frames.push(caller);
            break false;
        }
    };
    // The table of a VM's own coroutine may claim that nothing has called it.
    let has_reached =
        |stack: &Range<usize>| frames.iter().any(|it| stack.contains(&it.stack_pointer));
    let addresses = frames.iter().map(|frame| frame.return_address);
    Trace {
        return_addresses: addresses.filter(|&address| address != 0).collect(),
        is_cut: !has_ended || !stacks.last().is_some_and(has_reached),
    }
}

/// What the frame pointer leads to, if it points further out in the same stack.
fn caller_of(frame: Frame, stacks: &[Range<usize>]) -> Option<Frame> {
    let stack = stacks.iter().find(|it| it.contains(&frame.stack_pointer))?;
    let record = frame.frame_pointer as *const [usize; 2];
    let end = record.addr().checked_add(size_of::<[usize; 2]>())?;
    if !record.is_aligned() || record.addr() < frame.stack_pointer || end > stack.end {
        return None;
    }
    // SAFETY: it lies in the live part of one of the caller's own stacks.
    let [frame_pointer, return_address] = unsafe { record.read_volatile() };
    (return_address != 0).then_some(Frame {
        return_address,
        stack_pointer: end,
        frame_pointer,
    })
}

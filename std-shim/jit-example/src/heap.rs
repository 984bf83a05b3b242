//! The heap, and a collector that marks and sweeps while the world is stopped.
//!
//! It is conservative: any word that equals an object's handle keeps the object. So generated code needs
//! no stack maps, and may keep a handle in any register.

use sapwood::channel::{Receiver, Sender};
use sapwood::{Deadline, Handle, cancel, vm};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

/// Far from the numbers that programs use. Handles are not reused, so a missed root would be noticed.
const FIRST_HANDLE: i64 = 0x7716 << 48;
/// So many objects are made before the first collection.
const SMALL_HEAP: usize = 1000;

pub enum Object {
    Array(Vec<i64>),
    Channel(Sender<i64>, Receiver<i64>),
}

/// The lock is std's and is never held across a call of Sapwood's, so no task is stopped with it.
#[derive(Default)]
pub struct Heap(Mutex<Objects>);

#[derive(Default)]
pub struct Objects {
    pub by_handle: BTreeMap<i64, Object>,
    pub collections: usize,
    made: i64,
    survivors: usize,
}

impl Objects {
    fn is_full(&self) -> bool {
        self.by_handle.len() >= SMALL_HEAP.max(2 * self.survivors)
    }
}

impl Heap {
    pub fn lock(&self) -> MutexGuard<'_, Objects> {
        self.0.lock().unwrap()
    }

    pub fn add(&self, object: Object) -> i64 {
        if self.lock().is_full() {
            // Without the shield, a cancelled task could not collect.
            let stop =
                || Handle::current().stop_the_world(Deadline::NEVER, |world| self.collect(world));
            cancel::shield(stop).expect("every task reaches a safepoint");
        }
        let mut objects = self.lock();
        let handle = FIRST_HANDLE + objects.made;
        objects.made += 1;
        objects.by_handle.insert(handle, object);
        handle
    }

    fn collect(&self, world: &vm::World<'_>) {
        let mut objects = self.lock();
        // Several tasks may have found it full.
        if !objects.is_full() {
            return;
        }
        let mut reached = Vec::new();
        for task in world.tasks() {
            // A task that has not started has no stack, so `spawn` puts its argument here.
            reached.push(task.root() as i64);
            for segment in task.segments() {
                // SAFETY: a segment is registers or stack, which stay put while the world is stopped.
                unsafe {
                    let length = segment.end.offset_from_unsigned(segment.start);
                    reached
                        .extend((0..length).map(|at| segment.start.add(at).read_volatile() as i64));
                }
            }
        }
        let mut unmarked = std::mem::take(&mut objects.by_handle);
        while let Some(word) = reached.pop() {
            if let Some(object) = unmarked.remove(&word) {
                match &object {
                    Object::Array(items) => reached.extend(items),
                    Object::Channel(_, receiver) => reached.extend(world.values_in(receiver)),
                }
                objects.by_handle.insert(word, object);
            }
        }
        objects.survivors = objects.by_handle.len();
        objects.collections += 1;
    }
}

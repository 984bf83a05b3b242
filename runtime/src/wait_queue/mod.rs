//! The queue in which every lock, channel, descriptor and join keeps its waiters.
//!
//! It is plain data, kept under its owner's lock: a doubly linked list threaded through a `Vec`,
//! so a waiter that gives up leaves in constant time and nothing points into a stack.
//!
//! An entry is *queued* from [`push`](WaitQueue::push) until it is popped, and *exists* until its
//! waiter hands the [`Ticket`] to [`remove`](WaitQueue::remove). In between, the waker and the
//! waiter can pass a value through it. Wake only after releasing the owner's lock.

pub(crate) mod abandoned;
mod relay;

pub(crate) use relay::{RelayQueue, WATCHDOG_DELAY};

use crate::support::panics::contain_panic;
use std::task::Waker;

const NONE: u32 = u32::MAX;

/// An emptied queue that had room for more entries than this gives its memory back.
const KEEP: usize = 64;

/// A waiter's claim to its entry.
#[derive(Debug)]
#[must_use = "an entry exists until it is removed"]
pub(crate) struct Ticket(u32);

struct Node<T> {
    /// Present exactly while the entry is queued.
    waker: Option<Waker>,
    /// Present exactly while the entry exists.
    value: Option<T>,
    prev: u32,
    /// The next in the queue or, in a vacant node, the next vacant one.
    next: u32,
}

pub(crate) struct WaitQueue<T = ()> {
    nodes: Vec<Node<T>>,
    head: u32,
    tail: u32,
    vacant: u32,
    entries: u32,
}

impl<T> WaitQueue<T> {
    pub(crate) const fn new() -> Self {
        WaitQueue {
            nodes: Vec::new(),
            head: NONE,
            tail: NONE,
            vacant: NONE,
            entries: 0,
        }
    }

    /// Whether nobody is queued.
    pub(crate) fn is_empty(&self) -> bool {
        self.head == NONE
    }

    /// Queues a waiter at the back.
    #[inline(always)]
    pub(crate) fn push(&mut self, waker: Waker, value: T) -> Ticket {
        if self.vacant == NONE {
            self.grow();
        }
        let index = self.vacant;
        let node = self.node(index);
        (node.waker, node.value) = (Some(waker), Some(value));
        self.vacant = node.next;
        self.entries += 1;
        self.link(index, self.tail, NONE);
        Ticket(index)
    }

    /// Makes one vacant node.
    #[cold]
    fn grow(&mut self) {
        // Most queues never hold more than one waiter.
        self.nodes.reserve_exact(usize::from(self.nodes.is_empty()));
        self.vacant = self.nodes.len() as u32;
        self.nodes.push(Node {
            waker: None,
            value: None,
            prev: NONE,
            next: NONE,
        });
    }

    /// Puts a popped waiter back at the front.
    pub(crate) fn requeue_front(&mut self, ticket: &Ticket, waker: Waker) {
        self.unlink(ticket.0);
        self.node(ticket.0).waker = Some(waker);
        self.link(ticket.0, NONE, self.head);
    }

    /// The value of the waiter at the front.
    pub(crate) fn first(&mut self) -> Option<&T> {
        self.pass_over_abandoned();
        self.nodes.get(self.head as usize)?.value.as_ref()
    }

    /// The values of the queued waiters, front first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let node = |index: u32| self.nodes.get(index as usize);
        std::iter::successors(node(self.head), move |at| node(at.next))
            .filter_map(|at| at.value.as_ref())
    }

    /// The values of all entries, queued or popped, in no order.
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.nodes.iter().filter_map(|node| node.value.as_ref())
    }

    pub(crate) fn is_queued(&self, ticket: &Ticket) -> bool {
        self.nodes[ticket.0 as usize].waker.is_some()
    }

    pub(crate) fn get_mut(&mut self, ticket: &Ticket) -> &mut T {
        self.node(ticket.0)
            .value
            .as_mut()
            .expect("a ticket's entry exists")
    }

    /// Pops the waiter at the front.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<(Waker, &mut T)> {
        self.pop_until(|_| true)
    }

    #[inline(always)]
    fn pop_first(&mut self) -> Option<(Waker, &mut T)> {
        let index = self.head;
        self.nodes.get(index as usize)?;
        self.unlink(index).zip(self.node(index).value.as_mut())
    }

    /// Pops the first waiter that `accept` takes. Those before it are popped too, and not woken.
    #[inline(always)]
    pub(crate) fn pop_until(
        &mut self,
        mut accept: impl FnMut(&mut T) -> bool,
    ) -> Option<(Waker, &mut T)> {
        self.pass_over_abandoned();
        while !accept(self.nodes.get_mut(self.head as usize)?.value.as_mut()?) {
            self.unlink(self.head);
            self.pass_over_abandoned();
        }
        self.pop_first()
    }

    #[inline(always)]
    fn pass_over_abandoned(&mut self) {
        while self.head != NONE
            && abandoned::any()
            && self
                .node(self.head)
                .waker
                .as_ref()
                .is_some_and(abandoned::contains)
        {
            self.unlink(self.head);
        }
    }

    /// Pops every waiter.
    pub(crate) fn pop_all(&mut self) -> Wakers {
        let mut wakers = Wakers::default();
        while let Some((waker, _)) = self.pop() {
            wakers.push(waker);
        }
        wakers
    }

    /// Ends an entry, queued or not, and returns its value.
    #[inline(always)]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> T {
        self.unlink(ticket.0);
        let vacant = std::mem::replace(&mut self.vacant, ticket.0);
        let node = self.node(ticket.0);
        node.next = vacant;
        let value = node.value.take().expect("a ticket's entry exists");
        self.entries -= 1;
        if self.entries == 0 && self.nodes.capacity() > KEEP {
            *self = WaitQueue::new();
        }
        value
    }

    /// Ends an entry, and returns its waker if it was still queued.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) -> Option<Waker> {
        let waker = self.unlink(ticket.0);
        self.remove(ticket);
        waker
    }

    fn node(&mut self, index: u32) -> &mut Node<T> {
        &mut self.nodes[index as usize]
    }

    fn link(&mut self, index: u32, prev: u32, next: u32) {
        self.join(prev, index);
        self.join(index, next);
    }

    /// Takes an entry out of the queue, if it is in it.
    #[inline]
    fn unlink(&mut self, index: u32) -> Option<Waker> {
        let node = self.node(index);
        let (waker, prev, next) = (node.waker.take()?, node.prev, node.next);
        self.join(prev, next);
        Some(waker)
    }

    /// Makes `next` follow `prev`.
    fn join(&mut self, prev: u32, next: u32) {
        match prev {
            NONE => self.head = next,
            _ => self.node(prev).next = next,
        }
        match next {
            NONE => self.tail = prev,
            _ => self.node(next).prev = prev,
        }
    }
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        WaitQueue::new()
    }
}

/// Wakers collected under a lock, to be woken after it. Holds one without allocating.
#[derive(Default)]
#[must_use = "the waiters are out of the queue and nobody else will wake them"]
pub(crate) struct Wakers {
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl Wakers {
    pub(crate) fn push(&mut self, waker: Waker) {
        match self.first {
            None => self.first = Some(waker),
            Some(_) => self.rest.push(waker),
        }
    }

    pub(crate) fn wake(self) {
        self.for_each(Waker::wake);
    }

    /// For wakers that may be anybody's code, whose panic must not strand the waiters behind them.
    #[inline]
    pub(crate) fn wake_contained(self) {
        self.for_each(|waker| contain_panic(|| waker.wake()));
    }

    fn for_each(self, wake: impl Fn(Waker)) {
        if let Some(first) = self.first {
            wake(first);
            self.rest.into_iter().for_each(wake);
        }
    }
}

//! What takes the place of a listener or datagram socket that has been closed.
//!
//! `close` must free the socket's address, but keep its descriptor number until the last clone is
//! dropped, or a call in progress could reach whatever is opened next. So it duplicates an unused
//! socket onto that number.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sapwood_runtime::internal::ProcessLocal;
use sapwood_runtime::internal::simulation::with_real_calls;
use socket2::{Domain, Socket, Type};

use crate::sys;

/// A share in the process's one unused socket. It is opened in advance, so that closing works when
/// descriptors have run out, and closed with the last share.
#[derive(Clone)]
pub(crate) struct Placeholder(Option<Arc<Socket>>);

impl Placeholder {
    /// If no descriptor is free now, [`get`](Self::get) tries again.
    pub(crate) fn new() -> Placeholder {
        Placeholder(shared_socket().ok())
    }

    pub(crate) fn get(&self) -> io::Result<Arc<Socket>> {
        self.0.clone().map_or_else(shared_socket, Ok)
    }
}

fn shared_socket() -> io::Result<Arc<Socket>> {
    static SHARED: ProcessLocal<Mutex<Weak<Socket>>> = ProcessLocal::new();
    let shared = SHARED.get_or_try_init(|| io::Result::Ok(Mutex::default()))?;
    let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(socket) = shared.upgrade() {
        return Ok(socket);
    }
    let socket = Arc::new(with_real_calls(|| sys::socket(Domain::UNIX, Type::STREAM))?);
    *shared = Arc::downgrade(&socket);
    Ok(socket)
}

//! Stock CPython, which keeps its thread state in a key and names a thread by `pthread_self`.

use crate::{as_on_threads, pause};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyModule};

const PROGRAM: &std::ffi::CStr = c"
import threading

own, lock, total = threading.local(), threading.RLock(), 0

def work(number, pause):
    global total
    own.number, ident = number, threading.get_ident()
    pause()
    with lock:
        before = total
        with lock:
            pause()
        total = before + 1
    return own.number, ident == threading.get_ident()
";

#[test]
fn each_task_is_a_python_thread() {
    let module = Python::attach(|py| {
        PyModule::from_code(py, PROGRAM, c"work.py", c"work")
            .unwrap()
            .unbind()
    });
    let results = as_on_threads(20, |number| {
        Python::attach(|py| {
            let pause = PyCFunction::new_closure(py, None, None, |arguments, _| {
                arguments.py().detach(pause)
            });
            let result = module
                .call_method1(py, "work", (number, pause.unwrap()))
                .unwrap();
            result.extract::<(usize, bool)>(py).unwrap()
        })
    });
    assert!(results.into_iter().eq((0..20).map(|number| (number, true))));
    let total = Python::attach(|py| {
        module
            .getattr(py, "total")
            .unwrap()
            .extract::<usize>(py)
            .unwrap()
    });
    assert_eq!(total, 40);
}

#[test]
fn a_task_may_wait_while_it_holds_the_interpreter_lock() {
    as_on_threads(20, |number| {
        Python::attach(|py| {
            pause();
            py.eval(c"6 * 7", None, None)
                .unwrap()
                .extract::<usize>()
                .unwrap()
                + number
        })
    });
}

const CLIENT: &std::ffi::CStr = c"
import socket, time

def call(port):
    time.sleep(0.01)
    with socket.create_connection(('localhost', port)) as connection:
        try:
            return connection.recv(9).decode()
        except TimeoutError:
            return 'timed out'
";

#[test]
fn pythons_own_sockets_and_sleeps_park_in_a_thousand_tasks() {
    use sapwood::{net::TcpListener, thread};
    use std::io::Write;

    let module = Python::attach(|py| {
        PyModule::from_code(py, CLIENT, c"client.py", c"client")
            .unwrap()
            .unbind()
    });
    let builder = sapwood::Runtime::builder().workers(2).max_spare_workers(0);
    builder.intercept(true).build().unwrap().run(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let call = || {
            Python::attach(|py| {
                module
                    .call_method1(py, "call", (port,))?
                    .extract::<String>(py)
            })
            .unwrap()
        };
        thread::scope(|scope| {
            let tasks = Vec::from_iter((0..1000).map(|_| scope.spawn(call)));
            // Nobody is answered until all have called.
            let peers = Vec::from_iter(listener.incoming().take(1000));
            peers
                .into_iter()
                .for_each(|peer| peer.unwrap().write_all(b"hello").unwrap());
            assert!(
                tasks
                    .into_iter()
                    .all(|task| task.join().unwrap() == "hello")
            );
        });
        assert_eq!(
            sapwood::deadline::within(std::time::Duration::from_secs(1), call),
            "timed out"
        );
    });
}

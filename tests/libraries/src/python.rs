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

//! Sapwood for C and C++: a static and a shared library, declared in `include/sapwood.h`.
//!
//! The crate has no Rust API. Its manual is `docs/c-abi.md` and the comments in the header.

// Every module exports unmangled symbols, which counts as unsafe code.
#![allow(unsafe_code)]

mod address;
mod blocking;
mod builder;
mod channel;
mod command;
mod datagram;
mod descriptor;
mod file;
mod fork;
mod fs;
mod handle;
mod held;
mod hooks;
mod intercept;
mod key;
mod local;
mod pointer;
mod process;
mod runtime;
mod scope;
mod select;
mod serve;
mod signal;
mod stats;
mod status;
mod stream;
mod sync;
mod sys;
mod task;
mod task_builder;
mod tcp;
mod time;
mod unix;
mod version;
mod vm;
mod world;

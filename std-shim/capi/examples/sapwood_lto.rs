//! The static library with link-time optimisation, which Cargo does not apply to a library target
//! that is also an rlib: `cargo build -p sapwood-capi --profile lto --example sapwood_lto`.

extern crate sapwood_capi;

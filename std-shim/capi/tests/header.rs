//! The header says what the library exports.

use std::{env, fs};

#[test]
fn the_header_matches_the_sources() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let builder = cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs");
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    // cbindgen can prefix a variant only with the whole name of its type.
    let generated = String::from_utf8(generated)
        .unwrap()
        .replace("SAPWOOD_STATUS_", "SAPWOOD_")
        .replace("@MAJOR@", env!("CARGO_PKG_VERSION_MAJOR"))
        .replace("@MINOR@", env!("CARGO_PKG_VERSION_MINOR"))
        .replace("@PATCH@", env!("CARGO_PKG_VERSION_PATCH"));
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write("include/sapwood.h", &generated).unwrap();
    }
    assert!(
        fs::read_to_string("include/sapwood.h").unwrap() == generated,
        "include/sapwood.h is out of date: run this test with UPDATE_HEADER=1"
    );
}

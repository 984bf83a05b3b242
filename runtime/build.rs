//! Refuses a platform that `src/sys` has no code for.
//!
//! A `compile_error!` would not stop the compiler, which then buries it under dozens of errors.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let var = |name| std::env::var(name).expect("cargo describes the target");
    let supported = matches!(&*var("CARGO_CFG_TARGET_OS"), "linux" | "macos")
        && matches!(&*var("CARGO_CFG_TARGET_ARCH"), "x86_64" | "aarch64")
        && var("CARGO_CFG_TARGET_POINTER_WIDTH") == "64";
    if !supported {
        println!(
            "cargo::error=Sapwood does not support {}: it needs 64-bit Linux or macOS, on x86_64 \
             or aarch64. PORTING.md says how to add a platform.",
            var("TARGET")
        );
    }
}

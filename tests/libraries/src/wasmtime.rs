//! wasmtime keeps a chain of activations in a thread-local, and catches traps with signals.

use crate::{as_on_threads, pause};
use wasmtime::{Config, Engine, Linker, Module, Store, Trap};

const PROGRAM: &str = r#"(module
    (import "host" "pause" (func $pause))
    (memory 1)
    (func $recurse (call $recurse))
    (func (export "work") (param $number i32) (result i32)
        (call $pause)
        (block $returns (block $overflows (block $faults
            (br_table $faults $overflows $returns (i32.rem_u (local.get $number) (i32.const 3))))
            (drop (i32.load (i32.const 100000))))
            (call $recurse))
        (call $pause)
        (local.get $number)))"#;

fn expected(number: usize) -> Result<u32, Trap> {
    [
        Err(Trap::MemoryOutOfBounds),
        Err(Trap::StackOverflow),
        Ok(number as u32),
    ][number % 3]
}

fn run(is_async: bool) {
    let engine = Engine::new(Config::new().async_support(is_async)).unwrap();
    let (module, mut linker) = (Module::new(&engine, PROGRAM).unwrap(), Linker::new(&engine));
    linker.func_wrap("host", "pause", pause).unwrap();
    let results = as_on_threads(100, |number| {
        let mut store = Store::new(&engine, ());
        let result = if is_async {
            sapwood::future::block_on(async {
                let instance = linker.instantiate_async(&mut store, &module).await?;
                let work = instance.get_typed_func::<u32, u32>(&mut store, "work")?;
                work.call_async(&mut store, number as u32).await
            })
        } else {
            let instance = linker.instantiate(&mut store, &module).unwrap();
            let work = instance
                .get_typed_func::<u32, u32>(&mut store, "work")
                .unwrap();
            work.call(&mut store, number as u32)
        };
        result.map_err(|error| error.downcast::<Trap>().unwrap())
    });
    assert!(results.into_iter().eq((0..100).map(expected)));
}

#[test]
fn host_functions_wait_and_traps_are_errors() {
    run(false);
}

#[test]
fn likewise_on_wasmtimes_own_fibers() {
    run(true);
}

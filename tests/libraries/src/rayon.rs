use crate::{as_on_threads, pause};
use rayon::prelude::*;

#[test]
fn tasks_run_parallel_iterators_and_wait_inside_scopes() {
    let sums = as_on_threads(100, |number| {
        let mut halves = [0; 2];
        rayon::in_place_scope(|scope| {
            let [first, second] = &mut halves;
            scope.spawn(|_| *first = (0..=number).into_par_iter().sum());
            pause();
            *second = (0..=number).into_par_iter().sum();
        });
        halves[0] + halves[1]
    });
    assert!(
        sums.into_iter()
            .eq((0..100).map(|number| number * (number + 1)))
    );
}

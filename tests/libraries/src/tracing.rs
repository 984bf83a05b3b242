use crate::{as_on_threads, pause};
use tracing::{Span, info_span};
use tracing_subscriber::Registry;

#[test]
fn each_task_stays_in_its_own_spans() {
    tracing::subscriber::set_global_default(Registry::default()).unwrap();
    let stayed = as_on_threads(200, |number| {
        let request = info_span!("request", number).entered();
        (0..5).all(|_| {
            let step = info_span!("step").entered();
            pause();
            let is_in_step = Span::current().id() == step.id();
            drop(step);
            is_in_step && Span::current().id() == request.id()
        })
    });
    assert_eq!(stayed, [true; 200]);
}

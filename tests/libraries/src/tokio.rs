use crate::{PAUSE, as_on_threads, pause};
use tokio::runtime::{Builder, Runtime};

#[test]
fn tasks_enter_tokio_and_wait_for_its_futures() {
    let tokio = Runtime::new().unwrap();
    let results = as_on_threads(40, |number| {
        let _entered = tokio.enter();
        pause();
        sapwood::future::block_on(async {
            tokio::time::sleep(PAUSE).await;
            tokio::spawn(async move { number * 2 }).await.unwrap()
        })
    });
    assert!(results.into_iter().eq((0..80).step_by(2)));
}

#[test]
fn each_task_runs_a_tokio_of_its_own() {
    as_on_threads(40, |number| {
        let tokio = Builder::new_current_thread().enable_time().build().unwrap();
        tokio.block_on(async {
            pause();
            tokio::time::sleep(PAUSE).await;
            tokio::spawn(async move { (pause(), number).1 })
                .await
                .unwrap()
        })
    });
}

#[test]
fn tokio_awaits_tasks_without_blocking_its_thread() {
    let tokio = Builder::new_current_thread().build().unwrap();
    let sum = tokio.block_on(async {
        let all_awaited = std::sync::Arc::new(sapwood::sync::Barrier::new(40));
        let wait = |number| {
            let all_awaited = all_awaited.clone();
            tokio::spawn(async move {
                sapwood::thread::spawn(move || (all_awaited.wait(), number).1).await
            })
        };
        let mut sum = 0;
        for waiter in Vec::from_iter((0..40).map(wait)) {
            sum += waiter.await.unwrap().unwrap();
        }
        sum
    });
    assert_eq!(sum, 780);
}

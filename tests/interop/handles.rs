//! What stream tasks keep for their stream.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use syclet::prelude::*;
use syclet::{Error, Result, Task};

use crate::support::{assert_fails, gpu, on_each_device, with_deadline};

fn run(queue: &Queue, task: impl Fn(&Task) -> Result<()> + Send + 'static) -> Result<()> {
    queue.submit(|h| h.stream_task(move |t| task(t)))?.wait()
}

#[test]
fn a_handle_is_made_once_for_each_stream_and_keeps_its_state() {
    struct Uses(usize);
    on_each_device(|queue| {
        let (sender, uses) = mpsc::channel();
        for _ in 0..50 {
            let sender = sender.clone();
            run(queue, move |t| {
                let count = t.with_handle(|_| Ok(Uses(0)), |uses| Ok(std::mem::replace(uses, Uses(uses.0 + 1)).0))?;
                let stream = match t.native() {
                    Native::Cpu => format!("{:?}", std::thread::current().id()),
                    stream => format!("{stream:?}"),
                };
                sender.send((stream, count)).map_err(Error::other)
            })?;
        }
        let uses: Vec<_> = uses.try_iter().collect();
        assert_eq!(uses.len(), 50);
        for stream in uses.iter().map(|(stream, _)| stream).collect::<HashSet<_>>() {
            let counts: Vec<_> = uses.iter().filter(|(on, _)| on == stream).map(|(_, count)| *count).collect();
            assert!(counts.is_sorted_by(|a, b| a + 1 == *b), "{uses:?}");
        }
        Ok(())
    });
}

#[test]
fn a_failure_keeps_no_half_made_handle_and_loses_no_made_one() {
    struct Library(u8);
    on_each_device(|queue| {
        run(queue, |t| {
            assert_fails(t.with_handle(|_| Err(Error::other("no licence")), |_: &mut Library| Ok(())), &["no licence"]);
            assert_fails(t.with_handle(|_| Ok(Library(1)), |_| Result::<()>::Err(Error::other("bad"))), &["bad"]);
            let both = t.with_handle(|_| Ok(Library(2)), |first| t.with_handle(|_| Ok(3u8), |n| Ok([first.0, *n])))?;
            assert_eq!(both, [1, 3]);
            Ok(())
        })
    });
}

#[test]
fn a_handle_is_dropped_with_its_stream() {
    let (Some(device), token) = (gpu(), Arc::new(())) else { return };
    let is_kept = || Arc::strong_count(&token) > 1;
    let rank = |_: &World| {
        let (queue, kept) = (Queue::on(&device)?, token.clone());
        run(&queue, move |t| t.with_handle(|_| Ok(kept.clone()), |_| Ok(())))?;
        run(&queue, |t| t.with_handle(|_| Err(Error::other("it was not kept")), |_: &mut Arc<()>| Ok(())))
    };
    with_deadline(|| {
        World::run(1, rank).unwrap();
        while is_kept() {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn only_a_stream_task_has_handles() {
    on_each_device(|queue| {
        let event = queue.submit(|h| h.native_task(|t| t.with_handle(|_| Ok(0), |_| Ok(()))))?;
        assert_fails(event.wait(), &["only a stream_task"]);
        Ok(())
    });
}

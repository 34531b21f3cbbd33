//! `SYCLET_DOT`, `SYCLET_TRACE` and `SYCLET_STATS`. Each test runs its program in a process of its own.

mod picture;
mod settings;
mod statistics;
#[path = "../support/mod.rs"]
mod support;
mod timeline;

use syclet::Result;
use syclet::prelude::*;

/// What a program wrote at its exit.
struct Reports {
    dot: String,
    trace: String,
    stats: String,
}

/// Runs `program` in a child with all reports on. The child itself gets `None`.
fn watch(program: impl FnOnce() -> Result<()>) -> Option<Reports> {
    if support::is_child() {
        program().unwrap();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    let paths = ["graph.dot", "trace.json"].map(|name| folder.path().join(name).display().to_string());
    paths.iter().for_each(|path| std::fs::write(path, "from an earlier run").unwrap());
    let settings = [("SYCLET_DOT", &*paths[0]), ("SYCLET_TRACE", &*paths[1]), ("SYCLET_STATS", " Yes ")];
    let output = support::child(std::thread::current().name().unwrap(), &settings);
    let stats = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{stats}");
    let [dot, trace] = paths.map(|path| std::fs::read_to_string(path).unwrap());
    Some(Reports { dot, trace, stats })
}

/// The one line of `text` that has all of `words`.
#[track_caller]
fn line<'a>(text: &'a str, words: &[&str]) -> &'a str {
    let lines: Vec<_> = text.lines().filter(|line| words.iter().all(|word| line.contains(word))).collect();
    assert_eq!(lines.len(), 1, "one line should say {words:?}:\n{text}");
    lines[0]
}

fn double(queue: &Queue, buffer: &Buffer<f32>, name: impl Into<std::borrow::Cow<'static, str>>) -> Result<Event> {
    queue.submit(|h| {
        let mut x = h.read_write(buffer);
        h.parallel_for(buffer.len(), kernel!(move |i| x[i] *= 2.0)).named(name)
    })
}

/// Holds back what `commands` submits on `buffer` until all of it is there, so that it is sure to fuse.
fn at_once(queue: &Queue, buffer: &Buffer<f32>, commands: impl FnOnce() -> Result<()>) -> Result<()> {
    let (open, gate) = std::sync::mpsc::channel::<()>();
    queue.submit(|h| {
        let _held = h.read_write(buffer);
        h.host_task(move |_| gate.recv().map_err(syclet::Error::other)).named("gate")
    })?;
    commands()?;
    open.send(()).unwrap();
    queue.wait()
}

/// Two kernels that fuse, on the CPU.
fn fused_pair() -> Result<()> {
    let (queue, data) = (Queue::on(&Device::cpu())?, Buffer::new(1 << 16).named("data"));
    at_once(&queue, &data, || {
        ["first", "second"].into_iter().try_for_each(|name| double(&queue, &data, name).map(drop))
    })
}

/// Each of two ranks doubles 1000 numbers on a simulated device, and they add them up.
fn two_ranks() -> Result<()> {
    World::run(2, |world| {
        let (queue, data) = (Queue::on(&support::sim(0))?, Buffer::from(vec![1.0; 1000]).named("data"));
        double(&queue, &data, "double")?;
        queue.submit(|h| h.all_reduce_in_place(world, Sum, h.read_write(&data)).named("add"))?;
        assert_eq!(data.to_vec()?, [4.0; 1000]);
        Ok(())
    })
}

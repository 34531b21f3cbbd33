//! A long wait says what it is waiting for, and goes on.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use syclet::Result;
use syclet::prelude::*;

use crate::support::{child, child_command, is_child, with_deadline};

/// Blocks until the parent has read its report.
fn until_reported() -> Result<()> {
    Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
}

/// Runs `stalls` in a child, which must report all of `words` and then finish.
fn assert_reports(words: &[&str], stalls: impl FnOnce() -> Result<()>) {
    if is_child() {
        return stalls().unwrap();
    }
    let settings = [("SYCLET_STALL_SECONDS", " 0.05 "), ("SYCLET_DEVICE", "sim"), ("SYCLET_RANKS", "")];
    let mut command = child_command(std::thread::current().name().unwrap(), &settings);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut report = String::new();
    let is_whole = |report: &str| report.contains("nothing has finished") && words.iter().all(|w| report.contains(w));
    with_deadline(|| {
        for line in BufReader::new(child.stderr.take().unwrap()).lines() {
            report += &(line.unwrap() + "\n");
            if is_whole(&report) {
                drop(child.stdin.take());
            }
        }
        assert!(child.wait().unwrap().success() && is_whole(&report), "{report} should say {words:?}");
    });
}

#[test]
fn a_stall_names_the_task_and_its_line() {
    let place = format!("host_task \"read \\\"input\\\"\" at {}:{}", file!(), line!() + 3);
    assert_reports(&[&place], || {
        let queue = Queue::new()?;
        queue.submit(|h| h.host_task(|_| until_reported()).named("read \"input\""))?;
        queue.wait()
    });
}

#[test]
fn a_stall_names_the_guard_that_is_held() {
    let place = format!("host_write at {}:{}, still held", file!(), line!() + 3);
    assert_reports(&[&place], || {
        let buffer = Buffer::<u8>::new(1);
        let guard = buffer.host_write()?;
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| buffer.to_vec());
            until_reported()?;
            drop(guard);
            reader.join().unwrap().map(drop)
        })
    });
}

#[test]
fn a_stall_names_the_peer_that_is_awaited() {
    let place = format!("receive at {}:{}", file!(), line!() + 5);
    assert_reports(&[&place, "waits for rank 1"], || {
        World::run(2, |world| {
            let (queue, buffer) = (Queue::for_rank(world)?, Buffer::<u8>::new(1));
            match world.rank() {
                0 => queue.submit(|h| h.receive(world, 1, 0, h.write(&buffer)))?,
                _ => until_reported().and_then(|()| queue.submit(|h| h.send(world, 0, 0, h.read(&buffer))))?,
            };
            queue.wait()
        })
    });
}

#[test]
fn a_time_that_makes_no_sense_is_refused() {
    if is_child() {
        return println!("{:?}", Queue::new());
    }
    for time in ["soon", "0", "-1", "nan", "1e30"] {
        let said = child(std::thread::current().name().unwrap(), &[("SYCLET_STALL_SECONDS", time)]).stdout;
        let said = String::from_utf8(said).unwrap();
        assert!(said.contains("SYCLET_STALL_SECONDS") && said.contains("number of seconds"), "{said}");
    }
}

//! Adopting and releasing memory.

use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use syclet::prelude::*;
use syclet::{Error, Released, Result};

use crate::support::{assert_fails, on_each_device, sim};
use crate::{bump, transfers};

/// Memory on the queue's device that holds `values`.
fn on_device(queue: &Queue, values: &[u64]) -> Result<Released<u64>> {
    let memory = Buffer::from(values).release(queue);
    queue.restart_dag(100);
    memory
}

/// Adopts memory that holds `values`, with `token` in its owner.
fn adopted<K: Send + Sync + 'static>(queue: &Queue, values: &[u64], token: K) -> Result<Buffer<u64>> {
    let memory = on_device(queue, values)?;
    // SAFETY: the owner keeps so many values on this device, and nothing else uses them.
    unsafe { Buffer::adopt(queue, memory.ptr(), values.len(), (memory, token)) }
}

#[test]
fn adopted_memory_is_used_in_place_and_comes_back_with_its_owner() {
    on_each_device(|queue| {
        let memory = on_device(queue, &[1, 2, 3, 4, 5, 6])?;
        let ptr = memory.ptr();
        // SAFETY: the owner keeps six values on this device, and nothing else uses them.
        let mut grid: Buffer2<u64> = unsafe { Buffer::adopt(queue, ptr, [2, 3], memory) }?;
        queue.submit(|h| h.fill(h.write(&grid.slice([0..2, 1..2])), 0))?;
        assert_eq!(transfers(queue), [""; 0]);
        assert_eq!(grid.to_vec()?, [1, 0, 3, 4, 0, 6]);
        let released = grid.release(queue)?;
        assert_eq!((released.ptr(), grid.shape()), (ptr, [0, 0]));
        let released = released.into_owner::<String>().expect_err("that is not the owner's type");
        assert_eq!(released.into_owner::<Released<u64>>().unwrap().ptr(), ptr);
        Ok(())
    });
}

#[test]
fn release_brings_back_what_the_host_and_other_devices_wrote() {
    on_each_device(|queue| {
        let (mut buffer, other) = (adopted(queue, &[1, 2, 3], ())?, Queue::on(&sim(1))?);
        buffer.slice(..1).host_write()?[0] = 9;
        bump(&other, &buffer.slice(2..))?;
        let released = buffer.release(queue)?;
        // SAFETY: `released` outlives the new buffer's use of its three values.
        assert_eq!(unsafe { Buffer::adopt(queue, released.ptr(), 3, ()) }?.to_vec()?, [9, 2, 7]);
        Ok(())
    });
}

#[test]
fn an_owner_lives_until_the_last_command_and_no_longer() {
    on_each_device(|queue| {
        let ((token, dropped), (gate, opened)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        let buffer = adopted(queue, &[1], token)?;
        queue.submit(|h| {
            let _in_use = h.read_write(&buffer);
            h.native_task(move |_| opened.recv().map_err(Error::other))
        })?;
        drop(buffer);
        assert_eq!(dropped.try_recv(), Err(TryRecvError::Empty));
        gate.send(()).unwrap();
        queue.wait()?;
        assert_eq!(dropped.recv_timeout(Duration::from_secs(60)), Err(mpsc::RecvTimeoutError::Disconnected));
        Ok(())
    });
}

#[test]
fn adopted_values_outlive_their_queue() -> Result<()> {
    let buffer = adopted(&Queue::on(&sim(0))?, &[4, 5], ())?;
    assert_eq!(buffer.to_vec()?, [4, 5]);
    Ok(())
}

#[test]
fn release_is_refused_while_anything_else_holds_the_buffer_and_loses_nothing() {
    on_each_device(|queue| {
        let mut buffer = adopted(queue, &[1, 2], ())?.named("held");
        let mut slice = buffer.slice(1..);
        assert_fails(buffer.release(queue), &["held", "slice"]);
        assert_fails(slice.release(queue), &["whole buffer"]);
        drop(slice);
        let graph = queue.record(|q| bump(q, &buffer))?;
        assert_fails(buffer.release(queue), &["graph"]);
        graph.launch()?;
        drop(graph);
        let guard = buffer.host_read()?;
        assert_fails(buffer.release(queue), &["host_read"]);
        drop(guard);
        assert_fails(queue.record(|q| buffer.release(q)), &["recording"]);
        assert_eq!(buffer.to_vec()?, [3, 5]);
        buffer.release(queue).map(drop)
    });
}

#[test]
fn values_that_were_never_computed_are_not_released() {
    on_each_device(|queue| {
        let mut buffer = adopted(queue, &[1, 2], ())?;
        queue.submit(|h| {
            let _spoilt = h.write(&buffer);
            h.host_task(|_| Err(Error::other("no result")))
        })?;
        assert_fails(buffer.release(queue), &["no result"]);
        assert_fails(queue.wait(), &["no result"]);
        queue.submit(|h| h.fill(h.write(&buffer), 7))?;
        buffer.release(queue).map(drop)
    });
}

#[test]
fn impossible_memory_is_refused_and_empty_memory_is_not() {
    on_each_device(|queue| {
        let (null, aligned) = (std::ptr::null_mut::<u64>(), std::ptr::dangling_mut::<u64>());
        // SAFETY: the first three are refused, and the last has no elements.
        unsafe {
            assert_fails(Buffer::adopt(queue, null, 1, ()), &["null"]);
            assert_fails(Buffer::adopt(queue, aligned.wrapping_byte_add(1), 1, ()), &["misaligned for u64"]);
            assert_fails(Buffer::adopt(queue, aligned, [usize::MAX; 2], ()), &["no memory"]);
            let mut empty = Buffer::adopt(queue, null, 0, 5u8)?;
            bump(queue, &empty)?;
            assert_eq!(empty.release(queue)?.into_owner::<u8>().unwrap(), 5);
        }
        Ok(())
    });
}

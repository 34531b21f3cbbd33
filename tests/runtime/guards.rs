//! Reading and writing buffers from the submitting program.

use syclet::prelude::*;

use crate::support::{assert_fails, on_each_device};
use crate::{bump, hold_up};

#[test]
fn a_guard_waits_only_for_the_commands_on_its_range() {
    on_each_device(|queue| {
        let buffer = Buffer::<u64>::new(8);
        let gate = hold_up(queue, &buffer.slice(..4))?;
        let behind = bump(queue, &buffer.slice(..4))?;
        bump(queue, &buffer.slice(4..))?;
        buffer.slice(4..).host_write()?[0] += 1;
        assert_eq!(*buffer.slice(4..).host_read()?, [2, 1, 1, 1]);
        assert!(!behind.is_done() && behind.try_wait().is_none());
        drop(gate);
        assert_eq!(buffer.to_vec()?, [1, 1, 1, 1, 2, 1, 1, 1]);
        Ok(())
    });
}

#[test]
fn a_conflict_with_a_live_guard_names_both_places() {
    on_each_device(|queue| {
        let (buffer, copy) = (Buffer::from(vec![1u64; 4]).named("x"), Buffer::new(4));
        let (guard, held_at) = (buffer.slice(..2).host_read()?, format!("host_read at {}:{}", file!(), line!()));
        let (refused, asked_at) = (bump(queue, &buffer), format!("{}:{}", file!(), line!()));
        assert_fails(refused, &["\"x\"", &held_at, &asked_at]);
        assert_fails(buffer.host_write(), &[&held_at, "host_write at"]);
        queue.submit(|h| h.copy(h.read(&buffer), h.write(&copy)))?;
        bump(queue, &buffer.slice(2..))?.wait()?;
        assert_eq!(*guard, [1, 1]);
        drop(guard);
        bump(queue, &buffer)?;
        assert_eq!((buffer.to_vec()?, copy.to_vec()?), (vec![3, 3, 7, 7], vec![1; 4]));
        Ok(())
    });
}

#[test]
fn a_guard_is_an_error_on_its_own_thread_and_waited_for_on_another() {
    let buffer = Buffer::<u64>::new(1);
    let mut guard = buffer.host_write().unwrap();
    assert_fails(buffer.host_read(), &["host_read at", "host_write at"]);
    crate::support::with_deadline(|| {
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| buffer.host_read().unwrap()[0]);
            std::thread::sleep(std::time::Duration::from_millis(20));
            guard[0] = 5;
            drop(guard);
            assert_eq!(reader.join().unwrap(), 5);
        });
    });
}

#[test]
fn a_guard_on_a_tile_is_indexed_by_row_and_column() {
    on_each_device(|queue| {
        let matrix = Buffer2::<i32>::new([3, 4]);
        queue.submit(|h| h.fill(h.write(&matrix), 1))?;
        let mut tile = matrix.slice([1..3, 1..3]).host_write()?;
        tile[[1, 0]] = 5;
        tile.view_mut().rows_mut().for_each(|row| row[1] += 1);
        assert_eq!((tile.view().shape(), tile.view().as_slice()), ([2, 2], None));
        drop(tile);
        assert_eq!(matrix.to_vec()?, [1, 1, 1, 1, 1, 1, 2, 1, 1, 5, 2, 1]);
        Ok(())
    });
}

#[test]
fn of_two_threads_that_each_want_the_others_guard_one_gets_an_error() {
    let ([a, b], both_hold) = (["a", "b"].map(|name| Buffer::<u64>::new(1).named(name)), std::sync::Barrier::new(2));
    let cross = |own: &Buffer<u64>, other: &Buffer<u64>| {
        let _held = own.host_write()?;
        both_hold.wait();
        other.to_vec()
    };
    let mut outcomes = crate::support::with_deadline(|| {
        std::thread::scope(|scope| {
            [scope.spawn(|| cross(&a, &b)), scope.spawn(|| cross(&b, &a))].map(|t| t.join().unwrap())
        })
    });
    outcomes.sort_by_key(Result::is_ok);
    let [refused, served] = outcomes;
    assert_fails(refused, &["deadlock", "to_vec at", "host_write at"]);
    assert_eq!(served.unwrap(), [0]);
}

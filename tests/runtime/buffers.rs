//! Buffers, slices and the commands that move their elements.

use syclet::prelude::*;

use crate::bump;
use crate::support::{gpu, on_each_device, sim, with_deadline};

#[test]
fn new_memory_reads_as_zeros_even_when_it_is_reused() {
    on_each_device(|queue| {
        for memory in [Memory::Device, Memory::Host, Memory::Managed] {
            for n in [1, 1000, 100_000] {
                for _ in 0..2 {
                    let buffer = Buffer::<u64>::new_in(n, memory);
                    bump(queue, &buffer.slice(..n / 2))?;
                    let want: Vec<_> = (0..n).map(|i| u64::from(i < n / 2)).collect();
                    assert_eq!(buffer.to_vec()?, want, "{memory:?}");
                    queue.submit(|h| h.fill(h.write(&buffer), 9))?.wait()?;
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_slice_is_indexed_from_zero_and_changes_only_its_own_elements() {
    on_each_device(|queue| {
        let buffer = Buffer::from(vec![9u64; 10]);
        queue.submit(|h| {
            let mut x = h.write(&buffer.slice(2..).slice(1..5));
            h.parallel_for(4, kernel!(move |i| x[i] = i as u64))
        })?;
        assert_eq!(buffer.to_vec()?, [9, 9, 9, 0, 1, 2, 3, 9, 9, 9]);
        Ok(())
    });
}

#[test]
fn within_keeps_the_coordinates_of_the_buffer() {
    on_each_device(|queue| {
        let (buffer, copy) = (Buffer::from(vec![9u64; 6]), Buffer::<u64>::new(4));
        queue.submit(|h| {
            let mut x = h.write(&buffer).within(2..4);
            h.parallel_for(2..4, kernel!(move |i| x[i] = i as u64))
        })?;
        queue.submit(|h| h.copy(h.read(&buffer).within(2..5), h.write(&copy).within(1..)))?;
        assert_eq!((buffer.to_vec()?, copy.to_vec()?), (vec![9, 9, 2, 3, 9, 9], vec![0, 2, 3, 9]));
        Ok(())
    });
}

#[test]
fn a_write_keeps_what_it_does_not_assign_after_another_device_wrote_last() {
    on_each_device(|queue| {
        let (other, buffer) = (Queue::on(&sim(1))?, Buffer::<u64>::new(6));
        other.submit(|h| h.fill(h.write(&buffer), 7))?;
        queue.submit(|h| {
            let mut x = h.write(&buffer);
            h.parallel_for(
                1..5,
                kernel!(move |i| if i != 2 {
                    x[i] = 1
                }),
            )
        })?;
        assert_eq!(buffer.to_vec()?, [7, 1, 7, 1, 1, 7]);
        Ok(())
    });
}

#[test]
fn tiles_updated_on_several_devices_in_turn_give_the_serial_result() {
    with_deadline(|| {
        let queues: Vec<_> =
            [Device::cpu(), sim(1), sim(2)].iter().chain(&gpu()).map(|d| Queue::on(d).unwrap()).collect();
        let (matrix, mut want) = (Buffer2::<u64>::new([12, 20]), vec![0u64; 240]);
        for turn in 0..60 {
            let (top, left, add) = (turn * 5 % 8, turn * 7 % 13, turn as u64);
            let submitted = queues[turn % queues.len()].submit(|h| {
                let mut tile = h.read_write(&matrix.slice([top..top + 5, left..left + 8]));
                h.parallel_for([5, 8], kernel!(move |[i, j]| tile[[i, j]] = tile[[i, j]] / 2 + add))
            });
            submitted.unwrap();
            for index in (top..top + 5).flat_map(|row| row * 20 + left..row * 20 + left + 8) {
                want[index] = want[index] / 2 + add;
            }
        }
        assert_eq!(matrix.to_vec().unwrap(), want);
    });
}

#[test]
fn boxes_of_a_three_dimensional_buffer_move_whole() {
    on_each_device(|queue| {
        for part in [[0..3, 0..4, 2..3], [0..3, 1..2, 0..5], [1..3, 1..3, 1..4], [0..3, 2..3, 4..5], [0..3, 1..3, 0..5]]
        {
            let cube = Buffer::from_shape([3, 4, 5], (0..60u32).collect())?;
            let copy = Buffer3::new([3, 4, 5]);
            queue.submit(|h| h.copy(h.read(&cube.slice(part.clone())), h.write(&copy.slice(part.clone()))))?;
            let inside =
                |i: &usize| [i / 20, i / 5 % 4, i % 5].iter().zip(&part).all(|(index, range)| range.contains(index));
            let want: Vec<_> = (0..60).map(|i| if inside(&i) { i as u32 } else { 0 }).collect();
            assert_eq!(copy.to_vec()?, want, "{part:?}");
        }
        Ok(())
    });
}

#[test]
fn empty_ranges_and_buffers_run_nothing_and_keep_the_order() {
    on_each_device(|queue| {
        let (buffer, none, flat) = (Buffer::from(vec![1u64]), Buffer::<u64>::new(0), Buffer2::<u64>::new([5, 0]));
        bump(queue, &buffer)?;
        let skipped = queue.submit(|h| {
            let mut x = h.write(&buffer);
            h.parallel_for(0, kernel!(move |i| x[i] = 0))
        })?;
        bump(queue, &none)?;
        bump(queue, &buffer.slice(1..1))?;
        queue.submit(|h| h.fill(h.write(&flat), 1))?;
        bump(queue, &buffer)?;
        skipped.wait()?;
        assert_eq!((buffer.to_vec()?, none.to_vec()?, flat.to_vec()?), (vec![7], vec![], vec![]));
        queue.wait()
    });
}

#[test]
fn sum_min_and_max_start_from_their_identities() {
    on_each_device(|queue| {
        for (sign, n, want) in
            [(1, 1024, [626_176, 100, 1123]), (-1, 1024, [-626_176, -1123, -100]), (1, 0, [0, i64::MAX, i64::MIN])]
        {
            let (values, results) = (Buffer::from_iter((100..1124).map(|x| sign * x)), Buffer::from([7i64; 3]));
            queue.submit(|h| {
                let (x, mut sum) = (h.read(&values), h.reduction(&results.slice(0..1), Sum));
                let (mut min, mut max) =
                    (h.reduction(&results.slice(1..2), Min), h.reduction(&results.slice(2..3), Max));
                h.parallel_for(
                    n,
                    kernel!(move |i| {
                        sum.combine(x[i]);
                        min.combine(x[i]);
                        max.combine(x[i]);
                    }),
                )
            })?;
            assert_eq!(results.to_vec()?, want);
        }
        Ok(())
    });
}

#[test]
fn a_vector_goes_in_and_comes_back_without_a_copy() {
    on_each_device(|queue| {
        let values = vec![1u64; 1 << 18];
        let address = values.as_ptr();
        let buffer = Buffer::from(values);
        bump(queue, &buffer)?;
        let shared = buffer.clone().into_vec()?;
        let back = buffer.into_vec()?;
        assert!(back.as_ptr() == address && shared.as_ptr() != address);
        assert!(back == shared && back.iter().all(|&x| x == 3));
        Ok(())
    });
}

#[test]
fn memory_outlives_its_handles_and_forgotten_events() {
    on_each_device(|queue| {
        let (source, target) = (Buffer::from(vec![5u64; 100_000]), Buffer::new(100_000));
        let gate = crate::hold_up(queue, &source)?;
        std::mem::forget(queue.submit(|h| h.copy(h.read(&source), h.write(&target)))?);
        drop(source);
        let _reuse = Buffer::from(vec![6u64; 100_000]);
        drop(gate);
        assert_eq!(target.to_vec()?, [5; 100_000]);
        Ok(())
    });
}

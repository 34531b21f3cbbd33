//! One-sided access.

use syclet::Result;
use syclet::prelude::*;

use crate::support::assert_fails;
use crate::{ANY, LENGTHS, assert_holds, assert_world_fails, neighbours, on_ranks, pattern, resident};

fn fence(queue: &Queue, window: &Window) -> Result<Event> {
    queue.submit(|h| h.fence(window))
}

/// Every rank's `own`.
fn share<T: Element>(world: &World, queue: &Queue, own: Remote<T>) -> Result<Vec<Remote<T>>> {
    let all = Buffer::new(world.size());
    queue.submit(|h| h.all_gather(world, h.read(&Buffer::from([own])), h.write(&all)))?;
    all.to_vec()
}

#[test]
fn gets_see_the_memory_before_the_puts_of_their_fence_in_every_kind_of_memory() {
    on_ranks(ANY, |world, queue| {
        let ((left, right), best) = (neighbours(world), Queue::for_rank(world)?);
        for (len, memory) in
            LENGTHS.into_iter().flat_map(|len| [Memory::Device, Memory::Host, Memory::Managed].map(|m| (len, m)))
        {
            let (exposed, first) = (Buffer::new_in(len, memory), Buffer::from(pattern(world.rank(), len)));
            best.submit(|h| h.copy(h.read(&first), h.write(&exposed)))?;
            let (window, got, given) =
                (Window::over(world, &exposed)?, Buffer::new(len), resident(queue, pattern(world.rank() + 9, len))?);
            let theirs = window.remote(right)?;
            queue.submit(|h| h.put(&window, h.read(&given), theirs))?;
            queue.submit(|h| h.get(&window, theirs, h.write(&got)))?;
            fence(queue, &window)?;
            assert_holds(&got, &pattern(right, len))?;
            assert_holds(&exposed, &pattern(left + 9, len))?;
        }
        Ok(())
    });
}

#[test]
fn every_rank_can_get_its_neighbours_memory_into_its_own() {
    on_ranks(ANY, |world, queue| {
        for len in LENGTHS {
            let (x, right) = (resident(queue, pattern(world.rank(), len + 1))?, neighbours(world).1);
            let window = Window::over(world, &x)?;
            let theirs = window.remote(right)?.slice(1..);
            queue.submit(|h| h.get(&window, theirs, h.write(&x).within(..len)))?;
            fence(queue, &window)?;
            assert_holds(&x, &[&pattern(right, len + 1)[1..], &pattern(world.rank(), len + 1)[len..]].concat())?;
        }
        Ok(())
    });
}

#[test]
fn a_kernel_after_the_fence_sees_five_thousand_gets() {
    on_ranks(&[2], |world, queue| {
        let (gets, each) = if cfg!(debug_assertions) { (500, 1024) } else { (5000, 1024) };
        let (len, base) = (gets * each, (2 - world.rank() as u64) << 32);
        let window = Window::over(world, &resident(queue, pattern(world.rank(), len))?)?;
        let (theirs, got, right) = (window.remote(1 - world.rank())?, Buffer::<u64>::new(len), Buffer::<usize>::new(1));
        for part in (0..gets).map(|get| get * each..(get + 1) * each) {
            queue.submit(|h| h.get(&window, theirs.slice(part.clone()), h.write(&got).within(part)))?;
        }
        fence(queue, &window)?;
        queue.submit(|h| {
            let (x, mut count) = (h.read(&got), h.reduction(&right, Sum));
            h.parallel_for(len, kernel!(move |i| count.combine(if x[i] == base + i as u64 { 1 } else { 0 })))
        })?;
        assert_holds(&right, &[len])
    });
}

#[test]
fn accumulates_count_every_add_within_an_epoch_and_across_epochs() {
    on_ranks(&[1, 3], |world, queue| {
        let (cells, ones) = (resident(queue, vec![5u32; 1024])?, Buffer::from(vec![1u32; 1024]));
        let window = Window::over(world, &cells)?;
        let target = window.remote(0)?;
        for round in 1..=100 {
            queue.submit(|h| h.accumulate(&window, Sum, h.read(&ones), target))?;
            if round % 25 == 0 {
                fence(queue, &window)?;
            }
        }
        assert_holds(&cells, &[if world.rank() == 0 { 5 + 100 * world.size() as u32 } else { 5 }; 1024])
    });
}

#[test]
fn accumulates_apply_in_rank_order() {
    on_ranks(&[3], |world, queue| {
        let (cell, own) = (Buffer::from([0.0f64]), Buffer::from([[1e16, -1e16, 1.0][world.rank()]]));
        let window = Window::over(world, &cell)?;
        let target = window.remote(2)?;
        queue.submit(|h| h.accumulate(&window, Sum, h.read(&own), target))?;
        fence(queue, &window)?;
        assert_holds(&cell, &[if world.rank() == 2 { 1.0 } else { 0.0 }])
    });
}

#[test]
fn attachments_of_mixed_types_may_overlap_in_one_window_and_across_windows() {
    on_ranks(ANY, |world, queue| {
        let (first, second, right) = (Window::dynamic(world)?, Window::dynamic(world)?, neighbours(world).1);
        let (words, reals) = (resident(queue, pattern(world.rank(), 10))?, Buffer::from([world.rank() as f32; 2]));
        let [whole, tail, middle] = [(&first, 0..10), (&first, 6..10), (&second, 4..8)]
            .map(|(window, range)| share(world, queue, window.attach(&words.slice(range)).unwrap()).unwrap()[right]);
        let real = share(world, queue, first.attach(&reals)?)?[right];

        let ([a, b], c, marks) = ([10, 4].map(Buffer::new), Buffer::new(2), Buffer::from([7u64, 8]));
        queue.submit(|h| h.get(&first, whole, h.write(&a)))?;
        queue.submit(|h| h.put(&first, h.read(&marks), tail.slice(..2)))?;
        queue.submit(|h| h.get(&first, real, h.write(&c)))?;
        queue.submit(|h| h.get(&second, middle, h.write(&b)))?;
        fence(queue, &first)?;
        fence(queue, &second)?;
        assert_holds(&a, &pattern(right, 10))?;
        assert_holds(&b, &[&pattern(right, 6)[4..], &[7, 8]].concat())?;
        assert_holds(&c, &[right as f32; 2])?;
        assert_holds(&words.slice(6..8), &[7, 8])
    });
}

#[test]
fn gets_into_the_same_elements_land_by_fence_and_then_by_submission() {
    on_ranks(&[1, 2], |world, queue| {
        for len in [2, 9000] {
            let source = resident(queue, pattern(0, 3 * len))?;
            let (first, second, got) =
                (Window::over(world, &source)?, Window::over(world, &source)?, Buffer::new(2 * len));
            let [early, late] = [&first, &second].map(|window| window.remote(0).unwrap());
            queue.submit(|h| h.get(&second, late.slice(1..2), h.write(&got).within(..1)))?;
            queue.submit(|h| h.get(&first, early.slice(..2 * len), h.write(&got)))?;
            queue.submit(|h| h.get(&first, early.slice(2 * len..), h.write(&got).within(len..)))?;
            fence(queue, &first)?;
            fence(queue, &second)?;
            let all = pattern(0, 3 * len);
            assert_holds(&got, &[&all[1..2], &all[1..len], &all[2 * len..]].concat())?;
        }
        Ok(())
    });
}

#[test]
fn a_column_can_be_exposed_and_put_from() {
    on_ranks(&[1, 2], |world, queue| {
        let (matrix, (left, right)) = (Buffer::from_shape([3, 2], pattern(world.rank(), 6))?, neighbours(world));
        let window = Window::over(world, &matrix.slice([0..3, 1..2]))?;
        let theirs = window.remote(right)?;
        queue.submit(|h| h.put(&window, h.read(&matrix).within([0..2, 0..1]), theirs.slice(1..)))?;
        fence(queue, &window)?;
        let mut want = pattern(world.rank(), 6);
        (want[3], want[5]) = (pattern(left, 6)[0], pattern(left, 6)[2]);
        assert_holds(&matrix, &want)
    });
}

#[test]
fn touching_a_gets_target_or_changing_a_puts_source_before_the_fence_is_refused() {
    on_ranks(&[1, 2], |world, queue| {
        let (exposed, got, given) = (Buffer::from([1u8, 2]), Buffer::<u8>::new(2).named("got"), Buffer::from([9u8]));
        let window = Window::over(world, &exposed)?;
        let theirs = window.remote(neighbours(world).1)?;
        let line = format!("get at {}:{}", file!(), line!() + 1);
        queue.submit(|h| h.get(&window, theirs.slice(..1), h.write(&got).within(..1)))?;
        queue.submit(|h| h.put(&window, h.read(&given), theirs.slice(1..)))?;
        assert_fails(got.to_vec(), &["\"got\"", &line, "fence"]);
        assert_fails(queue.submit(|h| h.send(world, 0, 0, h.read(&got))), &[&line]);
        assert_fails(queue.submit(|h| h.fill(h.write(&given), 0)), &["put at", "fence"]);
        assert_holds(&given, &[9])?;
        assert_holds(&got.slice(1..), &[0])?;

        let guard = exposed.host_read()?;
        assert_fails(fence(queue, &window), &["host_read"]);
        drop(guard);
        fence(queue, &window)?;
        assert_holds(&got, &[1, 0])?;
        assert_holds(&exposed, &[1, 9])
    });
}

#[test]
fn a_bad_range_type_or_window_is_refused_at_submit() {
    on_ranks(&[1, 2], |world, queue| {
        let (exposed, two) = (Buffer::<u32>::new(4), Buffer::<u32>::new(2));
        let (window, other) = (Window::over(world, &exposed)?, Window::dynamic(world)?);
        let (theirs, as_floats) = (window.remote(0)?, window.remote::<f32>(0)?);
        let get = |window, remote| queue.submit(|h| h.get(window, remote, h.write(&two)));
        assert_fails(get(&window, theirs.slice(3..5)), &["3..5", "out of range for 0..4"]);
        assert_fails(get(&window, theirs), &["4 elements", "local 2"]);
        assert_fails(get(&other, theirs.slice(..2)), &["not attached to this window"]);
        assert_fails(queue.submit(|h| h.put(&window, h.read(&Buffer::new(4)), as_floats)), &["does not hold f32"]);
        assert_fails(window.remote::<u32>(5), &["no rank 5"]);
        assert_fails(other.remote::<u32>(0), &["dynamic"]);
        assert_fails(other.attach(&exposed.slice(2..9)), &["2..9"]);
        assert_fails(other.detach(theirs), &["not attached"]);
        assert_holds(&two, &[0, 0])?;
        fence(queue, &window).map(drop)
    });
}

#[test]
fn puts_that_collide_fail_the_world_even_through_different_attachments() {
    for accumulating in [false, true] {
        assert_world_fails(&[2, 3], &["rank 0's put", "rank 1's", "windows.rs:", "collide"], |world, queue| {
            let (window, cells, two) = (Window::dynamic(world)?, Buffer::<u32>::new(3), Buffer::<u32>::new(2));
            let low = share(world, queue, window.attach(&cells.slice(..2))?)?[0];
            let high = share(world, queue, window.attach(&cells.slice(1..))?)?[0];
            match world.rank() {
                0 => drop(queue.submit(|h| h.put(&window, h.read(&two), low))?),
                1 if accumulating => drop(queue.submit(|h| h.accumulate(&window, Sum, h.read(&two), high))?),
                1 => drop(queue.submit(|h| h.put(&window, h.read(&two), high))?),
                _ => {}
            }
            fence(queue, &window)?.wait()
        });
    }
}

#[test]
fn a_detached_or_forged_remote_fails_the_world() {
    let get_with = |spoil: fn(&Window, &mut Remote<u8>) -> Result<()>| {
        move |world: &World, queue: &Queue| {
            let (window, got) = (Window::dynamic(world)?, Buffer::new(4));
            let mut own = window.attach(&Buffer::<u8>::new(4))?;
            spoil(&window, &mut own)?;
            let theirs = share(world, queue, own)?[neighbours(world).1];
            queue.submit(|h| h.get(&window, theirs, h.write(&got)))?;
            fence(queue, &window)?.wait()
        }
    };
    assert_world_fails(&[1, 2], &["get of 4 u8 at", "detached"], get_with(|window, own| window.detach(*own)));
    let shifted = get_with(|_, own| {
        // The word in which two slices of one length differ is their start.
        let [from_0, from_1] = [0..3, 1..4].map(|range| bytemuck::bytes_of(&own.slice(range)).to_vec());
        let start = from_0.iter().zip(&from_1).position(|(a, b)| a != b).unwrap();
        bytemuck::bytes_of_mut(own)[start] = 1;
        Ok(())
    });
    assert_world_fails(&[1, 2], &["get of 4 u8 at", "out of the bounds"], shifted);
}

#[test]
fn fencing_different_windows_or_never_fencing_is_an_error() {
    assert_world_fails(&[2], &["disagree", "fence of window 1", "fence of window 2"], |world, queue| {
        let windows = [Window::dynamic(world)?, Window::dynamic(world)?];
        fence(queue, &windows[world.rank()])?.wait()
    });
    assert_world_fails(&[1, 2], &["put at", "never happened"], |world, queue| {
        let window = Window::over(world, &Buffer::<u8>::new(1))?;
        let theirs = window.remote(0)?;
        queue.submit(|h| h.put(&window, h.read(&Buffer::from([1u8])), theirs)).map(drop)
    });
}

#[test]
fn world_queue_buffer_and_window_can_be_dropped_in_any_order_with_work_pending() {
    on_ranks(&[2], |whole, queue| {
        for order in 0..24 {
            let (world, own_queue) = (whole.split(0, 0)?, Queue::on(queue.device())?);
            let (buffer, got) = (resident(&own_queue, pattern(world.rank(), 3000))?, Buffer::<u64>::new(3000));
            let window = Window::over(&world, &buffer)?;
            let theirs = window.remote(1 - world.rank())?;
            let gate = crate::hold_up(queue, &buffer)?;
            own_queue.submit(|h| h.get(&window, theirs, h.write(&got)))?;
            fence(&own_queue, &window)?;
            let mut held: Vec<Box<dyn std::any::Any>> =
                vec![Box::new(world), Box::new(own_queue), Box::new(buffer), Box::new(window)];
            [order / 6, order / 2 % 3, order % 2, 0].into_iter().for_each(|index| drop(held.remove(index)));
            drop(gate);
            assert_holds(&got, &pattern(1 - whole.rank(), 3000))?;
        }
        Ok(())
    });
}

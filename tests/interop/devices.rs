//! Several queues and devices in one program.

use syclet::prelude::*;
use syclet::{Result, Sim, SimFault};

use crate::support::{assert_fails, gpu, sim, skipped, with_deadline};
use crate::{bump, transfers};

/// Runs `test` with queues on two simulated devices, and on two GPUs.
fn on_two_devices(test: impl Fn(&[Queue; 2]) -> Result<()>) {
    let gpus = gpu().and_then(|gpu| gpu.kind().devices().unwrap().first_chunk::<2>().cloned());
    if gpus.is_none() {
        skipped("between GPUs: there are not two");
    }
    for devices in [[sim(1), sim(2)]].into_iter().chain(gpus) {
        println!("on {devices:?}");
        with_deadline(|| test(&devices.each_ref().map(|device| Queue::on(device).unwrap()))).unwrap();
    }
}

#[test]
fn values_go_from_one_device_to_the_other_without_the_host() {
    on_two_devices(|[first, second]| {
        for len in [10, 100_000] {
            let buffer = Buffer::<u64>::new(len);
            [first, second].into_iter().for_each(|queue| queue.restart_dag(10));
            [first, second, first].into_iter().try_for_each(|queue| bump(queue, &buffer).map(drop))?;
            assert_eq!([transfers(first), transfers(second)], [["peer copy"]; 2]);
            assert_eq!(buffer.to_vec()?, vec![7; len]);
        }
        Ok(())
    });
}

#[test]
fn two_devices_share_a_stencil_and_exchange_only_its_edges() {
    on_two_devices(|queues| {
        let (n, values) = (40, Vec::from_iter(0..40 * 40u64));
        let mut grids = [Buffer::from_shape([n, n], values.clone())?, Buffer::from_shape([n, n], values.clone())?];
        let mut expected = values;
        for step in 0..12 {
            if step == 11 {
                queues[0].restart_dag(10);
            }
            for (queue, columns) in queues.iter().zip([1..n / 2, n / 2..n - 1]) {
                queue.submit(|h| {
                    let (u, mut v) = (h.read(&grids[0]), h.write(&grids[1]));
                    h.parallel_for(
                        [0..n, columns],
                        kernel!(move |[i, j]| v[[i, j]] = u[[i, j - 1]] + 2 * u[[i, j + 1]]),
                    )
                })?;
            }
            grids.reverse();
            let next = |at: usize| {
                if (1..n - 1).contains(&(at % n)) { expected[at - 1] + 2 * expected[at + 1] } else { at as u64 }
            };
            expected = (0..n * n).map(next).collect();
        }
        let dag = queues[0].dag();
        assert_eq!(transfers(&queues[0]), ["peer copy"]);
        assert_eq!(dag.graph()[dag.find("peer copy").unwrap()].writes[0].1, "[0..40, 20..21]");
        assert_eq!(grids[0].to_vec()?, expected);
        Ok(())
    });
}

#[test]
fn commands_dealt_at_random_to_queues_and_devices_keep_their_order() {
    on_two_devices(|[first, second]| {
        let queues = [first.clone(), second.clone(), Queue::on(first.device())?, Queue::on(&Device::cpu())?];
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (buffer, mut expected) = (Buffer::from_iter(0..512), Vec::from_iter(0..512u64));
            for _ in 0..60 {
                let (queue, len) = (&queues[random.usize(..4)], random.usize(1..128));
                let mut starts = [random.usize(..256 - len), 256 + random.usize(..256 - len)];
                random.shuffle(&mut starts);
                let [from, to] = starts.map(|start| start..start + len);
                queue.submit(|h| h.copy(h.read(&buffer.slice(from.clone())), h.write(&buffer.slice(to.clone()))))?;
                expected.copy_within(from.clone(), to.start);
                bump(&queues[random.usize(..4)], &buffer.slice(from.clone()))?;
                expected[from].iter_mut().for_each(|x| *x = x.wrapping_mul(2).wrapping_add(1));
            }
            assert_eq!(buffer.to_vec()?, expected, "seed {seed}");
        }
        Ok(())
    });
}

#[test]
fn a_failed_copy_between_devices_is_reported_and_leaves_the_values_where_they_were() -> Result<()> {
    let failing = Device::sim(Sim { fault: Some((SimFault::Transfer, 0)), ..Sim::default() });
    let (first, second) = (Queue::on(&sim(1))?, Queue::on(&failing)?);
    let (from, to) = (Buffer::<u64>::new(4), Buffer::<u64>::new(4));
    first.submit(|h| h.fill(h.write(&from), 5))?;
    let copy = || second.submit(|h| h.copy(h.read(&from), h.write(&to)))?.wait();
    assert_fails(with_deadline(copy), &["moving", "injected fault"]);
    with_deadline(copy)?;
    assert_eq!(to.to_vec()?, [5; 4]);
    Ok(())
}

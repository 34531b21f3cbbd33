//! What `queue.dag()` shows.

use syclet::petgraph::visit::EdgeRef;
use syclet::prelude::*;
use syclet::{Reason, Result};

use crate::bump;
use crate::support::{on_each_device, sim};

#[test]
fn edges_are_exact_to_the_range_whatever_has_finished() {
    on_each_device(|queue| {
        let (grid, out) = (Buffer2::<u64>::new([4, 8]).named("grid"), Buffer2::new([2, 2]));
        queue.submit(|h| h.fill(h.write(&grid.slice([0..4, 0..4])), 1).named("left"))?.wait()?;
        queue.submit(|h| h.fill(h.write(&grid.slice([0..4, 4..8])), 2).named("right"))?;
        queue.submit(|h| h.copy(h.read(&grid.slice([1..3, 3..5])), h.write(&out)).named("across"))?;
        let dag = queue.dag();
        let [left, right, across] = ["left", "right", "across"].map(|name| dag.find(name).unwrap());
        assert!(dag.is_concurrent(left, right) && dag.is_ordered(left, across), "{}", dag.to_dot());
        let edges =
            dag.graph().edge_references().map(|e| (e.source(), e.target(), &*e.weight().range, e.weight().reason));
        let flow = Reason::ReadAfterWrite;
        assert_eq!(
            Vec::from_iter(edges),
            [(left, across, "[1..3, 3..4]", flow), (right, across, "[1..3, 4..5]", flow)]
        );
        Ok(())
    });
}

#[test]
fn transfers_appear_only_where_values_are_needed() -> Result<()> {
    let queue = Queue::on(&sim(0))?;
    let (input, output) = (Buffer::from(vec![1u64; 8]).named("input"), Buffer::from(vec![1u64; 8]));
    for _ in 0..2 {
        queue.submit(|h| h.copy(h.read(&input), h.write(&output)))?;
    }
    queue.submit(|h| {
        let _read = h.read(&output.slice(2..4));
        h.host_task(|_| Ok(()))
    })?;
    let dag = queue.dag();
    let kinds: Vec<_> = dag.graph().node_weights().map(|node| node.kind).collect();
    assert_eq!(kinds, ["upload", "copy", "copy", "download", "host_task"]);
    assert_eq!(dag.graph()[dag.find("upload").unwrap()].writes, [("input".into(), "0..8".into())]);
    assert_eq!(dag.graph()[dag.find("download").unwrap()].writes[0].1, "2..4");
    Ok(())
}

#[test]
fn the_record_is_bounded_and_can_start_again() -> Result<()> {
    let (queue, buffer) = (Queue::on(&Device::cpu())?, Buffer::new(1));
    (0..1500).try_for_each(|_| bump(&queue, &buffer).map(drop))?;
    assert!(queue.dag().is_full() && queue.dag().find_all("bump").len() == 1000);
    queue.restart_dag(5);
    bump(&queue, &buffer)?;
    assert!(!queue.dag().is_full() && queue.dag().graph().node_count() == 1);
    Ok(())
}

#[test]
fn names_stay_text_in_dot() -> Result<()> {
    let (queue, buffer) = (Queue::on(&Device::cpu())?, Buffer::<u8>::new(1).named("a\"];\n<b>\\"));
    for _ in 0..2 {
        queue.submit(|h| h.fill(h.write(&buffer), 1).named("*/ \"x\""))?;
    }
    let dot = queue.dag().to_dot();
    assert!(dot.contains(r#"*/ \"x\""#) && dot.contains(r#"a\"];\l<b>\\"#), "{dot}");
    Ok(())
}

#[test]
fn writers_of_touching_halves_are_concurrent_and_a_reader_across_the_join_follows_both() {
    on_each_device(|queue| {
        let (line, out) = (Buffer::<u64>::new(8), Buffer::new(2));
        queue.submit(|h| h.fill(h.write(&line.slice(..4)), 1).named("low"))?;
        queue.submit(|h| h.fill(h.write(&line.slice(4..)), 2).named("high"))?;
        queue.submit(|h| h.copy(h.read(&line.slice(3..5)), h.write(&out)).named("across"))?;
        let dag = queue.dag();
        let [low, high, across] = ["low", "high", "across"].map(|name| dag.find(name).unwrap());
        assert!(dag.is_concurrent(low, high) && dag.is_ordered(low, across) && dag.is_ordered(high, across));
        assert_eq!(out.to_vec()?, [1, 2]);
        Ok(())
    });
}

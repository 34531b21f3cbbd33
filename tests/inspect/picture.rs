//! `SYCLET_DOT`.

use syclet::prelude::*;

use crate::{double, fused_pair, line, two_ranks, watch};

#[test]
fn each_rank_is_drawn_with_its_transfers_and_the_reason_for_each_edge() {
    let Some(reports) = watch(two_ranks) else { return };
    assert!(reports.dot.starts_with("digraph") && reports.dot.matches("digraph").count() == 1);
    for rank in ["r0", "r1"] {
        let node = |words: &[&str]| line(&reports.dot, &[&[rank], words].concat()).split(' ').next().unwrap();
        let (upload, kernel) = (node(&["upload data 0..1000"]), node(&["double", "main.rs:", "sim:0"]));
        line(&reports.dot, &[&format!("{upload} -> {kernel}"), "data 0..1000 RAW"]);
        line(&reports.dot, &[&format!("-> {} ", node(&["to_vec"])), "RAW"]);
    }
}

#[test]
fn kernels_that_fused_share_a_frame() {
    let Some(reports) = watch(fused_pair) else { return };
    let frame = reports.dot.split_once("label=fused").unwrap().1.split_once('}').unwrap().0;
    assert!(frame.contains("first") && frame.contains("second") && !frame.contains("gate"), "{}", reports.dot);
}

#[test]
fn a_loop_is_drawn_once_and_a_large_graph_says_that_it_was_cut() {
    let Some(reports) = watch(|| {
        let (queue, data) = (Queue::on(&Device::cpu())?, Buffer::new(1000));
        (0..50).try_for_each(|_| double(&queue, &data, "again").map(drop))?;
        (0..100).try_for_each(|i| double(&queue, &data.slice(i..=i), "one").map(drop))?;
        (0..1000).try_for_each(|i| double(&queue, &data, format!("step {i}")).map(drop))
    }) else {
        return;
    };
    line(&reports.dot, &["again ×50"]);
    line(&reports.dot, &["r0n0 -> r0n0"]);
    line(&reports.dot, &["one ×100"]);
    line(&reports.dot, &["r0n0 -> r0n1 ", "100 ranges"]);
    line(&reports.dot, &["later commands are left out"]);
    assert_eq!(reports.dot.matches("fillcolor").count(), 300);
}

//! `SYCLET_STATS`.

use syclet::Optimisations;
use syclet::prelude::*;

use crate::{at_once, double, fused_pair, line, two_ranks, watch};

fn column(line: &str, index: usize) -> &str {
    line.split_whitespace().nth(index).unwrap()
}

#[test]
fn each_rank_has_its_times_its_bytes_and_its_critical_path() {
    let Some(reports) = watch(two_ranks) else { return };
    let ranks: Vec<_> = reports.stats.split("statistics of rank").skip(1).collect();
    assert_eq!(ranks.len(), 2);
    for rank in ranks {
        let (tables, path) = rank.split_once("critical path").unwrap();
        assert_eq!(column(line(tables, &["sim:0", "double"]), 1), "1");
        line(tables, &["4.0 kB", " 1  upload"]);
        for step in ["upload", "double", "add"] {
            line(path, &[step]);
        }
    }
}

#[test]
fn fused_kernels_are_one_row_and_need_no_excuse() {
    let Some(reports) = watch(fused_pair) else { return };
    assert_eq!(column(line(&reports.stats, &["fused: first + second"]), 1), "2");
    assert!(!reports.stats.contains("not fused"), "{}", reports.stats);
}

#[test]
fn each_pair_that_did_not_fuse_has_its_reason() {
    let Some(reports) = watch(|| {
        let (queue, n) = (Queue::on(&Device::cpu())?, 1 << 16);
        let (a, b, total) = (Buffer::new(n).named("a"), Buffer::new(n), Buffer::new(1).named("total"));
        at_once(&queue, &a, || {
            double(&queue, &a.slice(..n / 2), "half")?;
            double(&queue, &a, "whole")?;
            queue.submit(|h| {
                let (x, mut y, mut sum) = (h.read(&a), h.write(&b), h.reduction(&total, Sum));
                h.parallel_for(
                    n,
                    kernel!(move |i| {
                        y[i] = x[n - 1 - i];
                        sum.combine(x[i])
                    }),
                )
                .named("reverse")
            })?;
            queue.submit(|h| {
                let (mut y, sum) = (h.read_write(&b), h.read(&total));
                h.parallel_for(n, kernel!(move |i| y[i] -= sum[0])).named("centre")
            })?;
            Ok(())
        })?;
        b.to_vec()?;
        double(&queue, &b, "late")?.wait()?;
        double(&Queue::without(&Device::cpu(), Optimisations::FUSE)?, &b, "plain")?.wait()
    }) else {
        return;
    };
    line(&reports.stats, &["half, then whole", "ranges differ"]);
    line(&reports.stats, &["whole, then reverse", "buffer \"a\" that another uses"]);
    line(&reports.stats, &["reverse, then centre", "reduction in buffer \"total\""]);
    line(&reports.stats, &["centre, then late", "to_vec", "comes between"]);
    line(&reports.stats, &["late, then plain", "turned off"]);
}

#[test]
fn every_command_counts_once_whether_inlined_packed_replayed_or_faulting() {
    let Some(reports) = watch(|| {
        let (inline, count) = (Queue::on(&Device::cpu())?, Buffer::<u64>::new(1));
        let packing = Queue::without(&Device::cpu(), Optimisations::INLINE)?;
        let bump = |queue: &Queue, name: &'static str, by: u64| {
            queue.submit(|h| {
                let mut x = h.read_write(&count);
                h.single_task(kernel!(move || x[0] += 1 / by)).named(name)
            })
        };
        (0..2000).try_for_each(|_| bump(&inline, "inlined", 1).map(drop))?;
        let graph = inline.record(|queue| bump(queue, "replayed", 1))?;
        (0..7).try_for_each(|_| graph.launch().map(drop))?;
        for _ in 0..3000 {
            packing.submit(|h| {
                let mut x = h.read_write(&count);
                h.single_task(kernel!(move || x[0] ^= 1)).named("packed")
            })?;
        }
        packing.wait()?;
        assert!(packing.counters().batched > 0 && inline.counters().inlined > 2000);
        inline.restart_dag(5);
        assert!(bump(&inline, "faulting", 0).is_ok() && inline.wait().is_err());
        assert_eq!(inline.dag().graph().node_count(), 1);
        Ok(())
    }) else {
        return;
    };
    for (name, count) in [("inlined", 2000), ("replayed", 7), ("packed", 3000), ("faulting", 1)] {
        let rows = reports.stats.lines().filter(|line| line.contains(" cpu ") && line.ends_with(name));
        assert_eq!(rows.map(|row| column(row, 1).parse::<u32>().unwrap()).sum::<u32>(), count, "{}", reports.stats);
    }
}

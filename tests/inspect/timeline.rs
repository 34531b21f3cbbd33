//! `SYCLET_TRACE`.

use serde_json::Value;
use syclet::prelude::*;

use crate::{double, support, two_ranks, watch};

struct Trace(Vec<Value>);

impl Trace {
    fn parse(text: &str) -> Self {
        Self(serde_json::from_str::<Value>(text).unwrap()["traceEvents"].as_array().unwrap().clone())
    }

    fn all(&self, phase: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |event| event["ph"] == phase)
    }

    /// The last slice of `rank` whose name starts so.
    fn slice(&self, rank: u64, name: &str) -> &Value {
        let matches = |slice: &&Value| slice["pid"] == rank + 1 && slice["name"].as_str().unwrap().starts_with(name);
        self.all("X").filter(matches).last().unwrap_or_else(|| panic!("rank {rank} has no {name}"))
    }

    fn track(&self, slice: &Value) -> &str {
        let names = |event: &&Value| event["name"] == "thread_name" && event["tid"] == slice["tid"];
        self.all("M").find(names).unwrap()["args"]["name"].as_str().unwrap()
    }

    fn has_arrow(&self, from: &Value, to: &Value) -> bool {
        let ends = |phase, slice: &Value| {
            let is_in =
                |end: &&Value| end["tid"] == slice["tid"] && (start(slice)..=self::end(slice)).contains(&start(end));
            self.all(phase).filter(is_in).map(|end| end["id"].clone()).collect::<Vec<_>>()
        };
        ends("s", from).iter().any(|id| ends("f", to).contains(id))
    }
}

fn start(event: &Value) -> f64 {
    event["ts"].as_f64().unwrap()
}

fn end(slice: &Value) -> f64 {
    start(slice) + slice["dur"].as_f64().unwrap()
}

fn check_two_ranks(trace: &Trace) {
    for rank in 0..2 {
        let [upload, kernel, add] = ["upload", "double", "add"].map(|name| trace.slice(rank, name));
        assert!(end(upload) <= start(kernel) && end(kernel) <= start(add));
        assert!(trace.has_arrow(upload, kernel) && trace.has_arrow(kernel, add) && !trace.has_arrow(upload, add));
        assert_eq!((trace.track(kernel), trace.track(add)), ("device", "communication"));
        assert_eq!(upload["args"]["bytes"], 4000);
        // Only on one clock is the other rank's part sure to come first.
        assert!(end(trace.slice(1 - rank, "double")) <= end(add));
    }
}

#[test]
fn ranks_share_a_clock_and_arrows_follow_dependencies() {
    let Some(reports) = watch(two_ranks) else { return };
    check_two_ranks(&Trace::parse(&reports.trace));
}

#[test]
fn the_processes_of_a_job_share_one_file() {
    if support::is_child() {
        return two_ranks().unwrap();
    }
    let Some(launcher) = std::env::var_os("SYCLET_TEST_LAUNCHER").filter(|_| cfg!(feature = "mpi")) else {
        return support::skipped("on MPI: SYCLET_TEST_LAUNCHER is not set");
    };
    let folder = tempfile::tempdir().unwrap();
    let [path, picture] = ["trace.json", "graph.dot"].map(|name| folder.path().join(name));
    let mut job = std::process::Command::new(launcher);
    job.args(["-n", "2"])
        .arg(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact"]);
    job.env("SYCLET_TEST_CHILD", "1").env("SYCLET_TRACE", &path).env("SYCLET_DOT", &picture);
    let output = support::with_deadline(|| job.output().unwrap());
    assert!(output.status.success(), "{output:?}");
    let dot = std::fs::read_to_string(picture).unwrap();
    assert_eq!(["digraph", "\"rank 0\"", "\"rank 1\""].map(|word| dot.matches(word).count()), [1; 3]);
    assert_eq!(dot.matches('{').count(), dot.matches('}').count());
    check_two_ranks(&Trace::parse(&std::fs::read_to_string(path).unwrap()));
}

#[test]
fn names_stay_text() {
    const NAME: &str = "\"},\n\\ é\t&amp;";
    let Some(reports) = watch(|| double(&Queue::on(&Device::cpu())?, &Buffer::new(1), NAME)?.wait()) else { return };
    let trace = Trace::parse(&reports.trace);
    assert_eq!(trace.slice(0, "\"")["name"], "\"}, \\ é &amp;");
    assert!(reports.dot.contains(r#"\"},\l\\ é &amp;amp;"#), "{}", reports.dot);
}

#[test]
fn a_gpu_times_its_own_kernels_on_the_hosts_clock() {
    let Some(gpu) = support::gpu() else { return };
    let Some(reports) = watch(|| {
        let (queue, data) = (Queue::on(&gpu)?, Buffer::from(vec![1.0f32; 1 << 16]));
        let host = |name: &'static str| {
            let task = queue.submit(|h| h.host_task(|_| Ok(())).named(name));
            task.and_then(|_| queue.wait()).map(|()| std::thread::sleep(std::time::Duration::from_millis(20)))
        };
        host("before")?;
        for _ in 0..3 {
            (0..100).try_for_each(|_| double(&queue, &data, "double").map(drop))?;
            queue.wait()?;
            gpu.finish_compiling();
        }
        data.to_vec()?;
        std::thread::sleep(std::time::Duration::from_millis(20));
        host("after")?;
        assert!(queue.counters().fused > 0);
        Ok(())
    }) else {
        return;
    };
    let trace = Trace::parse(&reports.trace);
    let on_gpu: Vec<_> = trace.all("X").filter(|slice| trace.track(slice).contains("stream")).collect();
    let (before, after) = (trace.slice(0, "before"), trace.slice(0, "after"));
    assert!(on_gpu.iter().all(|slice| end(before) < start(slice) && end(slice) < start(after)));
    let commands = |category: &str| {
        let slices = on_gpu.iter().filter(|slice| slice["cat"] == category);
        slices.map(|slice| slice["args"]["commands"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!((commands("kernel"), commands("transfer")), (300, 2));
    assert!(on_gpu.iter().any(|slice| slice["dur"].as_f64() > Some(0.0)));
}

#[test]
#[ignore = "compares times, so it needs a GPU to itself"]
fn a_gpus_times_agree_with_the_hosts_stopwatch() {
    let Some(gpu) = support::gpu() else { return };
    let Some(reports) = watch(|| {
        let (queue, mut data) = (Queue::on(&gpu)?, Buffer::new(1 << 16));
        loop {
            double(&queue, &data, "warm up")?.wait()?;
            let start = std::time::Instant::now();
            double(&queue, &data, "warm up")?.wait()?;
            if start.elapsed().as_millis() >= 20 || data.len() == 1 << 28 {
                break;
            }
            data = Buffer::new(data.len() * 16);
        }
        for _ in 0..9 {
            queue.submit(|h| h.host_task(|_| Ok(())).named("before"))?.wait()?;
            double(&queue, &data, "timed")?.wait()?;
            queue.submit(|h| h.host_task(|_| Ok(())).named("after"))?.wait()?;
        }
        Ok(())
    }) else {
        return;
    };
    let trace = Trace::parse(&reports.trace);
    let named = |name: &'static str| trace.all("X").filter(move |slice| slice["name"] == name);
    let passes = named("before").zip(named("timed")).zip(named("after"));
    let gaps = passes.map(|((before, timed), after)| {
        [start(timed) - end(before), end(timed) - start(timed), start(after) - end(timed)]
    });
    let gaps: Vec<_> = gaps.collect();
    println!("µs before, on and after the GPU: {:.0?}\n{}", &gaps[..5], reports.stats);
    assert!(gaps.len() == 9 && gaps.iter().flatten().all(|&gap| gap >= 0.0));
    assert!(gaps.iter().any(|[before, on, after]| before + after < *on));
}

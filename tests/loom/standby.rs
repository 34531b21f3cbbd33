//! Checks `src/exec/standby.rs`, as it is, in every order that its threads can take: no request is
//! lost, whether the thread is starting, napping, asleep, on duty or about to end.
//!
//! This crate stands in for `std` and `parking_lot`, and hands that file loom's threads and locks.

extern crate self as parking_lot;
extern crate self as std;
extern crate std as real;

mod model;
#[path = "../../src/exec/standby.rs"]
#[expect(dead_code, reason = "only `Standby` is checked")]
mod standby;

pub use model::{Condvar, Mutex, MutexGuard, thread, time};
pub use real::{hint, mem, prelude, sync};

use loom::sync::{Arc, mpsc};
use standby::Standby;

/// Makes each request from a thread of its own, or all from one, and waits until a duty has seen them
/// all. A lost request leaves this waiting, which loom reports as a deadlock.
fn check(requests: &'static [fn(&Standby)], side_by_side: bool, repeats: usize) {
    for lingers in [false, true] {
        let mut search = loom::model::Builder::new();
        search.preemption_bound = Some(3);
        search.check(move || {
            model::LINGERS.set(lingers);
            let (asked, (report, seen)) = (Arc::new(Mutex::<[usize; 2]>::default()), mpsc::channel());
            let (counts, report) = (asked.clone(), real::sync::Mutex::new(report));
            let standby = Arc::new(Standby::new(String::new(), move |_| {
                let mut counts = counts.lock();
                counts[1] += usize::from(counts[0] == requests.len());
                if counts[1] == 1 + repeats && counts[0] == requests.len() {
                    let report = report.lock().unwrap().clone();
                    report.send(()).unwrap();
                }
                (1..=repeats).contains(&counts[1])
            }));
            for request in requests {
                let (asked, standby) = (asked.clone(), standby.clone());
                let ask = move || {
                    asked.lock()[0] += 1;
                    request(&standby);
                };
                if side_by_side { drop(loom::thread::spawn(ask)) } else { ask() }
            }
            seen.recv().unwrap();
        });
    }
}

fn summon(standby: &Standby) {
    assert!(standby.summon());
}

#[test]
fn a_duty_runs_after_the_last_of_several_requests() {
    check(&[summon, summon], false, 0);
    check(&[summon, Standby::arm], false, 0);
    check(&[Standby::arm, summon], false, 0);
    check(&[Standby::arm, Standby::arm, Standby::arm], false, 0);
}

#[test]
fn a_duty_runs_after_requests_from_two_threads() {
    check(&[summon, Standby::arm], true, 0);
}

#[test]
fn a_duty_that_leaves_work_runs_again() {
    check(&[summon], false, 2);
    check(&[Standby::arm, summon], false, 1);
}

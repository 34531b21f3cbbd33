//! What the examples share: their arguments, and their checks.

#![allow(dead_code, reason = "each example uses its own part")]

pub mod cublas;
pub mod nas_random;

use std::fmt::Display;
use std::time::Instant;

use syclet::{Error, Queue, Result};

/// The positive numbers on the command line, or else their defaults.
pub fn arguments<const N: usize>(mut wanted: [(&str, usize); N]) -> Result<[usize; N]> {
    let usage = wanted.map(|(name, _)| format!("[{name}]")).join(" ");
    for (index, text) in std::env::args_os().skip(1).enumerate() {
        let (name, value) =
            wanted.get_mut(index).ok_or_else(|| Error::other(format!("too many arguments: {usage}")))?;
        let number = text.to_str().and_then(|text| text.trim().parse().ok()).filter(|&number| number > 0);
        *value =
            number.ok_or_else(|| Error::other(format!("{name} is {text:?}, but must be a positive whole number")))?;
    }
    Ok(wanted.map(|(_, value)| value))
}

/// The entry of `classes` that the command line names, in either case, or else the first.
pub fn class<T: Copy>(classes: &[(&'static str, T)]) -> Result<(&'static str, T)> {
    let names = classes.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => Ok(classes[0]),
        [text] => (classes.iter().copied())
            .find(|(name, _)| text.to_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(name)))
            .ok_or_else(|| Error::other(format!("CLASS is {text:?}, but must be one of {names}"))),
        _ => Err(Error::other(format!("too many arguments: give one class of {names}"))),
    }
}

/// Refuses a side so long that no memory holds its square.
pub fn check_side(n: usize) -> Result<()> {
    if n <= 1 << 24 { Ok(()) } else { Err(Error::other(format!("N is {n}, and no memory holds N x N values"))) }
}

/// The seconds from the end of the queue's earlier commands to the end of those that `submit` adds.
pub fn timed(queue: &Queue, submit: impl FnOnce() -> Result<()>) -> Result<f64> {
    queue.wait()?;
    let start = Instant::now();
    submit()?;
    queue.wait()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Fails unless `value` is within a relative `tolerance` of `expected`. NaN never is.
pub fn check_close(what: &str, value: f64, expected: f64, tolerance: f64) -> Result<()> {
    check((value - expected).abs() <= tolerance * expected.abs(), &format!("{what} is {value:e}, not {expected:e}"))
}

/// Fails the rank, and so the program, unless `what` is right.
pub fn check(right: bool, what: &str) -> Result<()> {
    if right { Ok(()) } else { Err(Error::other(format!("wrong result: {what}"))) }
}

/// The values, with spaces between them.
pub fn spaced<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(" ")
}

/// Prints and checks the outcome of normalizing ones, of which rank `r` scaled `counts[r]` by `r + 1`.
pub fn report_normalized(values: &[f64], total: f64, counts: &[usize]) -> Result<()> {
    println!("total {total}");
    let expected: usize = counts.iter().enumerate().map(|(rank, count)| (rank + 1) * count).sum();
    check(total == expected as f64, "the total")?;
    let mut rest = values;
    for (rank, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        let part = rest.split_off(..count).expect("the counts add up to the length");
        println!("{count} values of {} = {}/{total}", part[0], rank + 1);
        check(part.iter().all(|&value| value == (rank + 1) as f64 / total), "a normalized value")?;
    }
    Ok(())
}

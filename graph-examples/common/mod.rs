//! What the examples share: their arguments, and their checks.

#![allow(dead_code, reason = "each example uses its own part")]

use std::fmt::Display;

use syclet::{Error, Result};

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
